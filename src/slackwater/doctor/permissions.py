"""What the stack needs to be allowed in one cluster, and whether it is."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from slackwater.declaration.model import Cluster, Declaration
from slackwater.doctor.findings import Check, Finding, Severity
from slackwater.federation.model.kinds import FEDERATED_CLUSTERS
from slackwater.federation.model.marks import NOTE_NAMESPACE
from slackwater.kube.api.client import Client
from slackwater.kube.api.read import concurrently
from slackwater.kube.kinds import LEASES, OUR_NAMESPACE
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import NAMESPACES, Kind
from slackwater.kube.pods import PODS
from slackwater.kube.tide_pools import POOL_CRD, TIDE_POOL_CRDS, TIDE_POOLS
from slackwater.kube.workloads import DEPLOYMENTS
from slackwater.tide.model.leases import PAUSE_LEASE, watch_lease
from slackwater.writers.progress import EVENT_NAMESPACE, EVENTS

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_MANAGE = ("get", "create", "patch", "delete")


class Need(NamedTuple):
    group: str
    resource: str
    subresource: str
    namespace: str
    name: str
    verb: str


def needs(
    kind: Kind[Any], verbs: Iterable[str], *, subresource: str = "", namespace: str = "", name: str = ""
) -> list[Need]:
    return [Need(kind.group, kind.plural, subresource, namespace, name, verb) for verb in verbs]


def to_read(kinds: Iterable[Kind[Any]]) -> list[Need]:
    # RBAC takes a list that is narrowed to one name as a request for that name.
    return [
        need
        for kind in kinds
        for need in needs(kind, ["list"], name=kind.field_selector.partition("metadata.name=")[2])
    ]


def to_apply(declaration: Declaration, cluster: Cluster) -> Iterator[Need]:
    if cluster.pools:
        yield from needs(NODES, ["get", "patch"])
        yield from needs(PODS, ["delete"])
        yield from needs(PODS, ["patch"], subresource="status")
        yield from needs(EVENTS, ["create"], namespace=EVENT_NAMESPACE)
        if any(pool.rails.may_move_sole_replicas for pool in cluster.pools):
            yield from needs(PODS, ["patch"])
        yield from needs(PODS, ["create"], subresource="eviction")
        yield from needs(TIDE_POOLS, _MANAGE)
        yield from needs(TIDE_POOLS, ["patch"], subresource="status")
        yield from needs(TIDE_POOL_CRDS, ["get"], name=POOL_CRD["metadata"]["name"])
    if cluster.colocation:
        yield from needs(NODES, ["get"])
        yield from needs(NODES, ["patch"], subresource="status")
    placeable = [
        each for each in declaration.workloads if not each.policy.placement or cluster.name in each.policy.placement
    ]
    for namespace in sorted({each.namespace for each in placeable}):
        yield from needs(DEPLOYMENTS, _MANAGE, namespace=namespace)
    if placeable:
        yield from needs(NAMESPACES, ["get", "create"])
    if declaration.workloads and len(declaration.clusters) > 1:
        yield from needs(NAMESPACES, ["patch"], name=NOTE_NAMESPACE)


def to_watch(stack: str) -> Iterator[Need]:
    """For `watch`, and for `pause`, `resume` and `reclaim`."""
    yield from needs(PODS, ["watch"])
    yield from needs(LEASES, ["create"], namespace=OUR_NAMESPACE)
    yield from needs(LEASES, ["get", "patch"], namespace=OUR_NAMESPACE, name=watch_lease(stack))
    yield from needs(LEASES, ["patch", "delete"], namespace=OUR_NAMESPACE, name=PAUSE_LEASE)


def to_install_the_pool_crd() -> list[Need]:
    return needs(TIDE_POOL_CRDS, ["create", "patch", "delete"], name=POOL_CRD["metadata"]["name"])


def to_apply_on_the_host() -> list[Need]:
    return [*needs(FEDERATED_CLUSTERS, ["get", "patch"]), *needs(FEDERATED_CLUSTERS, ["patch"], subresource="status")]


def check_permissions(
    client: Client, wanted: Iterable[Need], *, purpose: str, severity: Severity = Severity.FAULT
) -> list[Finding]:
    """Asks the API server, which stores nothing for it. The remedy is the missing RBAC rules."""
    asked = list(dict.fromkeys(wanted))
    answers = concurrently(lambda need: _allowed(client, need), asked)
    denied = [need for need, allowed in zip(asked, answers, strict=True) if not allowed]
    if not denied:
        return []
    problem = f"the credentials of the context {client.context} may not {purpose}"
    return [Finding(severity, Check.ACCESS, problem, "\n".join(["bind them to these rules:", *_rules(denied)]))]


class _Answer(msgspec.Struct):
    allowed: bool = False


class _Review(msgspec.Struct):
    status: _Answer


def _allowed(client: Client, need: Need) -> bool:
    answer = client.request("POST", _REVIEWS, body={"spec": {"resourceAttributes": need._asdict()}})
    return msgspec.json.decode(answer, type=_Review).status.allowed


def _rules(denied: Sequence[Need]) -> Iterator[str]:
    """As YAML, ready for a role's `rules`."""
    verbs: dict[Need, list[str]] = {}
    for need in denied:
        verbs.setdefault(need._replace(verb=""), []).append(need.verb)
    for need, missing in verbs.items():
        resource = "/".join(filter(None, (need.resource, need.subresource)))
        names = f", resourceNames: [{need.name}]" if need.name else ""
        scope = f"  # needed only in the namespace {need.namespace}" if need.namespace else ""
        yield f'- {{apiGroups: ["{need.group}"], resources: [{resource}]{names}, verbs: [{", ".join(missing)}]}}{scope}'
