apiVersion: v2
name: portlease
description: Many LoadBalancer Services on one IP address
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.31.0-0"
