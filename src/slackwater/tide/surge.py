"""Which pods are replaced before they are evicted.

A pod that loses its `pod-template-hash` label leaves its ReplicaSet, which starts another. It keeps the labels that
its Services select, so it goes on serving. No Deployment is edited.
"""

from slackwater.kube.objects import PREFIX
from slackwater.kube.pods import Pod
from slackwater.kube.state import ClusterState
from slackwater.kube.volumes import CLAIMS
from slackwater.kube.workloads import DEPLOYMENTS, workload_of

DETACHED = f"{PREFIX}detached"
"""The label that holds a pod's `pod-template-hash` while it is out of its ReplicaSet."""

_HOSTNAME = "kubernetes.io/hostname"
_SHAREABLE = {"ReadWriteMany", "ReadOnlyMany"}


def is_detached(pod: Pod) -> bool:
    return DETACHED in pod.metadata.labels and not pod.metadata.deletion_timestamp


class Surges:
    def __init__(self, state: ClusterState) -> None:
        self._deployments, self._claims = state.by_key(DEPLOYMENTS), state.by_key(CLAIMS)

    def overlap(self, pod: Pod) -> int | None:
        """For a Deployment's only pod, how long it serves beside its ready replacement: its `minReadySeconds`.

        `None` where the strategy allows no surge, or where the two pods could not run at once.
        """
        workload = workload_of(pod)
        deployment = self._deployments.get(workload.key) if workload.kind == "Deployment" else None
        if not (deployment and deployment.spec.replicas == 1 and deployment.spec.strategy.allows_surge and pod.ready):
            return None
        claims = (self._claims.get(f"{workload.namespace}/{name}") for name in pod.spec.claim_names)
        has_own_volume = any(claim is None or _SHAREABLE.isdisjoint(claim.spec.access_modes) for claim in claims)
        fills_its_domain = any(
            term.topology_key != _HOSTNAME and term.label_selector and term.label_selector.matches(pod.metadata.labels)
            for term in pod.spec.repelling_terms
        )
        return None if has_own_volume or fills_its_domain else deployment.spec.min_ready_seconds
