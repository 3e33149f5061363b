"""The node writes of a drain: add the fence taint, and then either switch the role or remove the fence."""

import dataclasses
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.api.clock import Clock
from slackwater.kube.api.read import concurrently
from slackwater.kube.nodes import Node
from slackwater.tide.model.marks import FENCE, FENCE_TAINT, MARK, Fence, NodeRoleMark, current_role
from slackwater.tide.model.node_patch import NodePatch, patch_for, role_patch, unfence_patch
from slackwater.tide.model.plan import RolesGoal, Step
from slackwater.tide.model.roles import Role
from slackwater.tide.state.pools import belongs_elsewhere
from slackwater.writers.node_patches import admission_denial, patch_nodes
from slackwater.writers.progress import NodeEvent, move_event


class Fences:
    def __init__(self, client: Client, goal: RolesGoal, steps: Sequence[Step], clock: Clock) -> None:
        self._client, self._goal, self._clock = client, goal, clock
        self.up = {step.node: step for step in steps}
        """The nodes that are fenced, or may be."""
        self.ahead = {step.node: goal.roles[step.node] for step in goal.pending if step.next_loan}
        """The nodes that a later run is to drain, and their roles. A fence keeps evicted pods off them."""
        self.roles: dict[str, Role | None] = {}
        """The final role of each node whose drain has ended."""

    def put_up(self) -> list[str]:
        """Fence the nodes. Return those that were skipped because they are gone or another run has moved them."""
        goal, now = self._goal, self._clock.now()
        expected = {**self.ahead, **{name: step.role for name, step in self.up.items()}}

        def edit(node: Node) -> NodePatch | None:
            if current_role(node, goal.pool) != expected[node.name] or self._is_taken(node):
                return None
            fence = Fence(stack=goal.stack, pool=goal.pool.name, to_role=goal.roles[node.name], since=now)
            taints = () if FENCE_TAINT in node.spec.taints else (FENCE_TAINT,)
            stray = tuple(taint for taint in node.spec.taints if taint.key == FENCE and taint != FENCE_TAINT)
            return NodePatch(labels={}, annotations={FENCE: fence.encode()}, remove_taints=stray, add_taints=taints)

        edited = patch_nodes(self._client, list(expected), edit)
        self.ahead = {name: role for name, role in self.ahead.items() if name in edited.written}
        roles = {name: current_role(node, goal.pool) for name, node in edited.declined.items()}
        roles |= dict.fromkeys(edited.gone)
        skipped = {name: role for name, role in roles.items() if name in self.up}
        self._finish(skipped)
        return list(skipped)

    def objections(self, nodes: Sequence[Node]) -> dict[str, str]:
        """Dry-run each node's switch, and return the reasons of those that admission denies."""
        now = self._clock.now()

        def objection(node: Node) -> str | None:
            return admission_denial(self._client, node, patch_for(node, self.up[node.name], self._goal, now=now))

        found = zip(nodes, concurrently(objection, nodes), strict=True)
        return {node.name: f"its labels and taints cannot be changed: {cause}" for node, cause in found if cause}

    def switch(self, nodes: Collection[str]) -> list[NodeEvent]:
        """Switch the nodes that still have their fence, since removing it stops a loan. Return their Events."""
        now = self._clock.now()

        def edit(node: Node) -> NodePatch | None:
            return patch_for(node, self.up[node.name], self._goal, now=now) if FENCE_TAINT in node.spec.taints else None

        switched = patch_nodes(self._client, nodes, edit).written
        events = [move_event(node, self.up[name], self._goal) for name, node in switched.items()]
        self._finish({name: self._goal.roles[name] for name in switched})
        return events

    def take_all_down(self, *, disturbed: Collection[str]) -> None:
        try:
            self.take_down(self.up, disturbed=disturbed)
        finally:
            patch_nodes(self._client, list(self.ahead), unfence_patch)

    def take_down(self, nodes: Collection[str], *, disturbed: Collection[str]) -> None:
        """Give up the nodes. One that lost pods starts a cooldown, so that the next run does not evict again."""
        pool, now = self._goal.pool, self._clock.now()

        def edit(node: Node) -> NodePatch:
            if (current_role(node, pool) or Role.ONLINE) is not Role.ONLINE or self._is_taken(node):
                return unfence_patch(node)
            tainted = pool.keys.evict_offline_taint in node.spec.taints
            online = role_patch(node, Role.ONLINE, tainted=tainted, stack=self._goal.stack, pool=pool, now=now)
            return _with_cooldown(node, online, now) if node.name in disturbed else online

        joined: Role | None
        try:
            edited, joined = patch_nodes(self._client, list(nodes), edit), Role.ONLINE
        except ClusterError as error:
            if not error.is_denied_by_admission:
                raise
            # A node that was to join the pool may not be given its labels, but must lose its fence.
            edited, joined = patch_nodes(self._client, list(nodes), unfence_patch), None
        roles = {name: current_role(node, pool) or joined for name, node in edited.written.items()}
        self._finish(roles | dict.fromkeys(edited.gone))

    def _is_taken(self, node: Node) -> bool:
        return belongs_elsewhere(node, self._goal.pool, stack=self._goal.stack)

    def _finish(self, roles: Mapping[str, Role | None]) -> None:
        self.roles |= roles
        self.up = {name: step for name, step in self.up.items() if name not in roles}


def _with_cooldown(node: Node, edit: NodePatch, now: datetime) -> NodePatch:
    mark = NodeRoleMark.read(edit.applied_to(node))
    cooling = {MARK: replace(mark, online_since=now).encode()} if mark else {}
    return dataclasses.replace(edit, annotations=edit.annotations | cooling)
