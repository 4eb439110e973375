apiVersion: v1
kind: Namespace
metadata: {name: webapp}
---
apiVersion: example.trimtab.dev/v1
kind: WebApp
metadata: {namespace: webapp, name: web}
spec:
  image: example.com/web:edition-1
  replicas: 2
  config: {GREETING: edition-1, EMPTY: ""}
