"""Turns a finished draft into a pool's plan."""

from collections.abc import Iterator

from msgspec.structs import replace

from slackwater.changes import Cause, Change, digest
from slackwater.kube.nodes import Node
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.tide.drafts import Draft, Member
from slackwater.tide.edits import edit_for
from slackwater.tide.marks import current_role, read_mark
from slackwater.tide.node_changes import node_changes
from slackwater.tide.outfits import is_taint_withheld, is_tainted, keeps_online_label
from slackwater.tide.pod_types import is_daemon
from slackwater.tide.pool_object import read_pool_mark
from slackwater.tide.results import Action, Held, Move, PoolPlan, RolesGoal, Step
from slackwater.tide.scene import HOLDS_NAMED, Scene
from slackwater.wording import listed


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
    for node, step in sorted(_steps(scene, draft), key=lambda each: each[0].name):
        if edit := edit_for(node, step, goal, now=scene.now):
            pending.append(step)
            changes += node_changes(node, edit, read_mark(node), cause=cause)
    actions = list(Action)
    holds = ((member, _hold(scene, member)) for member in draft.members)
    return PoolPlan(
        nodes=roles,
        moves=tuple(sorted(_moves(scene, draft, removed=removed), key=lambda move: move.node)),
        held=tuple(_held(scene, member, hold) for member, hold in holds if hold),
        changes=tuple(changes),
        warnings=(*draft.warnings, *_unrepaired(scene, draft)),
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
            action = Action.RECLAIM if member.is_reclaimed else Action.WRITE
        node, tainted = member.node, is_tainted(scene, member)
        yield node, Step(node=node.name, role=member.was, action=action, tainted=tainted, situation=member.situation)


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
        if member.is_reclaimed:
            offline = scene.tenants[member.index].offline
            evicts = dict.fromkeys(pod.key for shape, pod in offline if not (shape.terminating or is_daemon(pod)))
        if member.role is not member.was or evicts:
            yield Move(
                node=member.node.name, from_role=member.was, to_role=member.role, reason=member.reason, evicts=evicts
            )


def _held(scene: Scene, member: Member, reason: str) -> Held:
    more = sorted(scene.tenants[member.index].holds)[HOLDS_NAMED:]
    return Held(node=member.node.name, reason=reason, more=tuple(more))


def _hold(scene: Scene, member: Member) -> str | None:
    if member.hold and not member.role.serves_online:
        taint = scene.draft_of[member.index].pool.keys.evict_online_taint
        return f"it cannot be given the taint {taint}, because {member.hold}"
    return member.hold


def _unrepaired(scene: Scene, draft: Draft) -> Iterator[str]:
    for member in draft.members:
        if is_taint_withheld(scene, member):
            pods = listed([pod.key for _, pod in scene.tenants[member.index].unshielded])
            taint = draft.pool.keys.evict_offline_taint
            yield f"{member.node.name} goes without the taint {taint}, which would delete {pods}"
        elif scene.needs_taint(member) and not member.drained:
            yield f"{member.node.name} is lent, but {_hold(scene, member)}"


def _is_applied(scene: Scene, draft: Draft) -> bool:
    """Whether the pool has been applied as git has it now, so that any move comes from demand."""
    declared = digest(draft.pool)
    live = scene.state.by_key(TIDE_POOLS).get(draft.pool.name)
    if applied := live and read_pool_mark(live.metadata):
        return applied.digest == declared
    return any(member.mark and member.mark.digest == declared for member in draft.members)
