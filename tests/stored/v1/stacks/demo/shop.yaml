# A service, split between the members by their free CPU.
apiVersion: core.kubeadmiral.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: by-capacity
  namespace: shop
spec:
  schedulingMode: Divide
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  namespace: shop
  labels:
    kubeadmiral.io/propagation-policy-name: by-capacity
spec:
  replicas: 6
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels:
        app: web
        tide.katalyst.kubewharf.io/pod-type: online
    spec:
      # Any node but a lent one. West has no pool, so selecting `node-type: online` would rule it out.
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions:
                  - {key: tide.katalyst.kubewharf.io/node-type, operator: NotIn, values: [offline]}
      tolerations:
        - {key: tide.katalyst.kubewharf.io/offline-not-used, operator: Exists}
      containers:
        - name: web
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: "1", memory: 1Gi}
