apiVersion: v1
kind: Service
metadata:
  name: game
spec:
  type: LoadBalancer
  selector:
    app: game
  ports:
    - name: play
      port: 7777
      protocol: UDP
      targetPort: 18083
