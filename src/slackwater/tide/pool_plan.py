"""Turns a finished draft into a pool's plan.

A plan's warnings about taints: those that a node must go without, and the pods that they keep out.
"""

from collections.abc import Iterator
from math import ceil

from msgspec.structs import replace

from slackwater.changes import Cause, Change, digest
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.kube.workloads import workload_of
from slackwater.scheduling.pod_index import UNBOUND, Family
from slackwater.text import listed
from slackwater.tide.model.marks import current_role, read_mark
from slackwater.tide.model.node_patch import edit_for, node_changes
from slackwater.tide.model.plan import Action, Held, Move, PoolPlan, RolesGoal, Step
from slackwater.tide.model.pool_object import read_pool_mark
from slackwater.tide.reclaim.simulation import loss_of, to_be_ended
from slackwater.tide.state.context import HOLDS_NAMED, Scene
from slackwater.tide.state.pools import Draft, Member
from slackwater.tide.state.projection import is_taint_withheld, is_tainted, keeps_online_label
from slackwater.tide.tolerations import mismatches


def refused_plan(draft: Draft, refusal: str, *, stack: str, removed: bool) -> PoolPlan:
    roles = dict(sorted((node.name, role) for node in draft.nodes if (role := current_role(node, draft.pool))))
    goal = RolesGoal(stack=stack, pool=draft.pool, roles=roles)
    return PoolPlan(nodes=roles, refusal=refusal, removed=removed, goal=goal)


def pool_plan(scene: Scene, draft: Draft, *, stack: str, removed: bool) -> PoolPlan:
    roles = {member.node.name: member.role for member in draft.members}
    goal = RolesGoal(stack=stack, pool=draft.pool, roles=roles)
    cause = Cause.DEMAND if not removed and _is_applied(scene, draft) else Cause.DECLARATION
    pending: list[Step] = []
    changes: list[Change] = []
    moves = {move.node: move for move in _moves(scene, draft, removed=removed)}
    for node, step in sorted(_steps(scene, draft), key=lambda each: each[0].name):
        edit, detached = edit_for(node, step, goal, now=scene.now), scene.detached.get(node.name, ())
        if edit or detached or step.next_loan or step.makes_room:
            reason = moves[node.name].reason if node.name in moves else ""
            pending.append(replace(step, reattach=bool(detached), reason=reason))
            changes += node_changes(node, edit, read_mark(node), cause=cause)
            changes += (_pod_change(node, pod.key, "outside its ReplicaSet", "in it again") for pod in detached)
            changes += (_pod_change(node, pod, "running", "evicted") for pod in step.makes_room)
    actions = list(Action)
    holds = ((member, described_hold(scene, member)) for member in draft.members)
    return PoolPlan(
        nodes=roles,
        moves=tuple(moves[node] for node in sorted(moves)),
        held=tuple(_held(scene, member, hold) for member, hold in holds if hold),
        changes=tuple(changes),
        warnings=(*draft.warnings, *taint_warnings(scene, draft)),
        waiting=tuple(draft.waiting),
        outlook=draft.outlook,
        removed=removed,
        goal=replace(goal, pending=tuple(sorted(pending, key=lambda step: actions.index(step.action)))),
    )


def _steps(scene: Scene, draft: Draft) -> Iterator[tuple[Node, Step]]:
    keep = keeps_online_label(scene, draft)
    for node in draft.leavers:
        role = current_role(node, draft.pool)
        yield node, Step(node=node.name, role=role, action=Action.RELEASE, keep_online_label=keep)
    for member in draft.members:
        if member.drained:
            action = Action.DRAIN
        elif scene.needs_taint(member):
            action = Action.UNFENCE
        else:
            action = Action.RECLAIM if member.ends_offline_work else Action.WRITE
        step = Step(
            node=member.node.name,
            role=member.was,
            action=action,
            tainted=is_tainted(scene, member),
            situation=member.situation,
            urgent=member.urgent,
            frees_in=ceil(loss_of(scene, member.index).wait) if action is Action.RECLAIM else 0,
            on_trial=member.on_trial,
            next_loan=member.next_loan,
            makes_room=tuple(member.evicts) if member.makes_room else (),
        )
        yield member.node, step


def _pod_change(node: Node, pod: str, old: str, new: str) -> Change:
    return Change(kind=NODES.name, name=node.name, field=f"pod {pod}", old=old, new=new, cause=Cause.DEMAND)


def _moves(scene: Scene, draft: Draft, *, removed: bool) -> Iterator[Move]:
    reason = "the pool is no longer declared" if removed else "it no longer matches the pool's nodeSelector"
    if keeps_online_label(scene, draft):
        label = draft.pool.keys.online_label
        reason += f"; it is left with {label.key}={label.value}, because pods select that key"
    for node in draft.leavers:
        if role := current_role(node, draft.pool):
            yield Move(node=node.name, from_role=role, to_role=None, reason=reason)
    for member in draft.members:
        evicts = member.evicts
        if member.ends_offline_work:
            evicts = dict.fromkeys(pod.key for pod in to_be_ended(scene, member.index))
        if member.role is not member.was or evicts:
            yield Move(
                node=member.node.name, from_role=member.was, to_role=member.role, reason=member.reason, evicts=evicts
            )


def _held(scene: Scene, member: Member, reason: str) -> Held:
    more = scene.tenants[member.index].hold_lines[HOLDS_NAMED:]
    return Held(node=member.node.name, reason=reason, more=tuple(more))


def _is_applied(scene: Scene, draft: Draft) -> bool:
    """Whether the pool has been applied as git has it now, so that any move comes from demand."""
    declared = digest(draft.pool)
    live = scene.state.by_key(TIDE_POOLS).get(draft.pool.name)
    if applied := live and read_pool_mark(live.metadata):
        return applied.digest == declared
    return any(member.mark and member.mark.digest == declared for member in draft.members)


def described_hold(scene: Scene, member: Member) -> str | None:
    if member.hold and not member.role.serves_online:
        taint = scene.draft_of[member.index].pool.keys.evict_online_taint
        return f"it cannot be given the taint {taint}, because {member.hold}"
    return member.hold


def taint_warnings(scene: Scene, draft: Draft) -> Iterator[str]:
    strays: list[str] = []
    for member in draft.members:
        tenants = scene.tenants[member.index]
        if is_taint_withheld(scene, member):
            pods, taint = listed([pod.key for _, pod in tenants.unshielded]), draft.pool.keys.evict_offline_taint
            yield f"{member.node.name} goes without the taint {taint}, which would delete {pods}"
        elif scene.needs_taint(member) and not member.drained:
            yield f"{member.node.name} is lent, but {described_hold(scene, member)}"
        elif not (member.role.serves_online or member.drained):
            strays += [pod.key for _, pod in tenants.movers]
    if strays:
        yield f"online pods run on offline nodes, and stay there until they are replaced: {listed(strays, most=5)}"
    yield from _kept_out(scene, draft)


def _kept_out(scene: Scene, draft: Draft) -> Iterator[str]:
    """One that does no harm is told only by a plan that lends."""
    members, lends = scene.mask(draft.members), any(member.drained for member in draft.members)

    def may_run_here(family: Family) -> bool:
        if family.nodes[0] != UNBOUND:
            return bool(members[family.nodes].any())
        sides = (scene.all_online, scene.live.away)
        return any((side.admission(family.shape).selected & members).any() for side in sides)

    pods = (family.pods[0] for family in scene.census.families if not family.shape.terminating and may_run_here(family))
    for each in mismatches(draft.pool, ((workload_of(pod), pod) for pod in pods)):
        if each.harmful or lends:
            yield f"{each.problem}; {each.remedy}"
