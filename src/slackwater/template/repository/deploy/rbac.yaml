# Apply this to every cluster of a stack, and to its host.
#   slackwater-read   plan, with Pulumi's preview; drift, snapshot, explain and init --from-cluster
#   slackwater-apply  those, and apply, pulumi up, pulumi destroy, watch, pause, resume, reclaim and doctor
# Neither may read a Secret. A resource plugin of your own needs `list` and `watch` on what it reads.
# A stack that propagates other kinds than Deployments needs rules for those too, which `slackwater doctor` prints.
apiVersion: v1
kind: Namespace
metadata:
  name: slackwater
  labels:
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: slackwater-read
  namespace: slackwater
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: slackwater-apply
  namespace: slackwater
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slackwater-read
rules:
  - apiGroups: [""]
    resources: [nodes, pods, namespaces, persistentvolumes, persistentvolumeclaims]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [resourcequotas, serviceaccounts]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [slo-controller-config]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [get, list, watch]
  - apiGroups: [apps]
    resources: [daemonsets, replicasets, statefulsets]
    verbs: [list, watch]
  - apiGroups: [batch]
    resources: [cronjobs, jobs]
    verbs: [list, watch]
  - apiGroups: [storage.k8s.io]
    resources: [csinodes, storageclasses]
    verbs: [list, watch]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list, watch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [get, list, watch]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    verbs: [get, list, watch]
  - apiGroups: [tide.katalyst.kubewharf.io]
    resources: [tidenodepools]
    verbs: [get, list, watch]
  - apiGroups: [node.katalyst.kubewharf.io]
    resources: [customnoderesources]
    verbs: [list, watch]
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [list, watch]
  - apiGroups: [slo.koordinator.sh]
    resources: [nodemetrics]
    verbs: [list, watch]
  - apiGroups: [core.kubeadmiral.io]
    resources: [federatedclusters]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: slackwater-write
rules:
  # Tide pools and Mid. With Mid from Prometheus, `watch` also needs the rules for evictions and Events.
  - apiGroups: [""]
    resources: [nodes, nodes/status]
    verbs: [patch]
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [pods]
    verbs: [delete]
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # A surge changes a pod's controller so that its replacement starts first, and a reclaim may give a waiting pod a
  # toleration. Whoever may patch a pod may change its image, so remove this rule if the stack has no pool.
  - apiGroups: [""]
    resources: [pods]
    verbs: [patch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  - apiGroups: [apiextensions.k8s.io]
    resources: [customresourcedefinitions]
    resourceNames: [tidenodepools.tide.katalyst.kubewharf.io]
    verbs: [create, patch, delete]
  - apiGroups: [tide.katalyst.kubewharf.io]
    resources: [tidenodepools]
    verbs: [create, patch, delete]
  - apiGroups: [tide.katalyst.kubewharf.io]
    resources: [tidenodepools/status]
    verbs: [patch]
  # The host
  - apiGroups: [core.kubeadmiral.io]
    resources: [federatedclusters, federatedclusters/status]
    verbs: [patch]
  # Workloads. Whoever may create a Deployment anywhere may act as any service account, so remove these two rules if
  # the stack declares no workload.
  - apiGroups: [apps]
    resources: [deployments]
    verbs: [create, patch, delete]
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slackwater-read
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: slackwater-read}
subjects:
  - {kind: ServiceAccount, name: slackwater-read, namespace: slackwater}
  - {kind: ServiceAccount, name: slackwater-apply, namespace: slackwater}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: slackwater-write
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: slackwater-write}
subjects:
  - {kind: ServiceAccount, name: slackwater-apply, namespace: slackwater}
---
# The watcher's Lease, the one that records a pause, and each stack's inventory
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: slackwater-leases
  namespace: kube-system
rules:
  # Each stack's Leases have names of their own. To narrow `patch`, list those and slackwater-pause as resourceNames.
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    verbs: [create, patch]
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [slackwater-pause]
    verbs: [delete]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: slackwater-leases
  namespace: kube-system
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: slackwater-leases}
subjects:
  - {kind: ServiceAccount, name: slackwater-apply, namespace: slackwater}
