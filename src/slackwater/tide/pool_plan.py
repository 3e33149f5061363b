"""Stage 4: turn the decisions recorded in a `PoolState` into a `PoolPlan`, with its steps, moves and warnings."""

from collections.abc import Iterator
from copy import copy
from math import ceil

from msgspec.structs import replace

from slackwater.changes import Cause, Change, Refusal, Target
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.text import listed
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
    if only is not None:
        pool = copy(pool)
        pool.pool_nodes = only
    roles = {each.name: each.role for each in pool.pool_nodes}
    goal = RolesGoal(stack=stack, pool=pool.declared, roles=roles)
    pending: list[Step] = []
    changes: list[Change] = []
    moves = {move.node: move for move in _moves(context, pool, removed=removed)}
    for node, step in sorted(_steps(context, pool), key=lambda each: each[0].name):
        patch, detached = patch_for(node, step, goal, now=context.now), context.detached.get(node.name, ())
        if patch or detached or step.next_loan or step.makes_room:
            reason = moves[node.name].reason if node.name in moves else ""
            pending.append(replace(step, reattach=bool(detached), reason=reason))
            changes += node_changes(node, patch, NodeRoleMark.read(node), cause=cause)
            changes += (_pod_change(node, pod.key, "outside its ReplicaSet", "in it again") for pod in detached)
            changes += (_pod_change(node, pod, "running", "evicted") for pod in step.makes_room)
    actions = list(Action)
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
        warnings=(*pool.warnings, *(_taint_warnings(context, pool) if explained else ())),
        waiting=tuple(pool.waiting),
        outlook=pool.outlook,
        rise=pool.rise,
        removed=removed,
        goal=replace(goal, pending=tuple(sorted(pending, key=lambda step: actions.index(step.action)))),
    )


def refused_plan(pool: PoolState, refusal: Refusal, *, stack: str, removed: bool) -> PoolPlan:
    roles = dict(sorted((node.name, role) for node in pool.nodes if (role := current_role(node, pool.declared))))
    goal = RolesGoal(stack=stack, pool=pool.declared, roles=roles)
    return PoolPlan(nodes=roles, refusal=refusal, removed=removed, goal=goal)


def _steps(context: PlanningContext, pool: PoolState) -> Iterator[tuple[Node, Step]]:
    keep = keeps_online_label(context, pool)
    for node in pool.leavers:
        role = current_role(node, pool.declared)
        yield node, Step(node=node.name, role=role, action=Action.RELEASE, keep_online_label=keep)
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
            next_loan=pool_node.next_loan,
            makes_room=tuple(pool_node.evicts) if pool_node.makes_room else (),
        )
        yield pool_node.node, step


def _has_more_to_do(context: PlanningContext, pool_node: PoolNode) -> bool:
    """Whether it may need a step though its role stays."""
    has_flag = pool_node.cleared or pool_node.makes_room or pool_node.next_loan
    return has_flag or bool(pool_node.fingerprint) or pool_node.name in context.detached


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
    for each in pool.pool_nodes:
        evicts = each.evicts
        if each.ends_offline_work:
            evicts = dict.fromkeys(pod.key for pod in to_be_ended(context, each.index))
        if each.role is not each.was or evicts:
            yield Move(node=each.name, from_role=each.was, to_role=each.role, reason=each.reason, evicts=evicts)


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
