"""Lists the RBAC permissions that a stack needs in a cluster, and checks them."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import msgspec

from slackwater.declaration.model import Cluster, Declaration
from slackwater.doctor.findings import Check, Finding, Severity
from slackwater.federation.members.inventory import declared_scopes, scopes_to_list
from slackwater.federation.model.inventory import inventory_lease
from slackwater.federation.model.kinds import FEDERATED_CLUSTERS
from slackwater.kube.api.client import Client
from slackwater.kube.api.discovery import Discovery
from slackwater.kube.api.read import concurrently
from slackwater.kube.kinds import LEASES, OUR_NAMESPACE
from slackwater.kube.listings import Scope
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import NAMESPACES, Kind
from slackwater.kube.pods import PODS
from slackwater.kube.quotas import QUOTAS
from slackwater.kube.tide_pools import POOL_CRD, TIDE_POOL_CRDS, TIDE_POOLS
from slackwater.tide.model.leases import PAUSE_LEASE, watch_lease
from slackwater.writers.applications.users import USED_BY_PODS
from slackwater.writers.progress import EVENT_NAMESPACE, EVENTS

_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"
_MANAGE = ("get", "create", "patch", "delete")


class Permission(NamedTuple):
    group: str
    resource: str
    subresource: str
    namespace: str
    name: str
    verb: str


class Propagation(NamedTuple):
    to_plan: list[Permission]
    to_check: list[Permission]
    """Without these, a plan only warns that it cannot see quotas, or what pods refer to."""
    to_apply: list[Permission]
    to_watch: list[Permission]


def _rule(
    kind: Kind[Any], verbs: Iterable[str], *, subresource: str = "", namespace: str = "", name: str = ""
) -> list[Permission]:
    return [Permission(kind.group, kind.plural, subresource, namespace, name, verb) for verb in verbs]


def to_read(kinds: Iterable[Kind[Any]], verb: str = "list") -> list[Permission]:
    # RBAC treats a list with a metadata.name field selector as a request for that name.
    return [
        need for kind in kinds for need in _rule(kind, [verb], name=kind.field_selector.partition("metadata.name=")[2])
    ]


def to_apply(declaration: Declaration, cluster: Cluster) -> Iterator[Permission]:
    if cluster.pools:
        yield from _rule(NODES, ["get", "patch"])
        yield from _rule(PODS, ["get", "patch", "delete"])
        yield from _rule(PODS, ["patch"], subresource="status")
        yield from _rule(EVENTS, ["create"], namespace=EVENT_NAMESPACE)
        yield from _rule(PODS, ["create"], subresource="eviction")
        yield from _rule(TIDE_POOLS, _MANAGE)
        yield from _rule(TIDE_POOLS, ["patch"], subresource="status")
        yield from _rule(TIDE_POOL_CRDS, ["get"], name=POOL_CRD["metadata"]["name"])
    if cluster.colocation:
        yield from _rule(NODES, ["get"])
        yield from _rule(NODES, ["patch"], subresource="status")
    if declaration.objects:
        yield from _rule(NAMESPACES, ["get", "create"])
        yield from _rule(LEASES, ["create"], namespace=OUR_NAMESPACE)
        yield from _rule(LEASES, ["get", "patch"], namespace=OUR_NAMESPACE, name=inventory_lease(declaration.stack))


def to_propagate(client: Client, declaration: Declaration, cluster: Cluster) -> Propagation:
    """The member's own discovery gives each kind's resource name. A kind that it does not serve is left out."""
    discovery, own = Discovery(client), set[Scope]()
    for each in declaration.objects:
        if not (each.policy and each.policy.placement) or cluster.name in each.policy.placement:
            own.add(Scope(each.manifest["apiVersion"], each.manifest["kind"], each.namespace))
    declared = {scope.kind_name for scope in own}
    listed = scopes_to_list(declared_scopes(declaration), None)

    # Before one of these is deleted, whatever could start a pod that needs it is looked for.
    used_in = {scope.namespace for scope in own if scope.kind in USED_BY_PODS}
    users = {Scope("batch/v1", kind, namespace) for kind in ("CronJob", "Job") for namespace in used_in}
    users.update(Scope("v1", "ServiceAccount", namespace) for namespace in used_in)

    def rules(scopes: Iterable[Scope], *verbs: str) -> list[Permission]:
        kinds = filter(None, map(discovery.find, scopes))
        return [need for kind in kinds for need in _rule(kind, verbs, namespace=kind.namespace)]

    quotas = to_read([QUOTAS]) if declaration.objects or cluster.pools else []
    return Propagation(
        to_plan=rules((each for each in listed if each.kind_name in declared), "list"),
        to_check=[*quotas, *rules((each for each in listed if each.kind_name not in declared), "list")],
        to_apply=[*rules(sorted(own), *_MANAGE), *rules(sorted(users), "list")],
        to_watch=rules((each for each in listed if each.kind_name in declared), "watch"),
    )


def to_watch(stack: str, kinds: Iterable[Kind[Any]]) -> Iterator[Permission]:
    """For `watch`, and for `pause`, `resume` and `reclaim`."""
    yield from to_read(kinds, "watch")
    yield from _rule(LEASES, ["create"], namespace=OUR_NAMESPACE)
    yield from _rule(LEASES, ["get", "patch"], namespace=OUR_NAMESPACE, name=watch_lease(stack))
    yield from _rule(LEASES, ["patch", "delete"], namespace=OUR_NAMESPACE, name=PAUSE_LEASE)


def to_evict_mid_pods() -> list[Permission]:
    return [*_rule(PODS, ["create"], subresource="eviction"), *_rule(EVENTS, ["create"])]


def to_install_pool_crd() -> list[Permission]:
    return _rule(TIDE_POOL_CRDS, ["create", "patch", "delete"], name=POOL_CRD["metadata"]["name"])


def to_apply_on_host() -> list[Permission]:
    return [*_rule(FEDERATED_CLUSTERS, ["get", "patch"]), *_rule(FEDERATED_CLUSTERS, ["patch"], subresource="status")]


def check_permissions(
    client: Client, wanted: Iterable[Permission], *, purpose: str, severity: Severity = Severity.FAULT
) -> list[Finding]:
    """Send SelfSubjectAccessReviews, which store nothing. The remedy lists the missing RBAC rules."""
    asked = list(dict.fromkeys(wanted))
    answers = concurrently(lambda need: _allowed(client, need), asked)
    denied = [need for need, allowed in zip(asked, answers, strict=True) if not allowed]
    if not denied:
        return []
    problem = f"the credentials of the context {client.context} may not {purpose}"
    return [Finding(severity, Check.ACCESS, problem, "\n".join(["bind them to these rules:", *_rules_yaml(denied)]))]


class _ReviewStatus(msgspec.Struct):
    allowed: bool = False


class _Review(msgspec.Struct):
    status: _ReviewStatus


def _allowed(client: Client, need: Permission) -> bool:
    answer = client.request("POST", _REVIEWS, body={"spec": {"resourceAttributes": need._asdict()}})
    return msgspec.json.decode(answer, type=_Review).status.allowed


def _rules_yaml(denied: Sequence[Permission]) -> Iterator[str]:
    """Format the permissions as the `rules` of a Role."""
    verbs: dict[Permission, list[str]] = {}
    for need in denied:
        verbs.setdefault(need._replace(verb=""), []).append(need.verb)
    for need, missing in verbs.items():
        resource = "/".join(filter(None, (need.resource, need.subresource)))
        names = f", resourceNames: [{need.name}]" if need.name else ""
        scope = f"  # needed only in the namespace {need.namespace}" if need.namespace else ""
        yield f'- {{apiGroups: ["{need.group}"], resources: [{resource}]{names}, verbs: [{", ".join(missing)}]}}{scope}'
