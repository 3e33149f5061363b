apiVersion: v1
kind: ConfigMap
metadata:
  name: slo-controller-config
  namespace: koordinator-system
data:
  colocation-config: |
    {
      "enable": true,
      "midCPUThresholdPercent": 50,
      "midMemoryThresholdPercent": 50
    }
