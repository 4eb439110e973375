apiVersion: v1
kind: Namespace
metadata: {name: bosh}
---
apiVersion: v1
kind: ConfigMap
metadata: {namespace: bosh, name: manifest}
data:
  manifest: |
    name: store
    releases: [{name: store, version: edition-1}]
    instance_groups:
    - name: data_base
      instances: 1
      azs: [z1, z2]
      persistent_disk_type: 1GB
      jobs:
      - name: sql
        release: store
        provides: {sql: {as: main}}
        properties: {password: ((password)), banner: edition-1}
    - name: smoke
      lifecycle: errand
      instances: 1
      jobs: [{name: smoke, release: store, consumes: {db: {from: main}}}]
    variables: [{name: password, type: password}]
---
apiVersion: bosh.trimtab.dev/v1
kind: BOSHDeployment
metadata: {namespace: bosh, name: store}
spec: {manifest: {type: configmap, ref: manifest}}
---
apiVersion: v1
kind: Namespace
metadata: {name: bosh-certificates}
---
apiVersion: v1
kind: ConfigMap
metadata: {namespace: bosh-certificates, name: manifest}
data:
  manifest: |
    name: vault
    releases: [{name: vault, version: edition-1}]
    instance_groups:
    - {name: api, instances: 1, jobs: [{name: api, release: vault, properties: {tls: ((tls))}}]}
    variables:
    - {name: ca, type: certificate, options: {is_ca: true, common_name: vault}}
    - {name: tls, type: certificate, options: {ca: ca, common_name: vault.example}}
---
apiVersion: bosh.trimtab.dev/v1
kind: BOSHDeployment
metadata: {namespace: bosh-certificates, name: vault}
spec: {manifest: {type: configmap, ref: manifest}}
