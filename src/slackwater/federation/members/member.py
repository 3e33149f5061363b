"""A member cluster as the planner sees it, and the summary of its resources behind its status and its weight."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import msgspec

from slackwater.declaration.model import Cluster, Declaration
from slackwater.federation.model.kinds import AUTOSCALERS, Autoscaler, FederatedCluster
from slackwater.federation.model.marks import MemberMark
from slackwater.federation.model.plan import Resources
from slackwater.federation.plugins import ResourcePlugin, running_plugins
from slackwater.kube.kinds import CLAIMS, LEASES, OUR_NAMESPACE
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.object_kinds import KINDS
from slackwater.kube.objects import NAMESPACES, PREFIX, Kind, cluster_id
from slackwater.kube.pod_groups import PodGroup, requested
from slackwater.kube.pods import PODS
from slackwater.kube.quantity import Amounts, Quantities, QuantityError, amounts, format_amount
from slackwater.kube.state import ClusterState, Unreachable

_KUBELET_MAX_PODS = 110
_MID_RESOURCES = ("kubernetes.io/mid-cpu", "kubernetes.io/mid-memory")


@dataclass(frozen=True, kw_only=True)
class Summary:
    sizes: dict[str, Amounts]  # Each node's allocatable, with this plan's Mid values and the plugins' resources.
    schedulable_nodes: int
    places: Collection[str]  # The nodes whose pods count: the schedulable ones, and "" for unbound pods.
    allocatable: Amounts
    available: Amounts
    unplaceable: list[
        PodGroup
    ]  # Unbound pods that no node could ever take. They count in the status, but not in weights.
    by_plugin: dict[str, Amounts]
    warnings: tuple[str, ...]

    def resources(self) -> Resources:
        return Resources(
            schedulable_nodes=self.schedulable_nodes,
            allocatable=_quantities(self.allocatable),
            available=_quantities(self.available),
        )

    def plugin_totals(self) -> dict[str, dict[str, str]]:
        return {name: _quantities(totals) for name, totals in self.by_plugin.items()}


@dataclass(frozen=True, kw_only=True)
class Member:
    cluster: Cluster
    state: ClusterState  # Empty for an unreachable member.
    unreachable: Unreachable | None
    summary: Summary | None
    federated: FederatedCluster | None
    has_departed: bool = False
    """It has left fleet.yaml, and is planned only so that its objects can leave it."""

    @cached_property
    def name(self) -> str:
        return self.cluster.name

    @cached_property
    def mark(self) -> MemberMark | None:
        return MemberMark.read(self.federated) if self.federated else None

    @cached_property
    def labels(self) -> Mapping[str, str]:
        """The labels that policies select by, as they will be once this plan is applied."""
        live = self.federated.metadata.labels if self.federated else {}
        ours, found = (self.mark.labels, self.mark.found) if self.mark else ({}, {})
        others = {key: value for key, value in live.items() if key not in ours}
        return others | {key: found[key] for key in ours if key in found} | self.cluster.labels

    @cached_property
    def namespaces(self) -> Collection[str]:
        """Empty if the snapshot lists no Namespaces, in which case any of them may exist."""
        return self.state.by_key(NAMESPACES)

    @cached_property
    def autoscalers(self) -> dict[tuple[str, str], Autoscaler]:
        """By the kind and key of what each one scales."""
        return {autoscaler.target: autoscaler for autoscaler in self.state.all(AUTOSCALERS)}

    @cached_property
    def cluster_id(self) -> str:
        return id_of(self.state)

    @cached_property
    def namespaces_with_claims(self) -> set[str]:
        return {claim.metadata.namespace for claim in self.state.all(CLAIMS)}


def id_of(state: ClusterState) -> str:
    """Empty if the state lists no Namespaces."""
    kube_system = state.by_key(NAMESPACES).get(OUR_NAMESPACE)
    return cluster_id(kube_system) if kube_system else ""


def member_kinds(declaration: Declaration, cluster: Cluster) -> tuple[Kind[Any], ...]:
    plugin_kinds = [kind for plugin in running_plugins(declaration, cluster).values() for kind in plugin.kinds]
    propagated = [row.read_as for row in KINDS.values() if row.read_as]
    return tuple(dict.fromkeys([NODES, PODS, NAMESPACES, LEASES, CLAIMS, *propagated, AUTOSCALERS, *plugin_kinds]))


def summarise(
    cluster: Cluster, state: ClusterState, *, plugins: Mapping[str, ResourcePlugin], mid: Mapping[str, Amounts]
) -> Summary:
    warnings: list[str] = []
    own_taints = {key for pool in cluster.pools for key in pool.keys.taint_keys}
    sizes = _parse_amounts({node.name: node.status.allocatable for node in state.nodes}, "its allocatable", warnings)
    schedulable = {node.name for node in state.nodes if node.name in sizes and _is_schedulable(node, own_taints)}
    for name in mid.keys() & sizes.keys():
        sizes[name] = _without(sizes[name], _MID_RESOURCES) | mid[name]
    by_plugin = {}
    for name, plugin in plugins.items():
        figures = _plugin_figures(name, plugin, state, nodes=sizes, warnings=warnings)
        by_plugin[name] = _total(figures.get(node, {}) for node in schedulable)
        sizes = {node: _without(own, by_plugin[name]) | figures.get(node, {}) for node, own in sizes.items()}
    allocatable = _without(_total(sizes[node] for node in schedulable), ("pods",))
    places = schedulable | {""}
    taken = requested(state.pod_groups, places)
    return Summary(
        sizes={node: {"pods": _KUBELET_MAX_PODS} | size for node, size in sizes.items()},
        schedulable_nodes=len(schedulable),
        places=places,
        allocatable=allocatable,
        available={resource: amount - taken.get(resource, 0) for resource, amount in allocatable.items()},
        unplaceable=_unplaceable(state, sizes, cluster),
        by_plugin=by_plugin,
        warnings=tuple(warnings),
    )


def _unplaceable(state: ClusterState, sizes: Mapping[str, Amounts], cluster: Cluster) -> list[PodGroup]:
    # A pool's nodes change their labels for the pods that wait.
    changing = {key for pool in cluster.pools for key in (pool.keys.online_label.key, pool.keys.offline_label.key)}

    @cache
    def sizes_of(selector: frozenset[tuple[str, str]]) -> list[Amounts]:
        """The distinct sizes, since thousands of different pods may wait."""
        selected = state.nodes_with({key: value for key, value in selector if key not in changing})
        return list(map(dict, {frozenset(sizes.get(node.name, {}).items()) for node in selected}))

    def could_run(group: PodGroup) -> bool:
        spec, requests = group.example.spec, group.requests.items()
        fitting = sizes_of(frozenset(spec.node_selector.items()))
        return not spec.scheduling_gates and any(
            all(size.get(name, 0) >= asked for name, asked in requests) for size in fitting
        )

    return [group for group in state.pod_groups if not group.nodes[0] and not could_run(group)]


def _is_schedulable(node: Node, own_taints: Collection[str]) -> bool:
    foreign = (taint for taint in node.spec.taints if taint.key not in own_taints and not taint.key.startswith(PREFIX))
    return node.ready and not node.spec.unschedulable and not any(taint.repels for taint in foreign)


def _plugin_figures(
    name: str, plugin: ResourcePlugin, state: ClusterState, *, nodes: Collection[str], warnings: list[str]
) -> dict[str, Amounts]:
    try:
        reported = dict(plugin.allocatable(state))
    except Exception as error:  # Someone else's code must not stop a reclaim.
        warnings.append(f"the plugin {name} failed, so its resources count as none: {error!r}")
        return {}
    figures = {node: reported[node] for node in nodes if node in reported}
    return _parse_amounts(figures, f"what the plugin {name} reports", warnings)


def _parse_amounts(figures: Mapping[str, object], what: str, warnings: list[str]) -> dict[str, Amounts]:
    readable: dict[str, Amounts] = {}
    for node, figure in figures.items():
        try:
            parsed = amounts(msgspec.convert(figure, Quantities))
            if min(parsed.values(), default=0) < 0:
                raise QuantityError("a quantity is negative")
            readable[node] = parsed
        except (msgspec.ValidationError, QuantityError) as error:
            warnings.append(f"node {node}: {what} is unreadable and counts as none: {error}")
    return readable


def _total(parts: Iterable[Amounts]) -> Amounts:
    total: Amounts = {}
    for part in parts:
        for resource, amount in part.items():
            total[resource] = total.get(resource, 0) + amount
    return total


def _without(figures: Amounts, resources: Collection[str]) -> Amounts:
    return {resource: amount for resource, amount in figures.items() if resource not in resources}


def _quantities(figures: Amounts) -> dict[str, str]:
    return {resource: format_amount(resource, figures[resource]) for resource in sorted(figures)}
