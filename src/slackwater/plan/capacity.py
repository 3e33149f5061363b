"""What a whole cluster has, for reports. A member's `resources` leave out tainted nodes, as KubeAdmiral's do."""

from collections import Counter
from contextlib import suppress

from slackwater.kube.pod_groups import requested
from slackwater.kube.quantity import Amounts, QuantityError, amounts
from slackwater.kube.state import ClusterState
from slackwater.value import Value


class Capacity(Value):
    """It covers the nodes that are Ready and not cordoned, whatever their taints. Unbound pods take room too."""

    nodes: int
    cpu: int
    """In millicores."""
    free_cpu: int
    gpus: int
    free_gpus: int


def capacity_of(state: ClusterState) -> Capacity:
    nodes = [node for node in state.nodes if node.ready and not node.spec.unschedulable]
    total = Counter[str]()
    for size, count in Counter(tuple(node.status.allocatable.items()) for node in nodes).items():
        with suppress(QuantityError):  # The member's plan warns of it.
            total.update({resource: amount * count for resource, amount in amounts(dict(size)).items()})
    taken = requested(state.pod_groups, {"", *(node.name for node in nodes)})
    return Capacity(
        nodes=len(nodes),
        cpu=total["cpu"],
        free_cpu=max(total["cpu"] - taken.get("cpu", 0), 0),
        gpus=_gpus(total),
        free_gpus=max(_gpus(total) - _gpus(taken), 0),
    )


def _gpus(resources: Amounts) -> int:
    return sum(amount for resource, amount in resources.items() if resource.endswith("/gpu"))
