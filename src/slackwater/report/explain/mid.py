"""Shows the Mid formula with one node's numbers in it."""

from collections.abc import Iterable, Iterator, Mapping
from datetime import datetime
from operator import itemgetter

import numpy as np

from slackwater.declaration.model import Cluster
from slackwater.kube.nodes import Node
from slackwater.kube.quantity import format_amount
from slackwater.kube.state import ClusterState
from slackwater.kube.usage import HOUR
from slackwater.kube.workloads import workload_of
from slackwater.mid.decision import Decider
from slackwater.mid.formula import NoOffer, Offer
from slackwater.mid.marks import KEYS, MidValues
from slackwater.mid.node_metrics import RESOURCES
from slackwater.mid.overrides import declared_for, read_overrides
from slackwater.mid.planner import node_warnings
from slackwater.mid.prediction import MARGIN_PERCENT, predict
from slackwater.report.messages import describe_refusal
from slackwater.text import grouped, indented


def explain_mid(
    cluster: Cluster,
    state: ClusterState,
    node: str,
    *,
    stack: str,
    now: datetime,
    moved: Mapping[str, bool] | None = None,
) -> list[str]:
    """`moved` says of each node that the plan moves whether it will be offline."""
    decider = Decider(cluster, state, stack=stack, now=now, moved=moved or {})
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
        lines.append(f"No {'new ' * offer.keeps_values}Mid is offered, as {offer.reason}.")
    else:
        lines += _prediction(decider, offer, live.node)
        for resource, key in zip(RESOURCES, KEYS, strict=True):
            lines.append(f"{key}, in {'millicores' if resource == 'cpu' else 'bytes'}:")
            lines += indented(_formula(offer, resource, result=offer.values.amounts()[key]))
    lines.append(
        f"Advertised now: {_describe_values(live.values)}. After the plan: {_describe_values(decision.values)}."
    )
    reason = describe_refusal(decision.refusal) if decision.refusal else decision.reason
    lines.append(f"{'Written' if decision.write else 'Not written'}: {reason}.")
    if (holders := decider.pods.holding_mid(node)) and (spare := decider.spare(decision)):
        held = MidValues(*(sum(decider.pods.requests(pod).get(key, 0) for pod in holders) for key in KEYS))
        lines.append(f"Mid pods hold {_describe_values(held)}. It can spare {_describe_values(spare.values)}.")
    return lines + [f"Note: {flag}." for flag in node_warnings(decision, decider, decider.shortage(decision))]


def _prediction(decider: Decider, offer: Offer, node: Node) -> Iterator[str]:
    """Show where `prod reclaimable` comes from, if not from a NodeMetric."""
    if not (measurements := decider.measurements):
        return
    load = measurements.load(node, offer.strategy)
    if isinstance(load, NoOffer) or isinstance(estimate := measurements.estimate(load, offer.strategy), NoOffer):
        return
    yield f"Production pods, as Prometheus measured them at {load.time:%Y-%m-%dT%H:%M:%SZ}, in cores / GiB:"
    rows = [("workload", "pods", "request", "now", "at this hour", "week's peak", "revision's age")]
    alike = grouped(((workload_of(pod), measurements.hours_of(pod, load) is None), pod) for pod in load.production)
    for (workload, _), pods in sorted(alike.items(), key=itemgetter(0)):
        asked = [sum(decider.pods.requests(pod).get(name, 0) for pod in pods) for name in RESOURCES]
        past = ("no history, so it counts at its request", "", "")
        if (hours := measurements.hours_of(pods[0], load)) is not None:
            own = predict(hours * len(pods), np.zeros(2))
            age = min(map(measurements.revision_age, pods))
            past = (_pair(own.same_hours), _pair(own.week), f"{max(age, 0) // HOUR:.0f}h")
        rows.append((str(workload), str(len(pods)), _pair(asked), _pair(load.of(pods).values()), *past))
    widths = [max(len(row[column]) for row in rows if row[-1] or column < 4) for column in range(len(rows[0]))]
    yield from indented("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
    week, same_hours, recent = (dict(zip(RESOURCES, map(round, each), strict=True)) for each in estimate.prediction)
    for name, unit in zip(RESOURCES, ("CPU, in millicores", "memory, in bytes"), strict=True):
        yield f"Predicted {unit}, from the sum of those pods' hours:"
        peak = estimate.peak()[name]
        yield (
            f"  peak        = (3/4 * max(at this hour {same_hours[name]}, recent {recent[name]}) "
            f"+ 1/4 * week's peak {week[name]}) * {100 + MARGIN_PERCENT}% = {peak}"
        )
        doubted = estimate.doubted[name]
        yield (
            f"  reclaimable = max(0, requests {estimate.requests[name]} - peak {peak} "
            f"- pods with no history {estimate.unknown[name]})"
            + (f" * (100% - {doubted:.1%} for new revisions)" if doubted else "")
            + f" = {estimate.reclaimable()[name]}"
        )


def _pair(amounts: Iterable[float]) -> str:
    cpu, memory = amounts
    return f"{cpu / 1000:.2f} / {memory / 2**30:.2f}"


def _formula(offer: Offer, resource: str, *, result: int) -> Iterator[str]:
    name = "CPU" if resource == "cpu" else "Memory"
    capacity, uncapped, cap = offer.capacity[resource], offer.uncapped(resource), offer.cap(resource)
    if offer.strategy.static:
        term = f"midStatic{name}ReservedPercent"
        yield f"offer       = capacity {capacity} * {term} {offer.static_percent(resource)}% = {uncapped}"
    else:
        term = _deciding_term(offer, resource)
        yield from _dynamic_formula(offer, resource)
    percent = offer.strategy.cap_percent(resource)
    yield f"cap         = capacity {capacity} * mid{name}ThresholdPercent {percent}% = {cap}"
    readable = f"{result / 1000:g} cores" if resource == "cpu" else f"{result / 2**30:.2f} GiB"
    room = offer.reading.room.get(resource)
    bound = "" if room is None else f", room under midEvictionThreshold {room}"
    yield f"mid         = min(offer {uncapped}, cap {cap}{bound}) = {result} ({readable})"
    if result < min(uncapped, cap):
        yield "decided by the room under midEvictionThreshold"
    else:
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
