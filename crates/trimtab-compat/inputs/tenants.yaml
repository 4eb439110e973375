apiVersion: v1
kind: Namespace
metadata: {name: tenants}
---
apiVersion: v1
kind: Secret
metadata: {namespace: tenants, name: login}
stringData: {token: unchecked}
---
apiVersion: v1
kind: Service
metadata: {namespace: tenants, name: blog}
spec: {ports: [{name: http, port: 80}]}
---
apiVersion: trimtab.dev/v1alpha1
kind: ProviderConfig
metadata: {name: tenants}
spec:
  endpoint: http://$ADMIN
  credentials: {namespace: tenants, name: login}
  parameters: {listen: $PLAIN, listenTls: $TLS}
---
apiVersion: example.trimtab.dev/v1
kind: Site
metadata: {namespace: tenants, name: blog, labels: {trimtab.dev/tenant: tenants}}
spec: {host: edition-1.test, service: blog}
