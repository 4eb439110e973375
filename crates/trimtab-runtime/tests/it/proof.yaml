# Objects for the proof's test to edit, with each shape that server-side apply treats in its own way.
apiVersion: v1
kind: ConfigMap
metadata: {name: settings, labels: {tier: web, empty: ""}, annotations: {example.com/note: "1"}}
data: {mode: fast, count: "3", empty: ""}
binaryData: {blob: AAEC}
---
apiVersion: v1
kind: Secret
metadata: {name: login}
type: Opaque
data: {user: c2hvcA==, empty: ""}
stringData: {password: plum, user: both}
---
# One keyed list, and one atomic list.
apiVersion: v1
kind: ServiceAccount
metadata: {name: web}
automountServiceAccountToken: false
secrets: [{name: login}, {name: other}]
imagePullSecrets: [{name: first}, {name: second}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: web}
rules:
- {apiGroups: [""], resources: [pods, services], verbs: [get, list]}
- {apiGroups: [apps], resources: [deployments], resourceNames: [], verbs: [watch]}
---
# Defaults inside an atomic list.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: web}
roleRef: {apiGroup: "", kind: Role, name: web}
subjects: [{kind: ServiceAccount, name: web}, {kind: User, name: ada}]
---
# A list with two keys, of which one has a default, and an atomic map.
apiVersion: v1
kind: Service
metadata: {name: web}
spec:
  clusterIP: ""
  selector: {app: web, tier: front}
  ports:
  - {name: dns, port: 53}
  - {name: dns-udp, port: 53, protocol: UDP, targetPort: 5353}
  - {name: http, port: 80, targetPort: http}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: data}
spec:
  volumeName: ""
  storageClassName: ""
  accessModes: [ReadWriteOnce, ReadOnlyMany]
  resources: {requests: {storage: 1024Mi}}
---
# Quantities that the server stores in another spelling.
apiVersion: v1
kind: LimitRange
metadata: {name: limits}
spec:
  limits:
  - {type: Container, min: {memory: 1e3}, max: {memory: 2048Gi, cpu: 4000m}}
---
apiVersion: v1
kind: ResourceQuota
metadata: {name: quota}
spec:
  hard: {requests.cpu: 100.5, requests.memory: 102400Mi, limits.cpu: 200000m}
  scopes: [Terminating, NotBestEffort]
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: web}
spec:
  replicas: 0
  selector: {matchLabels: {app: web}}
  strategy: {rollingUpdate: {maxSurge: 25%, maxUnavailable: 0}}
  template:
    metadata: {labels: {app: web}, annotations: {}}
    spec:
      serviceAccountName: web
      hostNetwork: false
      securityContext: {}
      nodeSelector: {disk: ssd, zone: a}
      tolerations: [{key: a, operator: Exists}, {key: b, value: "", effect: NoSchedule}]
      volumes: [{name: scratch, emptyDir: {}}, {name: settings, configMap: {name: settings}}]
      initContainers: [{name: first, image: "first:1"}, {name: second, image: "second:1"}]
      containers:
      - name: web
        image: example.com/web:1
        args: [--port, "80", ""]
        ports: [{name: http, containerPort: 80}, {containerPort: 53, protocol: UDP}]
        env:
        - {name: EMPTY, value: ""}
        - {name: POD, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: BOTH, value: $(EMPTY)$(POD)}
        resources: {requests: {cpu: 0.5, memory: 1024Mi}, limits: {cpu: 2000m}}
        volumeMounts: [{name: scratch, mountPath: /a, readOnly: false}, {name: settings, mountPath: /b}]
---
# Whole objects, with defaults and a status, inside an atomic list.
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: queue}
spec:
  replicas: 0
  serviceName: queue
  selector: {matchLabels: {app: queue}}
  template:
    metadata: {labels: {app: queue}}
    spec: {containers: [{name: queue, image: "queue:1", resources: {}}]}
  volumeClaimTemplates:
  - metadata: {name: data}
    spec: {accessModes: [ReadWriteOnce], storageClassName: "", resources: {requests: {storage: 1Gi}}}
---
# An empty selector selects everything, and differs from none.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: web}
spec: {maxUnavailable: 0, selector: {}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {name: web}
spec:
  podSelector: {}
  policyTypes: [Ingress, Egress]
  ingress: [{}]
  egress: [{to: [{namespaceSelector: {}}, {podSelector: {matchLabels: {app: queue}}}], ports: [{port: 53}]}]
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata: {name: kilns.proof.example.com}
spec:
  group: proof.example.com
  scope: Namespaced
  names: {kind: Kiln, plural: kilns}
  versions:
  - name: v1
    served: true
    storage: true
    schema:
      openAPIV3Schema:
        type: object
        properties:
          spec:
            type: object
            properties:
              heat: {type: integer, default: 900}
              size: {x-kubernetes-int-or-string: true}
              lid: {type: string, nullable: true}
              fuels: {type: array, x-kubernetes-list-type: set, items: {type: string}}
              steps: {type: array, items: {type: string}}
              owner: {type: object, x-kubernetes-map-type: atomic, additionalProperties: {type: string}}
              free: {type: object, x-kubernetes-preserve-unknown-fields: true}
              shelves:
                type: array
                x-kubernetes-list-type: map
                x-kubernetes-list-map-keys: [name, side]
                items:
                  type: object
                  required: [name]
                  properties:
                    name: {type: string}
                    side: {type: string, default: left}
                    load: {type: number}
---
apiVersion: proof.example.com/v1
kind: Kiln
metadata: {name: typed}
spec:
  size: 50%
  fuels: [wood, gas, coal]
  steps: [dry, fire, fire]
  owner: {name: ada, team: glaze}
  shelves: [{name: top, load: 1.5}, {name: top, side: right, load: 0}, {name: low}]
---
apiVersion: proof.example.com/v1
kind: Kiln
metadata: {name: empty}
spec: {heat: 0, size: "", lid: null, fuels: [], steps: [], owner: {}, shelves: [], free: {}}
---
# No schema, and text that only looks like a quantity.
apiVersion: proof.example.com/v1
kind: Kiln
metadata: {name: free}
spec:
  free:
    resources: {requests: {cpu: 1000m}}
    list: [{name: a, lit: false}, {name: b, count: 0}]
    nested: {empty: {}, text: ""}
