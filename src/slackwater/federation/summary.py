"""What a member has and has left: the figures behind `status.resources` and the weights."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass

import msgspec

from slackwater.declaration.model import Cluster
from slackwater.federation.crowds import Crowd, gather_crowds, requested
from slackwater.federation.goals import Resources
from slackwater.federation.plugins import ResourcePlugin
from slackwater.kube.nodes import Node
from slackwater.kube.objects import PREFIX
from slackwater.kube.quantity import Amounts, Quantities, QuantityError, amounts, format_amount
from slackwater.kube.state import ClusterState

_MID_RESOURCES = ("kubernetes.io/mid-cpu", "kubernetes.io/mid-memory")


@dataclass(frozen=True, kw_only=True)
class Summary:
    sizes: dict[str, Amounts]
    """Each node's allocatable, with this plan's Mid values and the plugins' figures."""
    crowds: Sequence[Crowd]
    schedulable_nodes: int
    places: Collection[str]
    """Where a pod must be to count: on a counted node, or on "" while it is unbound."""
    allocatable: Amounts
    available: Amounts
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


def summarise(
    cluster: Cluster, state: ClusterState, *, plugins: Mapping[str, ResourcePlugin], mid: Mapping[str, Amounts]
) -> Summary:
    warnings: list[str] = []
    keys = [pool.keys for pool in cluster.pools]
    own_taints = {key for each in keys for key in each.taint_keys}
    sizes = _readable({node.name: node.status.allocatable for node in state.nodes}, "its allocatable", warnings)
    counted = {node.name for node in state.nodes if node.name in sizes and _is_counted(node, own_taints)}
    for name in mid.keys() & sizes.keys():
        sizes[name] = _without(sizes[name], _MID_RESOURCES) | mid[name]
    by_plugin = {}
    for name, plugin in plugins.items():
        figures = _plugin_figures(name, plugin, state, nodes=sizes, warnings=warnings)
        by_plugin[name] = _total(figures.get(node, {}) for node in counted)
        sizes = {node: _without(own, by_plugin[name]) | figures.get(node, {}) for node, own in sizes.items()}
    allocatable = _without(_total(sizes[node] for node in counted), ("pods",))
    crowds, places = gather_crowds(state.pods), counted | {""}
    taken = requested(crowds, places)
    return Summary(
        sizes=sizes,
        crowds=crowds,
        schedulable_nodes=len(counted),
        places=places,
        allocatable=allocatable,
        available={resource: amount - taken.get(resource, 0) for resource, amount in allocatable.items()},
        by_plugin=by_plugin,
        warnings=tuple(warnings),
    )


def _is_counted(node: Node, own_taints: Collection[str]) -> bool:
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
    return _readable(figures, f"what the plugin {name} reports", warnings)


def _readable(figures: Mapping[str, object], what: str, warnings: list[str]) -> dict[str, Amounts]:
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
