"""Decides what each simulated pod and node uses, for cAdvisor and the metrics API alike."""

import sys
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from slackwater.kube.objects import Kind, Object
from slackwater.kube.pods import Pod, effective_requests
from slackwater.kube.quantity import Amounts, QuantityError, amounts
from slackwater.mid.marks import MID_CPU, MID_MEMORY
from slackwater.sandbox.description import LOAD, USAGE

SYSTEM_USAGE = {"cpu": 250, "memory": 2**30}
WORKLOAD_KINDS = [
    Kind(api_version="apps/v1", name=name, plural=f"{name.lower()}s", view=Object, metadata_only=True)
    for name in ("Deployment", "ReplicaSet", "StatefulSet")
]


class Usage:
    """One moment's usage. A pod's own annotation comes first, then its workload's load, and then the usual."""

    def __init__(self, pods: Iterable[Pod], workloads: Iterable[Object]) -> None:
        self.running = [pod for pod in pods if pod.status.phase == "Running"]
        self._workloads = {workload.metadata.uid: workload for workload in workloads}
        serving = (self._workload_of(pod) for pod in self.running if _is_serving(pod))
        self._serving_pods = Counter(workload.metadata.uid for workload in serving if workload)

    def of_pod(self, pod: Pod) -> Amounts:
        return usual(pod) | self._share_of_load(pod) | _annotated(pod, USAGE)

    def by_node(self) -> Mapping[str, Amounts]:
        """A node that runs no pod is answered too."""
        totals: defaultdict[str, Counter[str]] = defaultdict(lambda: Counter(SYSTEM_USAGE))
        for pod in self.running:
            totals[pod.spec.node_name].update(self.of_pod(pod))
        return totals

    def _share_of_load(self, pod: Pod) -> Amounts:
        if not (workload := self._workload_of(pod)):
            return {}
        load = _annotated(workload, LOAD)
        if not _is_serving(pod):
            return dict.fromkeys(load, 0)
        return {resource: total // self._serving_pods[workload.metadata.uid] for resource, total in load.items()}

    def _workload_of(self, pod: Pod) -> Object | None:
        """A Deployment stands for its ReplicaSets, so that old and new pods share one load during a rollout."""
        owner = self._controller_of(pod)
        return owner and (self._controller_of(owner) or owner)

    def _controller_of(self, owned: Object) -> Object | None:
        owner = owned.metadata.controller
        return self._workloads.get(owner.uid) if owner else None


def usual(pod: Pod) -> Amounts:
    """Half of what it asks for, as ordinary resources and as Mid."""
    asked = effective_requests(pod.spec)
    return {
        name: (asked.get(name, 0) + asked.get(mid, 0)) // 2 for name, mid in (("cpu", MID_CPU), ("memory", MID_MEMORY))
    }


def _is_serving(pod: Pod) -> bool:
    return pod.ready and not pod.metadata.deletion_timestamp


def _annotated(annotated: Object, keys: Mapping[str, str]) -> Amounts:
    annotations = annotated.metadata.annotations
    try:
        return amounts({resource: annotations[key] for resource, key in keys.items() if key in annotations})
    except QuantityError as error:
        print(f"{annotated.key}: {error}", file=sys.stderr)
        return {}
