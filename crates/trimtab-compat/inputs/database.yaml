apiVersion: v1
kind: Namespace
metadata: {name: database}
---
apiVersion: v1
kind: ConfigMap
metadata: {namespace: database, name: settings}
data: {postgresql.conf: max_connections = 50}
---
apiVersion: example.trimtab.dev/v1
kind: Database
metadata: {namespace: database, name: orders}
spec: {version: edition-1, config: settings, protected: true}
