# Batch work for lent nodes. fleet.yaml does not list it, since a stack places only Deployments:
#   kubectl --context east create -f stacks/demo/report-job.yaml
apiVersion: batch/v1
kind: Job
metadata:
  name: report
  namespace: default
spec:
  parallelism: 8
  backoffLimit: 0
  # A reclaim is a disruption, and not a failure of the Job.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget, status: "True"}]
  template:
    metadata:
      labels: {app: report}
    spec:
      restartPolicy: Never
      # These two make it offline work.
      nodeSelector:
        tide.katalyst.kubewharf.io/node-type: offline
      tolerations:
        - {key: tide.katalyst.kubewharf.io/online-not-used, operator: Exists}
      containers:
        - name: report
          image: registry.k8s.io/pause:3.10
          resources:
            requests: {cpu: "6", memory: 8Gi}
