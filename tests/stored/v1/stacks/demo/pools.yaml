apiVersion: tide.katalyst.kubewharf.io/v1alpha1
kind: TideNodePool
metadata:
  name: general
spec:
  nodeConfigs:
    nodeSelector:
      pool: general
    reserve:
      online: 10%
      offline: 25%
