"""Gathers the nodes' decisions into a Mid plan: its changes, warnings and goal."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any

from msgspec.structs import replace

from slackwater.changes import Cause, Change, Target
from slackwater.declaration.model import Cluster
from slackwater.kube.kinds import LEASES
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import Kind
from slackwater.kube.pods import PODS, effective_requests
from slackwater.kube.quantity import format_amount
from slackwater.kube.state import ClusterState
from slackwater.mid.decision import Decider, Decision
from slackwater.mid.formula import NoOffer
from slackwater.mid.marks import KEYS, MAPS, MARK, MidValues, Published, fields_of
from slackwater.mid.node_metrics import NODE_METRICS
from slackwater.mid.plan import MidGoal, MidPlan, MidWrite
from slackwater.mid.pods import MidPods
from slackwater.mid.shortage import Lack, Shortage
from slackwater.text import listed

MID_KINDS: tuple[Kind[Any], ...] = (NODES, PODS, NODE_METRICS, LEASES)
_TARGETS = {"capacity": Target.MID_CAPACITY, "allocatable": Target.MID_ALLOCATABLE}
_NODES_NAMED = 20


def plan_mid(
    cluster: Cluster, state: ClusterState, *, stack: str, now: datetime, moved: Mapping[str, bool] | None = None
) -> MidPlan | None:
    """Return `None` for a cluster with no Mid settings and no mark of this stack, which is left alone.

    `moved` has the nodes whose role the same plan changes, and whether each will be offline.
    """
    decider = Decider(cluster, state, stack=stack, now=now, moved=moved)
    removed = cluster.colocation is None
    if removed and not decider.applied_digests:
        return None
    decisions = {node: decider.decide(node) for node in decider.published}
    written = {node: decision for node, decision in decisions.items() if decision.write}
    owned = {node: each.values for node, each in decisions.items() if each.values and not (each.refusal or removed)}
    shortages = {node: found for node, each in decisions.items() if (found := decider.shortage(each))}
    return MidPlan(
        nodes={node: decision.values for node, decision in decisions.items()},
        changes=tuple(change for decision in written.values() for change in _changes(decision)),
        warnings=by_message(
            (node, each) for node in decisions for each in node_warnings(decisions[node], decider, shortages.get(node))
        ),
        refusals={node: each.refusal for node, each in decisions.items() if each.refusal},
        removed=removed,
        stale_since={
            node: decision.offer.stale_since
            for node, decision in written.items()
            if isinstance(decision.offer, NoOffer) and decision.offer.stale_since and decision.live.fields
        },
        goal=MidGoal(stack=stack, nodes=owned, pending=tuple(each.write for each in written.values() if each.write)),
        shortages=shortages,
        cuts={node: cut for node, each in shortages.items() if (cut := _cut(decisions[node], each))},
        unmeasured=tuple(node for node, each in decisions.items() if decider.measurements and _is_unmeasured(each)),
    )


def withdrawals(plan: MidPlan, state: ClusterState, *, only_marked: bool = False) -> MidPlan:
    """Reduce a plan to its withdrawals. With `only_marked`, keep values that the stack did not write."""
    nodes = state.by_key(NODES)
    live = {write.node: Published.on(nodes[write.node]) for write in plan.goal.pending}
    withdrawn = {
        node
        for node, published in live.items()
        if published.values and node not in plan.goal.nodes and (published.mark or not only_marked)
    }
    left = {node: published.values for node, published in live.items() if node not in withdrawn}
    kept = {node: values for node, planned in plan.goal.nodes.items() if (values := left.get(node, planned))}
    changes = tuple(change for change in plan.changes if change.name in withdrawn)
    goal = replace(plan.goal, nodes=kept, pending=tuple(each for each in plan.goal.pending if each.node in withdrawn))
    return replace(plan, nodes=plan.nodes | left, changes=changes, is_reclaim_only=True, goal=goal)


def own_shortages(plan: MidPlan, state: ClusterState, *, only_marked: bool) -> dict[str, Shortage]:
    """As for withdrawals, `only_marked` leaves out the nodes to which the stack has never written."""
    nodes = state.by_key(NODES)
    return {node: each for node, each in plan.shortages.items() if not only_marked or Published.on(nodes[node]).mark}


def node_warnings(decision: Decision, decider: Decider, shortage: Shortage | None) -> Iterator[str]:
    """Yield the warnings for one node."""
    yield from decision.skipped
    offer, live, pods = decision.offer, decision.live, decider.pods
    if live.mark is None and MARK in live.node.metadata.annotations:
        yield f"the annotation {MARK} is unreadable, so the node's Mid values are taken as they are"
    if decision.refusal:
        return
    if shortage:
        victims = listed(shortage.victims())
        yield f"{shortage.reason}, " + (f"so `watch` evicts {victims}" if victims else "but no Mid pod may be evicted")
    if isinstance(offer, NoOffer) and offer.keeps_values:
        yield f"Mid stays as it is for now, as {offer.reason}"
    elif decision.values:
        yield from () if decider.measurements else _overcommitted(decision.values, live.node.name, pods)
    elif isinstance(offer, NoOffer) and live.fields:
        at_risk = "" if decider.measurements else ", ".join(pod.key for pod in pods.at_risk(live.node.name))
        yield f"Mid is withdrawn, as {offer.reason}" + (f"; koordlet may then evict {at_risk}" if at_risk else "")
    elif isinstance(offer, NoOffer) and offer.unreadable:
        yield f"no Mid is offered, as {offer.reason}"


def by_message(flagged: Iterable[tuple[str, str]]) -> tuple[str, ...]:
    """Return one line per message, since a fault often affects every node of a cluster."""
    nodes_of: dict[str, list[str]] = {}
    for node, message in flagged:
        nodes_of.setdefault(message, []).append(node)
    return tuple(f"{_named(nodes)}: {message}" for message, nodes in nodes_of.items())


def _is_unmeasured(decision: Decision) -> bool:
    offer = decision.offer
    return isinstance(offer, NoOffer) and not (offer.disabled or decision.refusal) and decision.live.node.ready


def _cut(decision: Decision, shortage: Shortage) -> MidWrite | None:
    """Only ever lower the values, since this is written without Pulumi and its policy."""
    live, planned = decision.live, MidValues(0, 0) if shortage.lack is Lack.MEMORY else decision.values
    mark = live.mark or (decision.write.mark if decision.write else None)
    if not (mark and live.values and planned) or live.held_by_koordinator:
        return None
    lower = MidValues(min(live.values.cpu, planned.cpu), min(live.values.memory, planned.memory))
    return MidWrite(node=live.node.name, mark=replace(mark, values=lower)) if lower != live.values else None


def _overcommitted(advertised: MidValues, node: str, pods: MidPods) -> Iterator[str]:
    holders = pods.holding_mid(node)
    for key, amount in advertised.amounts().items() if holders else ():
        if (held := sum(effective_requests(pod.spec).get(key, 0) for pod in holders)) > amount:
            yield (
                f"overcommitted: Mid pods hold {format_amount(key, held)} of {key}, more than the "
                f"{format_amount(key, amount)} advertised ({', '.join(pod.key for pod in holders)})"
            )


def _changes(decision: Decision) -> list[Change]:
    live, metadata = decision.live, decision.live.node.metadata
    mark = decision.write.mark if decision.write else None
    wanted = live.fields if decision.values and not mark else fields_of(decision.values)
    # Koordinator's writes are not manual edits: they are either taken over, if git asks for that, or left.
    applied = fields_of(live.mark.values) if live.mark and not live.held_by_koordinator else live.fields
    change = partial(Change, kind="Node", name=metadata.name)
    changes = []
    for key in KEYS:
        alike = len({live.fields.get((name, key)) for name in MAPS}) == 1
        for name in ("allocatable",) if alike else MAPS:
            old, new = live.fields.get((name, key)), wanted.get((name, key))
            if old != new:
                edited = old != applied.get((name, key))
                changes.append(
                    change(
                        target=Target.MID if alike else _TARGETS[name],
                        key=key,
                        old=None if old is None else format_amount(key, old),
                        new=None if new is None else format_amount(key, new),
                        cause=Cause.EDIT if edited else decision.cause,
                        manager=metadata.editor_of("status", name, key) if edited else None,
                    )
                )
    if changes:
        return changes
    old_mark, new_mark = metadata.annotations.get(MARK), mark.encode() if mark else None
    return [change(target=Target.FIELD, key=MARK, old=old_mark, new=new_mark, cause=decision.cause)]


def _named(nodes: Sequence[str]) -> str:
    return f"{'nodes' if len(nodes) > 1 else 'node'} {listed(nodes, most=_NODES_NAMED)}"
