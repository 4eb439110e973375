apiVersion: v1
kind: Namespace
metadata: {name: ingress}
---
apiVersion: v1
kind: Service
metadata: {namespace: ingress, name: pages}
spec: {ports: [{name: http, port: 80}]}
---
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata: {namespace: ingress, name: pages}
spec:
  ingressClassName: edge
  rules:
  - host: edition-1.test
    http:
      paths: [{path: /, pathType: Prefix, backend: {service: {name: pages, port: {name: http}}}}]
