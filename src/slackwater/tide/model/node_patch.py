"""The patch that gives a node its role. The planner shows it and the writer sends it, so the two agree."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import filterfalse

from msgspec import structs

from slackwater.changes import Cause, Change, Target
from slackwater.declaration.pools import Pool, PoolKeys
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.taints import Taint
from slackwater.tide.model.marks import (
    FENCE,
    MARK,
    TRIALS_LAST,
    Failure,
    Fence,
    NodeRoleMark,
    Reclaim,
    Trial,
    current_role,
    recent_failures,
    room_fence,
)
from slackwater.tide.model.plan import Action, RolesGoal, Step
from slackwater.tide.model.roles import POOL_LABEL, Role, label_keys, role_labels, role_taints


@dataclass(frozen=True, kw_only=True)
class NodePatch:
    """Only what differs from the node. The maps are merge patches: `None` removes a key."""

    labels: dict[str, str | None]
    annotations: dict[str, str | None]
    remove_taints: tuple[Taint, ...]
    add_taints: tuple[Taint, ...]

    def __bool__(self) -> bool:
        return bool(self.labels or self.annotations or self.remove_taints or self.add_taints)

    def keeping_fence(self) -> "NodePatch":
        annotations = {key: value for key, value in self.annotations.items() if key != FENCE}
        remove_taints = tuple(taint for taint in self.remove_taints if taint.key != FENCE)
        return replace(self, annotations=annotations, remove_taints=remove_taints)

    def with_room_fence(self, node: Node) -> "NodePatch":
        fence = room_fence(node.name)
        if fence not in node.spec.taints:
            return replace(self, add_taints=(*self.add_taints, fence))
        return replace(self, remove_taints=tuple(taint for taint in self.remove_taints if taint != fence))

    def labels_after(self, node: Node) -> dict[str, str]:
        return _merged(node.metadata.labels, self.labels)

    def applied_to(self, node: Node) -> Node:
        annotations = _merged(node.metadata.annotations, self.annotations)
        metadata = structs.replace(node.metadata, labels=self.labels_after(node), annotations=annotations)
        return structs.replace(node, metadata=metadata, spec=structs.replace(node.spec, taints=self.taints_after(node)))

    def taints_after(self, node: Node) -> tuple[Taint, ...]:
        return (*filterfalse(self.remove_taints.__contains__, node.spec.taints), *self.add_taints)


def patch_for(node: Node, step: Step, goal: RolesGoal, *, now: datetime) -> NodePatch:
    """The write that ends a step, against the node as it is now. It also records how the node's drain has ended."""
    patch = _step_patch(node, step, goal, now=now)
    if step.keeps_room:
        patch = patch.with_room_fence(node)
    if step.blamed:
        patch = given_up(node, patch, step.blamed, now=now)
    if step.tried_for or step.helped or step.lost:
        patch = _with_mark(node, patch, lambda mark: _with_findings(mark, step, now))
    fence = Fence.read(node) if FENCE in node.metadata.annotations else None
    if not (fence and fence.moved):
        return patch
    if step.action is Action.UNFENCE and step.role in (None, Role.ONLINE) and NodeRoleMark.read(node) is None:
        # A node has no mark during its first drain, and needs one to remember this.
        patch = role_patch(node, Role.ONLINE, tainted=False, stack=goal.stack, pool=goal.pool, now=now)
    if step.action is not Action.DRAIN:
        return given_up(node, patch, {name: record.failures for name, record in fence.moved.items()}, now=now)
    cleared = {name: Failure(count=0, at=now) for name, record in fence.moved.items() if record.failures}
    return _with_mark(node, patch, lambda mark: _with_failures(mark, cleared)) if cleared else patch


def given_up(node: Node, patch: NodePatch, earlier_failures: Mapping[str, int], *, now: datetime) -> NodePatch:
    """Add to a patch that the node was drained in vain. Its cooldown starts, and these workloads wait longer."""
    failures = {name: Failure(count=count + 1, at=now) for name, count in earlier_failures.items()}
    return _with_mark(node, patch, lambda mark: structs.replace(_with_failures(mark, failures), online_since=now))


def _with_failures(mark: NodeRoleMark, failures: dict[str, Failure]) -> NodeRoleMark:
    return structs.replace(mark, failures=mark.failures | failures)


def _with_findings(mark: NodeRoleMark, step: Step, now: datetime) -> NodeRoleMark:
    trials = dict(mark.trials)
    for workload in trials.keys() & step.helped:
        trials[workload] = structs.replace(trials[workload], helped=True)
    trials |= dict.fromkeys(step.tried_for, Trial(at=now, ended_work=bool(step.victims)))
    devices = (mark.devices or {}) | dict.fromkeys(step.lost, True) if step.lost else mark.devices
    return structs.replace(mark, trials=trials, devices=devices)


def _with_mark(node: Node, patch: NodePatch, edit: Callable[[NodeRoleMark], NodeRoleMark]) -> NodePatch:
    mark = NodeRoleMark.read(patch.applied_to(node))
    if mark is None:
        return patch
    return replace(patch, annotations=patch.annotations | {MARK: edit(mark).encode()})


def _step_patch(node: Node, step: Step, goal: RolesGoal, *, now: datetime) -> NodePatch:
    if step.action is Action.UNFENCE:
        return unfence_patch(node)
    if step.action is Action.RELEASE:
        return release_patch(node, keys=goal.pool.keys, keep_online_label=step.keep_online_label)
    reclaim = Reclaim(at=now, frees_in=step.frees_in, on_trial=step.on_trial, short_loans=step.short_loans)
    return role_patch(
        node,
        goal.roles[step.node],
        tainted=step.tainted,
        stack=goal.stack,
        pool=goal.pool,
        now=now,
        fingerprint=step.fingerprint,
        reclaim=reclaim if step.action is Action.RECLAIM else None,
    )


def role_patch(
    node: Node,
    role: Role,
    *,
    tainted: bool,
    stack: str,
    pool: Pool,
    now: datetime,
    fingerprint: str = "",
    reclaim: Reclaim | None = None,
) -> NodePatch:
    labels = role_labels(role, pool=pool.name, keys=pool.keys)
    taints = role_taints(role, pool.keys) if tainted else ()
    old = NodeRoleMark.read(node)
    patch = labels_and_taints_patch(node, role, tainted=tainted, pool=pool, mark=old)
    is_recorded = old and (old.stack, old.keys, old.labels, old.taints) == (stack, pool.keys, labels, taints)
    if fingerprint or reclaim or not is_recorded:
        was = current_role(node, pool)
        came_online = was is not None and not was.serves_online and role.serves_online
        goes_offline = (was is None or was.serves_online) and not role.serves_online
        trials = old.trials if old else {}
        devices = old.devices if old else None
        if goes_offline:
            devices = dict.fromkeys(devices or (), False) | node.devices
        mark = NodeRoleMark(
            stack=stack,
            pool=pool.name,
            role=role,
            keys=pool.keys,
            labels=labels,
            taints=taints,
            moved_at=now if was is not role else old.moved_at if old else None,
            online_since=now if came_online else old.online_since if old and role.serves_online else None,
            digest=pool.digest,
            fingerprint=fingerprint,
            reclaim=reclaim or (old.last_reclaim if old else None),
            made_room_at=old.made_room_at if old else None,
            failures=recent_failures([old], now),
            trials={workload: trial for workload, trial in trials.items() if now - trial.at < TRIALS_LAST},
            devices=devices,
        )
        return replace(patch, annotations={MARK: mark.encode()} | patch.annotations)
    return patch


def labels_and_taints_patch(
    node: Node, role: Role, *, tainted: bool, pool: Pool, mark: NodeRoleMark | None
) -> NodePatch:
    """A role's patch without the new mark. It also removes what the old `mark` applied under other keys."""
    labels = role_labels(role, pool=pool.name, keys=pool.keys)
    taints = role_taints(role, pool.keys) if tainted else ()
    return _patch(node, owned=[pool.keys, mark.keys] if mark else [pool.keys], labels=labels, taints=taints)


class InOrder:
    """Tells whether a node has just what its role's patch would give it, far faster than making that patch."""

    def __init__(self, pool: Pool, *, stack: str) -> None:
        self._owner, self._keys = (stack, pool.name), pool.keys
        self._label_keys, self._taint_keys = list(label_keys(pool.keys)), {FENCE, *pool.keys.taint_keys}
        self._wanted = {
            role: (labels, list(map(labels.get, self._label_keys)), role_taints(role, pool.keys))
            for role in Role
            for labels in [role_labels(role, pool=pool.name, keys=pool.keys)]
        }

    def __call__(self, node: Node, mark: NodeRoleMark) -> bool:
        labels, values, taints = self._wanted[mark.role]
        # An online node has its taint only once it has been reclaimed.
        taints = taints if mark.taints or not mark.role.serves_online else ()
        live = node.spec.taints
        return (
            ((mark.stack, mark.pool), mark.keys, mark.labels, mark.taints) == (self._owner, self._keys, labels, taints)
            and list(map(node.metadata.labels.get, self._label_keys)) == values
            and (live == taints or tuple(each for each in live if each.key in self._taint_keys) == taints)
            and FENCE not in node.metadata.annotations
        )


def release_patch(node: Node, *, keys: PoolKeys, keep_online_label: bool) -> NodePatch:
    """Take off everything of the pool's. It adds no taint, so it evicts nothing."""
    applied = mark.keys if (mark := NodeRoleMark.read(node)) else keys
    if mark and node.metadata.labels.get(POOL_LABEL, mark.pool) != mark.pool:
        # Another pool has the node by now, so its labels and taints are no longer ours.
        return _patch(node, owned=[], labels={}, unmark=True)
    labels = {applied.online_label.key: applied.online_label.value} if keep_online_label else {}
    return _patch(node, owned=[applied], labels=labels, unmark=True)


def unfence_patch(node: Node) -> NodePatch:
    return _patch(node, owned=[], labels={})


def node_changes(node: Node, patch: NodePatch, mark: NodeRoleMark | None, *, cause: Cause) -> Iterator[Change]:
    """List a patch's changes. A field that differs from the mark was edited by hand; the others get `cause`."""

    def change(target: Target, key: str, old: str | None, new: str | None, why: Cause, *path: str) -> Change:
        manager = node.metadata.editor_of(*path) if why is Cause.EDIT else None
        return Change(
            kind=NODES.name, name=node.name, target=target, key=key, old=old, new=new, cause=why, manager=manager
        )

    for key, new in patch.labels.items():
        old = node.metadata.labels.get(key)
        edited = mark and key in label_keys(mark.keys) and old != mark.labels.get(key)
        yield change(Target.LABEL, key, old, new, Cause.EDIT if edited else cause, "metadata", "labels", key)
    taints = sorted({taint.key for taint in (*patch.remove_taints, *patch.add_taints)})
    for key in taints:
        old, new = _taint_text(node.spec.taints, key), _taint_text(patch.taints_after(node), key)
        edited = mark and key in mark.keys.taint_keys and old != _taint_text(mark.taints, key)
        why = Cause.EDIT if edited else Cause.DEMAND if key == FENCE else cause
        yield change(Target.TAINT, key, old, new, why, "spec", "taints")
    if FENCE in patch.annotations and FENCE not in taints:
        yield change(Target.ANNOTATION, FENCE, "present", None, Cause.DEMAND)
    if MARK in patch.annotations and not (patch.labels or set(taints) - {FENCE}):
        new = patch.annotations[MARK] and "recorded"
        yield change(Target.MARK, "", "outdated" if mark else None, new, Cause.DEMAND)


def _patch(
    node: Node, *, owned: list[PoolKeys], labels: dict[str, str], taints: tuple[Taint, ...] = (), unmark: bool = False
) -> NodePatch:
    """Set the `owned` labels and taints to exactly these. Every patch also removes a fence."""
    our_labels = sorted(key for keys in owned for key in label_keys(keys))
    our_taints = {FENCE}.union(*(keys.taint_keys for keys in owned))
    live = node.metadata
    return NodePatch(
        labels={key: labels.get(key) for key in our_labels if live.labels.get(key) != labels.get(key)},
        annotations={key: None for key in ((MARK, FENCE) if unmark else (FENCE,)) if key in live.annotations},
        remove_taints=tuple(taint for taint in node.spec.taints if taint.key in our_taints and taint not in taints),
        add_taints=tuple(taint for taint in taints if taint not in node.spec.taints),
    )


def _merged(live: dict[str, str], patch: dict[str, str | None]) -> dict[str, str]:
    merged = live.copy()
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = value
    return merged


def _taint_text(taints: tuple[Taint, ...], key: str) -> str | None:
    return ", ".join(f"{taint.value}:{taint.effect}" for taint in taints if taint.key == key) or None
