apiVersion: v2
name: portlease
description: Many LoadBalancer Services on one IP address
type: application
version: 0.4.0
appVersion: 0.4.0
kubeVersion: ">=1.31.0-0"
dependencies:
  - name: code
    version: 0.4.0
