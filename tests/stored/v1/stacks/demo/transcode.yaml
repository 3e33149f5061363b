# Batch work on Katalyst's reclaimed CPU, so it goes only to members whose CNRs report some.
apiVersion: core.kubeadmiral.io/v1alpha1
kind: PropagationPolicy
metadata:
  name: by-capacity
  namespace: batch
spec:
  schedulingMode: Divide
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: transcode
  namespace: batch
  labels:
    kubeadmiral.io/propagation-policy-name: by-capacity
spec:
  replicas: 4
  selector:
    matchLabels: {app: transcode}
  template:
    metadata:
      labels: {app: transcode}
    spec:
      nodeSelector:
        tide.katalyst.kubewharf.io/node-type: offline
      tolerations:
        - {key: tide.katalyst.kubewharf.io/online-not-used, operator: Exists}
      containers:
        - name: transcode
          image: registry.k8s.io/pause:3.10
          resources:
            limits:
              resource.katalyst.kubewharf.io/reclaimed_millicpu: "2000"
