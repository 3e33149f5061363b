# An application as `helm template` prints one: no namespace, and no policy.
---
# Source: library/crds/shelves.yaml
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: shelves.library.example.com
spec:
  group: library.example.com
  scope: Namespaced
  names: {kind: Shelf, plural: shelves}
  versions:
    - name: v1
      served: true
      storage: true
      schema:
        openAPIV3Schema: {type: object, x-kubernetes-preserve-unknown-fields: true}
---
# Source: library/templates/ingress.yaml
---
apiVersion: library.example.com/v1
kind: Shelf
metadata: {name: novels}
spec: {rows: 4, width: 1.5}
---
apiVersion: v1
kind: ServiceAccount
metadata: {name: catalogue}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: "library:reader", namespace: ignored}
rules:
  - {apiGroups: [library.example.com], resources: [shelves], verbs: [list]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: catalogue}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: "library:reader"}
subjects: [{kind: ServiceAccount, name: catalogue, namespace: library}]
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings-1}
data: {theme: dark, loans: "5"}
---
apiVersion: v1
kind: Secret
metadata: {name: database}
type: Opaque
stringData: {password: correct-horse-battery}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata: {name: covers}
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: 1Gi}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: catalogue
  creationTimestamp: null
spec:
  replicas: 4
  selector: {matchLabels: {app: catalogue}}
  template:
    metadata:
      labels: {app: catalogue}
      annotations: {sandbox.slackwater.dev/stop-after: "1"}
    spec:
      serviceAccountName: catalogue
      containers:
        - name: main
          image: example.com/library/catalogue:1
          envFrom: [{configMapRef: {name: settings-1}}]
          env:
            - {name: PASSWORD, valueFrom: {secretKeyRef: {name: database, key: password}}}
          resources: {requests: {cpu: 0.5}}
---
apiVersion: v1
kind: Service
metadata: {name: catalogue}
spec:
  clusterIP: ""
  selector: {app: catalogue}
  ports: [{name: http, port: 80, targetPort: 8080}]
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata: {name: catalogue}
spec: {maxUnavailable: 1, selector: {matchLabels: {app: catalogue}}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: search}
spec:
  replicas: 1
  serviceName: search
  selector: {matchLabels: {app: search}}
  template:
    metadata: {labels: {app: search}}
    spec:
      containers: [{name: main, image: "search:1", resources: {requests: {cpu: 1}}}]
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata: {name: search}
spec:
  maxReplicas: 5
  behavior: {scaleDown: {selectPolicy: Disabled}}
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: search}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: logs}
spec:
  selector: {matchLabels: {app: logs}}
  template:
    metadata: {labels: {app: logs}}
    spec:
      containers: [{name: main, image: "logs:1"}]
---
apiVersion: batch/v1
kind: CronJob
metadata: {name: reminders}
spec:
  schedule: "0 7 * * *"
  jobTemplate:
    spec:
      template:
        spec:
          restartPolicy: Never
          containers: [{name: main, image: "reminders:1"}]
          volumes: [{name: covers, persistentVolumeClaim: {claimName: covers}}]
---
apiVersion: v1
kind: Pod
metadata:
  name: connection-test
  annotations: {helm.sh/hook: test}
spec:
  containers: [{name: main, image: busybox}]
