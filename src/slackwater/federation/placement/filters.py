"""The filters that exclude a member from an object, named as in KubeAdmiral."""

from collections.abc import Iterator

from slackwater.declaration.propagation import Policy
from slackwater.federation.katalyst import KATALYST_RESOURCES
from slackwater.federation.members.member import Member
from slackwater.federation.model.plan import Objection
from slackwater.kube.selectors import has_labels
from slackwater.kube.taints import tolerated

PLACEMENT = "PlacementFilter"
AFFINITY = "ClusterAffinity"
TAINTS = "TaintToleration"
READY = "ClusterReady"
TERMINATING = "ClusterTerminating"
KATALYST_RESOURCES_EXIST = "KatalystResourcesExist"
FILTERS = (PLACEMENT, AFFINITY, TAINTS, READY, TERMINATING, KATALYST_RESOURCES_EXIST)

MAX_CLUSTERS = "MaxCluster"
HOST_UNREACHABLE = "HostUnreachable"
VOLUME = "Volume"
TOGETHER = "Together"
API_RESOURCES = "APIResources"

_NOT_PLACED = Objection(filter=PLACEMENT, reason="the policy's placement does not list it")
_DEPARTED = Objection(filter=PLACEMENT, reason="it has left fleet.yaml")
_NOT_SELECTED = Objection(filter=AFFINITY, reason="its labels do not match clusterSelector")
_NO_AFFINITY = Objection(filter=AFFINITY, reason="it matches no term of clusterAffinity")
_TERMINATING = Objection(filter=TERMINATING, reason="its FederatedCluster is being deleted")
_NO_KATALYST = Objection(filter=KATALYST_RESOURCES_EXIST, reason="it has no Katalyst resource", evicts=False)


def objections_to(member: Member, policy: Policy, *, needs_katalyst: bool) -> Iterator[Objection]:
    """Yield each filter that the member fails, in the order of `FILTERS`."""
    if member.has_departed:
        yield _DEPARTED
        return
    if policy.placement and member.name not in policy.placement:
        yield _NOT_PLACED
    if policy.cluster_selector and not has_labels(member.labels, policy.cluster_selector):
        yield _NOT_SELECTED
    elif policy.cluster_affinity and not any(
        term.matches(member.name, member.labels) for term in policy.cluster_affinity
    ):
        yield _NO_AFFINITY
    for taint in member.federated.spec.taints if member.federated else ():
        if taint.repels and not tolerated(taint, policy.tolerations):
            reason = f"the policy does not tolerate its taint {taint}"
            yield Objection(filter=TAINTS, reason=reason, evicts=taint.effect == "NoExecute")
    if member.unreachable:
        yield Objection(filter=READY, reason=f"it is unreachable: {member.unreachable.cause}", evicts=False)
    if member.federated and member.federated.metadata.deletion_timestamp:
        yield _TERMINATING
    if needs_katalyst and member.summary and KATALYST_RESOURCES.isdisjoint(member.summary.allocatable):
        yield _NO_KATALYST
