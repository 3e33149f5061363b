"""Turns the decisions recorded in a `PoolState` into a `PoolPlan`, with its steps, moves and warnings."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import cache, partial
from math import ceil

from msgspec.structs import replace

from slackwater.changes import Cause, Change, Refusal, Target
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.text import listed
from slackwater.tide.drains import late_surges
from slackwater.tide.model.marks import NodeRoleMark, current_role
from slackwater.tide.model.node_patch import node_changes, patch_for
from slackwater.tide.model.plan import Action, Held, Move, PoolPlan, RolesGoal, Step
from slackwater.tide.model.pool_object import PoolMark
from slackwater.tide.reclaim.simulation import loss_of, to_be_ended
from slackwater.tide.state.context import HOLDS_NAMED, PlanningContext
from slackwater.tide.state.pools import PoolNode, PoolState
from slackwater.tide.state.projection import is_taint_withheld, is_tainted, keeps_online_label
from slackwater.tide.tolerations import mismatches


def pool_plan(
    context: PlanningContext,
    pool: PoolState,
    *,
    stack: str,
    removed: bool,
    only: list[PoolNode] | None = None,
    explained: bool = True,
) -> PoolPlan:
    """With `only`, the plan leaves out the other nodes. Unless `explained`, it has no holds or warnings of taints."""
    cause = Cause.DEMAND if not removed and _is_applied(context, pool) else Cause.DECLARATION
    failing = _failing(context, pool)
    short_loans = cache(partial(pool.count_short_loans, context.now))
    if only is not None:
        pool = copy(pool)
        pool.pool_nodes = only
    roles = {each.name: each.role for each in pool.pool_nodes}
    goal = RolesGoal(stack=stack, pool=pool.declared, roles=roles)
    pending: list[Step] = []
    changes: list[Change] = []
    moves = {move.node: move for move in _moves(context, pool, removed=removed)}
    for node, step in sorted(_steps(context, pool, short_loans), key=lambda each: each[0].name):
        patch = patch_for(node, step, goal, now=context.now)
        put_back = context.surged.get(node.name, ()) if step.reattach else ()
        if patch or put_back or step.next_loan or step.makes_room or step.admits:
            pending.append(replace(step, reason=moves[node.name].reason if node.name in moves else ""))
            changes += node_changes(node, patch, NodeRoleMark.read(node), cause=cause)
            changes += (_pod_change(node, pod.key, "outside its ReplicaSet", "in it again") for pod in put_back)
            changes += (_pod_change(node, pod, "running", "evicted") for pod in step.makes_room)
            changes += (_pod_change(node, pod, "waiting", "let past the fence") for pod in step.admits)
    actions = list(Action)
    outages = [outage for pool_node in pool.pool_nodes if pool_node.drained for outage in _outages(context, pool_node)]
    held = (
        Held(node=each.name, reason=hold, more=tuple(each.pods.hold_lines[HOLDS_NAMED:]))
        for each in (pool.pool_nodes if explained else ())
        if not each.ends_offline_work and (hold := _described_hold(each))
    )
    return PoolPlan(
        nodes=roles,
        moves=tuple(moves[node] for node in sorted(moves)),
        held=tuple(held),
        changes=tuple(changes),
        warnings=(*pool.warnings, *outages, *(_taint_warnings(context, pool) if explained else ())),
        waiting=tuple(pool.waiting),
        failing=failing,
        outlook=pool.outlook,
        rise=pool.rise,
        removed=removed,
        goal=replace(goal, pending=tuple(sorted(pending, key=lambda step: actions.index(step.action)))),
    )


def refused_plan(pool: PoolState, refusal: Refusal, *, stack: str, removed: bool) -> PoolPlan:
    roles = dict(sorted((node.name, role) for node in pool.nodes if (role := current_role(node, pool.declared))))
    goal = RolesGoal(stack=stack, pool=pool.declared, roles=roles)
    return PoolPlan(nodes=roles, refusal=refusal, removed=removed, goal=goal)


def _steps(context: PlanningContext, pool: PoolState, short_loans: Callable[[], int]) -> Iterator[tuple[Node, Step]]:
    keep = keeps_online_label(context, pool)
    for node in pool.leavers:
        role = current_role(node, pool.declared)
        reattach = node.name in context.surged
        yield node, Step(node=node.name, role=role, action=Action.RELEASE, keep_online_label=keep, reattach=reattach)
    for pool_node in (each for each in pool.pool_nodes if not each.needs_no_patch or _has_more_to_do(context, each)):
        if pool_node.drained:
            action = Action.DRAIN
        elif pool_node.needs_taint:
            action = Action.UNFENCE
        else:
            action = Action.RECLAIM if pool_node.ends_offline_work else Action.WRITE
        step = Step(
            node=pool_node.name,
            role=pool_node.was,
            action=action,
            tainted=is_tainted(pool_node),
            fingerprint=pool_node.fingerprint,
            urgent=pool_node.urgent,
            frees_in=ceil(loss_of(context, pool_node.index).wait) if action is Action.RECLAIM else 0,
            on_trial=pool_node.on_trial,
            short_loans=short_loans() if action is Action.RECLAIM else 0,
            tried_for=pool_node.tried_for,
            helped=pool_node.helped,
            lost=pool_node.lost,
            victims=tuple(_evicts(context, pool_node)) if action in (Action.RECLAIM, Action.DRAIN) else (),
            reattach=pool_node.name in context.surged and not (pool_node.carries_on or pool_node.keeps_surges),
            next_loan=pool_node.next_loan,
            keeps_room=pool_node.keeps_room,
            admits=pool_node.admits,
            blamed=late_surges(context, pool_node.name),
            makes_room=tuple(pool_node.evicts) if pool_node.makes_room else (),
        )
        yield pool_node.node, step


def _has_more_to_do(context: PlanningContext, pool_node: PoolNode) -> bool:
    """Whether it may need a step though its role stays."""
    has_flag = pool_node.cleared or pool_node.makes_room or pool_node.next_loan
    return has_flag or bool(pool_node.fingerprint or pool_node.helped) or pool_node.name in context.surged


def _pod_change(node: Node, pod: str, old: str, new: str) -> Change:
    return Change(kind=NODES.name, name=node.name, target=Target.POD, key=pod, old=old, new=new, cause=Cause.DEMAND)


def _moves(context: PlanningContext, pool: PoolState, *, removed: bool) -> Iterator[Move]:
    reason = "the pool is no longer declared" if removed else "it no longer matches the pool's nodeSelector"
    if keeps_online_label(context, pool):
        label = pool.keys.online_label
        reason += f"; it is left with {label.key}={label.value}, because pods select that key"
    for node in pool.leavers:
        if role := current_role(node, pool.declared):
            yield Move(node=node.name, from_role=role, to_role=None, reason=reason)
    for pool_node in pool.pool_nodes:
        evicts = _evicts(context, pool_node)
        if pool_node.role is not pool_node.was or evicts:
            outages = (f"; {outage}" for outage in _outages(context, pool_node))
            reason = pool_node.reason + "".join(outages)
            yield Move(
                node=pool_node.name,
                from_role=pool_node.was,
                to_role=pool_node.role,
                reason=reason,
                evicts=evicts,
                replaced=tuple(pod.key for pod in context.surged.get(pool_node.name, ()) if pod.key in evicts),
                for_spare=pool_node.drained and pool_node.is_online,
            )


def _evicts(context: PlanningContext, pool_node: PoolNode) -> dict[str, str | None]:
    if pool_node.ends_offline_work:
        return dict.fromkeys(pod.key for pod in to_be_ended(context, pool_node.index))
    return pool_node.evicts


def _outages(context: PlanningContext, pool_node: PoolNode) -> list[str]:
    outages = context.disruptions.outages if pool_node.drained and pool_node.evicts else {}
    return [outages[pod] for pod in pool_node.evicts if pod in outages] if outages else []


def _failing(context: PlanningContext, pool: PoolState) -> dict[str, int]:
    """The failures that this pool's nodes record, unless a newer record elsewhere shows a success."""
    marks = (pool_node.mark for pool_node in pool.pool_nodes)
    recorded = {workload for mark in marks if mark and mark.failures for workload in mark.failures}
    failures = context.disruptions.failures if recorded else {}
    return {workload: failures[workload].count for workload in sorted(recorded & failures.keys())}


def _is_applied(context: PlanningContext, pool: PoolState) -> bool:
    """Whether the pool has been applied as git has it now, so that any move comes from demand."""
    declared = pool.declared.digest
    live = context.state.by_key(TIDE_POOLS).get(pool.name)
    if applied := live and PoolMark.read(live):
        return applied.digest == declared
    return any(each.mark and each.mark.digest == declared for each in pool.pool_nodes)


def _described_hold(pool_node: PoolNode) -> str | None:
    if pool_node.hold and not pool_node.is_online:
        taint = pool_node.pool.keys.evict_online_taint
        return f"it cannot be given the taint {taint}, because {pool_node.hold}"
    return pool_node.hold


def _taint_warnings(context: PlanningContext, pool: PoolState) -> Iterator[str]:
    strays: list[str] = []
    for pool_node in pool.pool_nodes:
        if is_taint_withheld(pool_node):
            pods = listed([pod.key for pod in pool_node.pods.without_toleration])
            yield f"{pool_node.name} goes without the taint {pool.keys.evict_offline_taint}, which would delete {pods}"
        elif pool_node.needs_taint and not pool_node.drained:
            yield f"{pool_node.name} is lent, but {_described_hold(pool_node)}"
        elif not (pool_node.is_online or pool_node.drained):
            strays += [pod.key for _, pod in pool_node.pods.reschedulable]
    if strays:
        yield f"online pods run on offline nodes, and stay there until they are replaced: {listed(strays, most=5)}"
    yield from _toleration_warnings(context, pool)


def _toleration_warnings(context: PlanningContext, pool: PoolState) -> Iterator[str]:
    """Warn of workloads that the pool's taints keep out. Only a plan that lends mentions the harmless cases."""
    lends = any(each.drained for each in pool.pool_nodes)
    pods = (group.pods[0] for group in context.groups_of[pool])
    for each in mismatches(pool.declared, pods):
        if each.harmful or lends:
            yield f"{each.problem}; {each.remedy}"
