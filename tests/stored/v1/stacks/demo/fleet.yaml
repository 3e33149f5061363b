# Two member clusters under one host. `slackwater sandbox up` starts all three on this machine.
host:
  context: admiral

clusters:
  east:
    labels: {region: eu}
    resourcePlugins: [node.katalyst.kubewharf.io]
    manifests: [pools.yaml, colocation.yaml]
  west:
    labels: {region: us}

workloads: [shop.yaml, transcode.yaml]

# Guard rails that are not named here keep their defaults; see docs/reference.md.
tide:
  maxDrainsPerRun: 50%
