"""The node writes of a drain: add the fence taint, and then either switch the role or remove the fence."""

from collections.abc import Collection, Mapping, Sequence
from datetime import timedelta

from msgspec.structs import replace

from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.api.clock import Clock
from slackwater.kube.api.read import concurrently
from slackwater.kube.nodes import Node
from slackwater.tide.model.marks import FENCE, FENCE_TAINT, TIME_FOR_THE_NEXT_RUN, Fence, Moved, current_role
from slackwater.tide.model.node_patch import NodePatch, given_up, patch_for, role_patch, unfence_patch
from slackwater.tide.model.plan import RolesGoal, Step
from slackwater.tide.model.roles import Role
from slackwater.tide.state.pools import belongs_elsewhere
from slackwater.writers.node_patches import admission_denial, patch_nodes
from slackwater.writers.progress import NodeEvent, move_event


class Fences:
    def __init__(self, client: Client, goal: RolesGoal, steps: Sequence[Step], clock: Clock) -> None:
        self._client = client
        self._goal = goal
        self._clock = clock
        self.up = {step.node: step for step in steps}
        """The nodes that are fenced, or may be."""
        self.ahead = {step.node: goal.roles[step.node] for step in goal.pending if step.next_loan}
        """The nodes that a later run is to drain, and their roles. A fence keeps evicted pods off them."""
        self.roles: dict[str, Role | None] = {}
        """The role of each node that this run is done with."""
        self.moved: dict[str, dict[str, Moved]] = {}
        """By node, what its fence records, from this run and earlier ones."""
        self._unseen: set[str] = set()

    @property
    def has_moved_a_pod(self) -> bool:
        return any(self.moved.values())

    @property
    def workloads(self) -> list[str]:
        """Those that the nodes still fenced have lost a pod of."""
        return sorted({workload for node in self.up for workload in self.moved.get(node, ())})

    def put_up(self) -> list[str]:
        """Fence the nodes. Return those that were skipped because they are gone or another run has moved them."""
        goal, now = self._goal, self._clock.now()
        # A run lasts about two drain timeouts at most.
        until = now + timedelta(seconds=2 * goal.pool.rails.at(now).drain_timeout) + TIME_FOR_THE_NEXT_RUN
        expected = {**self.ahead, **{name: step.role for name, step in self.up.items()}}

        def edit(node: Node) -> NodePatch | None:
            if current_role(node, goal.pool) != expected[node.name] or self._is_taken(node):
                return None
            earlier = Fence.read(node)
            self.moved[node.name] = earlier.moved if earlier else {}
            fence = Fence(
                stack=goal.stack,
                pool=goal.pool.name,
                to_role=goal.roles[node.name],
                since=earlier.since if earlier and earlier.moved else now,
                until=until,
                is_spare=node.name in self.up and goal.roles[node.name].serves_online,
                moved=self.moved[node.name],
            )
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

    def record(self, records: Mapping[str, Mapping[str, Moved]]) -> None:
        """Add to each node's fence the workloads whose pods are about to be moved from it."""
        for name, new in records.items():
            known = self.moved.get(name, {})
            self.moved[name] = known | {
                workload: record.merged(known.get(workload)) for workload, record in new.items()
            }
        self._write_records(records)

    def restore(self, earlier: Mapping[str, dict[str, Moved]]) -> None:
        """Take back the records of moves that were not made after all."""
        changed = {name: records for name, records in earlier.items() if records != self.moved.get(name)}
        self.moved |= changed
        self._write_records(changed)

    def _write_records(self, nodes: Collection[str]) -> None:
        def edit(node: Node) -> NodePatch | None:
            if not (fence := Fence.read(node)):
                return None
            encoded = replace(fence, moved=self.moved[node.name]).encode()
            return NodePatch(labels={}, annotations={FENCE: encoded}, remove_taints=(), add_taints=())

        self._unseen.update(patch_nodes(self._client, list(nodes), edit).written)

    def are_shown(self, nodes: Mapping[str, Node]) -> bool:
        """Whether these cached nodes show each record, and the end of each fence that was taken off."""

        def is_shown(node: Node) -> bool:
            fence = Fence.read(node)
            if node.name not in self.up:
                return fence is None
            return fence is None or fence.moved == self.moved[node.name]

        self._unseen = {name for name in self._unseen if name in nodes and not is_shown(nodes[name])}
        return not self._unseen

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

    def leave_up(self) -> None:
        """End this run's part. The nodes keep their fences and the roles that they had."""
        self._finish({name: step.role for name, step in self.up.items()})
        self.ahead = {}

    def take_all_down(self) -> None:
        try:
            self.take_down(self.up)
        finally:
            patch_nodes(self._client, list(self.ahead), unfence_patch)

    def take_down(self, nodes: Collection[str], *, blamed: Mapping[str, int] | None = None) -> None:
        """Give up the nodes, so that the next run does not move the same pods for nothing again.

        `blamed` has the earlier failures of the workloads that this counts against. By default, that is each one moved.
        """
        pool, now = self._goal.pool, self._clock.now()

        def edit(node: Node) -> NodePatch:
            if (current_role(node, pool) or Role.ONLINE) is not Role.ONLINE or self._is_taken(node):
                return unfence_patch(node)
            tainted = pool.keys.evict_offline_taint in node.spec.taints
            online = role_patch(node, Role.ONLINE, tainted=tainted, stack=self._goal.stack, pool=pool, now=now)
            moved = {workload: record.failures for workload, record in self.moved.get(node.name, {}).items()}
            if not (moved or blamed):
                return online
            return given_up(node, online, moved if blamed is None else blamed, now=now)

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
        self._unseen.update(roles)
        self.up = {name: step for name, step in self.up.items() if name not in roles}
