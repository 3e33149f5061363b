"""Shows the Mid formula with one node's numbers in it."""

from collections.abc import Iterator
from datetime import datetime

from slackwater.declaration.model import Cluster
from slackwater.kube.quantity import format_amount
from slackwater.kube.state import ClusterState
from slackwater.mid.decision import Decider
from slackwater.mid.formula import NoOffer, Offer
from slackwater.mid.marks import KEYS, MidValues
from slackwater.mid.node_metrics import RESOURCES
from slackwater.mid.overrides import declared_for, read_overrides
from slackwater.mid.planner import node_warnings
from slackwater.report.messages import describe_refusal
from slackwater.text import indented


def explain_mid(cluster: Cluster, state: ClusterState, node: str, *, stack: str, now: datetime) -> list[str]:
    decider = Decider(cluster, state, stack=stack, now=now)
    if node not in decider.published:
        return []
    decision = decider.decide(node)
    offer, live = decision.offer, decision.live
    lines = []
    if cluster.colocation:
        own = ", ".join(f"{key}={value}" for key, value in sorted(read_overrides(live.node).settings.items()))
        source = declared_for(live.node, cluster.colocation)[1]
        lines.append(f"Mid settings: {source}" + (f", then the node's own {own}" if own else ""))
    if isinstance(offer, NoOffer):
        lines.append(f"No Mid is offered, as {offer.reason}.")
    else:
        for resource, key in zip(RESOURCES, KEYS, strict=True):
            lines.append(f"{key}, in {'millicores' if resource == 'cpu' else 'bytes'}:")
            lines += indented(_formula(offer, resource, result=offer.values.amounts()[key]))
    lines.append(
        f"Advertised now: {_describe_values(live.values)}. After the plan: {_describe_values(decision.values)}."
    )
    reason = describe_refusal(decision.refusal) if decision.refusal else decision.reason
    lines.append(f"{'Written' if decision.write else 'Not written'}: {reason}.")
    return lines + [f"Note: {flag}." for flag in node_warnings(decision, decider.pods)]


def _formula(offer: Offer, resource: str, *, result: int) -> Iterator[str]:
    name = "CPU" if resource == "cpu" else "Memory"
    capacity, uncapped, cap = offer.capacity[resource], offer.uncapped(resource), offer.cap(resource)
    if offer.strategy.static:
        term = f"midStatic{name}ReservedPercent"
        yield f"offer       = capacity {capacity} * {term} {offer.static_percent(resource)}% = {uncapped}"
    else:
        term = _deciding_term(offer, resource)
        yield from _dynamic_formula(offer, resource)
    yield f"cap         = capacity {capacity} * mid{name}ThresholdPercent {offer.cap_percent(resource)}% = {cap}"
    readable = f"{result / 1000:g} cores" if resource == "cpu" else f"{result / 2**30:.2f} GiB"
    yield f"mid         = min(offer {uncapped}, cap {cap}) = {result} ({readable})"
    yield f"decided by {f'the cap, mid{name}ThresholdPercent' if cap < uncapped else term}"


def _dynamic_formula(offer: Offer, resource: str) -> Iterator[str]:
    capacity, unused, unallocated = offer.capacity[resource], offer.unused(resource), offer.unallocated(resource)
    kubelet, annotated, system = reservations = offer.reservations(resource)
    reserved = max(reservations)
    yield (
        f"reserved    = max(capacity - allocatable {kubelet}, reservation annotation {annotated}, "
        f"system and Prod host applications {system}) = {reserved}"
    )
    yield (
        f"unallocated = max(0, capacity {capacity} - reserved {reserved} "
        f"- high-priority requests {offer.requests(resource)}) = {unallocated}"
    )
    if offer.usage_known:
        yield f"unused      = capacity {capacity} - node usage {offer.reading.node_usage[resource]} = {unused}"
    else:
        yield "unused      = 0, as the NodeMetric lacks CPU or memory usage"
    yield (
        f"offer       = max(0, min(prod reclaimable {offer.reclaimable(resource)}, unused {unused})) "
        f"+ unallocated {unallocated} * midUnallocatedPercent {offer.strategy.unallocated_percent}% "
        f"= {offer.uncapped(resource)}"
    )


def _deciding_term(offer: Offer, resource: str) -> str:
    term = "unused" if offer.unused(resource) < offer.reclaimable(resource) else "prod reclaimable"
    return f"{term}, plus the share of unallocated" if offer.unallocated_share(resource) else term


def _describe_values(values: MidValues | None) -> str:
    return ", ".join(f"{key} {format_amount(key, n)}" for key, n in values.amounts().items()) if values else "none"
