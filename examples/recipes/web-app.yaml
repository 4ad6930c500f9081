# A web app needs no port of its own: the ingress controller has 80 and 443, and routes by host name.
apiVersion: v1
kind: Service
metadata: { name: wiki }
spec:
  selector: { app: wiki }
  ports: [{ name: http, port: 80 }]
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: { name: wiki }
spec:
  rules:
    - host: wiki.example.org
      http:
        paths:
          - path: /
            pathType: Prefix
            backend: { service: { name: wiki, port: { name: http } } }
