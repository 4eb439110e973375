# Members whose stamps a change to the handling of empty values, placeholders or defaults would move.
apiVersion: v1
kind: Namespace
metadata: {name: shop-extra}
---
apiVersion: v1
kind: ConfigMap
metadata: {namespace: shop-extra, name: notes-edition-1, creationTimestamp: null, labels: {}}
data: {empty: ""}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: protected, annotations: {trimtab.dev/prune: "false"}}
data: {}
---
apiVersion: v1
kind: Secret
metadata: {name: login}
type: ""
data: {user: c2hvcA==, empty: ""}
stringData: {word: edition-1}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: web}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: web}
roleRef: {apiGroup: "", kind: ClusterRole, name: view}
subjects: [{apiGroup: "", kind: ServiceAccount, name: web}]
---
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  clusterIP: ""
  selector: {app: web}
  ports: [{name: http, port: 80, targetPort: 0}]
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: cache}
spec:
  storageClassName: ""
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  strategy: {}
  template:
    metadata: {labels: {app: web}, annotations: {}}
    spec:
      serviceAccountName: web
      hostNetwork: false
      nodeName: ""
      securityContext: {}
      tolerations: []
      volumes: [{name: scratch, emptyDir: {}}]
      containers:
      - name: web
        image: example.com/web:edition-1
        imagePullPolicy: ""
        env: [{name: EMPTY, value: ""}, {name: FULL, value: "1"}]
        resources: {requests: {cpu: 0.5, memory: 1024Mi}}
        volumeMounts: [{name: scratch, mountPath: /scratch, subPath: "", readOnly: false}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: queue}
spec:
  serviceName: queue
  selector: {matchLabels: {app: queue}}
  template:
    metadata: {labels: {app: queue}}
    spec:
      serviceAccountName: web
      serviceAccount: web
      containers: [{name: queue, image: "example.com/queue:edition-1"}]
  volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      volumeName: ""
      storageClassName: ""
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: 1Gi}}
---
# With one version, the webhook is never called.
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: carts.shop.example.com, labels: {edition: edition-1}}
spec:
  group: shop.example.com
  scope: Namespaced
  names: {kind: Cart, plural: carts}
  versions:
  - {name: v1, served: true, storage: true, schema: {openAPIV3Schema: {type: object}}}
  conversion:
    strategy: Webhook
    webhook:
      conversionReviewVersions: [v1]
      clientConfig: {caBundle: Cg==, service: {namespace: shop, name: converter}}
