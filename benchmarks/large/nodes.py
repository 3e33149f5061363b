"""Nodes, and what koordlet and Katalyst's agent say of them."""

from benchmarks.large.layout import Machine
from benchmarks.large.metadata import EARLIER, NOW, managed, metadata
from slackwater.declaration.pools import TIDE

_ONLINE = {
    f"{TIDE}node-pool": "general",
    f"{TIDE}node-type": "online",
    f"{TIDE}reserve": "false",
    f"{TIDE}tide": "true",
}
_CONDITIONS = {"MemoryPressure": "False", "DiskPressure": "False", "PIDPressure": "False", "Ready": "True"}


def node(machine: Machine, *, joined: bool = True) -> dict:
    """A node that the pool `general` selects. One that has joined it is online."""
    labels = {
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/hostname": machine.name,
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": f"standard-{machine.cpus}",
        "topology.kubernetes.io/zone": machine.zone,
        "pool": "general",
    }
    size = {"cpu": str(machine.cpus), "memory": f"{machine.cpus * 4}Gi", "ephemeral-storage": "500Gi", "pods": "110"}
    times = {"lastHeartbeatTime": NOW, "lastTransitionTime": EARLIER}
    status = {
        "addresses": [{"address": machine.name, "type": "Hostname"}],
        "allocatable": size | {"cpu": f"{machine.millicores}m"},
        "capacity": size,
        "conditions": [
            times | {"type": kind, "status": value, "reason": f"Kubelet{kind}"} for kind, value in _CONDITIONS.items()
        ],
        "images": [{"names": [f"registry.example/image-{index}:1.42.0"], "sizeBytes": 10**8} for index in range(20)],
        "nodeInfo": {"architecture": "amd64", "kubeletVersion": "v1.34.3", "operatingSystem": "linux"},
    }
    own = metadata(machine.name, labels=labels | (_ONLINE if joined else {}))
    item = {"apiVersion": "v1", "kind": "Node", "metadata": own, "spec": {"providerID": f"metal://{machine.name}"}}
    return managed(item | {"status": status}, by="kubelet", status_by="kubelet")


def node_metric(machine: Machine, *, now: str = NOW) -> dict:
    def usage(millicores: int) -> dict:
        return {"resources": {"cpu": f"{millicores}m", "memory": f"{millicores * 2}Mi"}}

    return {
        "apiVersion": "slo.koordinator.sh/v1alpha1",
        "kind": "NodeMetric",
        "metadata": metadata(machine.name),
        "spec": {"metricCollectPolicy": {"aggregateDurationSeconds": 300, "reportIntervalSeconds": 60}},
        "status": {
            "nodeMetric": {"nodeUsage": usage(machine.requested // 2 + 250), "systemUsage": usage(250)},
            "prodReclaimableMetric": {"resource": usage(machine.requested // 4 + 1000)},
            "updateTime": now,
        },
    }


def cnr(machine: Machine) -> dict:
    spare = (machine.millicores - machine.requested // 2) // 2
    reclaimed = {
        "resource.katalyst.kubewharf.io/reclaimed_millicpu": str(spare),
        "resource.katalyst.kubewharf.io/reclaimed_memory": f"{spare * 2}Mi",
    }
    return {
        "apiVersion": "node.katalyst.kubewharf.io/v1alpha1",
        "kind": "CustomNodeResource",
        "metadata": metadata(machine.name),
        "spec": {},
        "status": {"resources": {"allocatable": reclaimed, "capacity": reclaimed}, "topologyPolicy": "None"},
    }
