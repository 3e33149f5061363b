"""A simulated cluster: it scales workloads, schedules their pods, and carries out the planner's plans."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from heapq import nlargest
from itertools import chain, count, repeat
from random import Random

import numpy as np
from msgspec.structs import replace

from slackwater.declaration.pools import Pool
from slackwater.kube.controllers import CONTROLLER_KINDS
from slackwater.kube.history import History
from slackwater.kube.kinds import LEASES
from slackwater.kube.nodes import NODES, Node
from slackwater.kube.objects import Condition
from slackwater.kube.pod_groups import PodGroup, group_pods
from slackwater.kube.pods import DO_NOT_DISRUPT, PODS, Pod, PodStatus
from slackwater.kube.selectors import has_labels
from slackwater.kube.state import ClusterState
from slackwater.kube.surges import is_surged
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.kube.workloads import REPLICA_SETS, STATEFUL_SETS, WorkloadName, workload_of
from slackwater.scheduling.allocation import Allocation
from slackwater.scheduling.arrays import Numbers, mask_of
from slackwater.scheduling.node_filters import NodeTable
from slackwater.scheduling.placement import NOWHERE, place
from slackwater.scheduling.pod_index import UNBOUND, PodIndex
from slackwater.scheduling.shapes import Shape
from slackwater.text import grouped
from slackwater.tide.forecast.demand import pod_templates
from slackwater.tide.model.marks import MARK, NodeRoleMark, is_fenced
from slackwater.tide.model.node_patch import patch_for, unfence_patch
from slackwater.tide.model.plan import Action, PoolPlan, is_reclaim
from slackwater.tide.model.pods import belongs_to_node, wants_room
from slackwater.tide.model.roles import POOL_LABEL
from slackwater.tide.state.context import PlanningContext

_RUNNING = PodStatus(phase="Running", conditions=(Condition(type="Ready", status="True"),))


@dataclass(eq=False)
class _Workload:
    template: Pod
    shape: Shape
    counts: Numbers
    """Of its bound pods, by node."""
    replicas: defaultdict[int, list["_Replica"]] = field(default_factory=lambda: defaultdict(list))
    """By node, or `UNBOUND`, the oldest first."""
    members: dict["_Replica", None] = field(default_factory=dict)
    """In the order in which they were made."""


@dataclass(eq=False, slots=True)
class _Replica:
    pod: Pod
    shape: Shape
    workload: _Workload
    is_online: bool
    is_plain_copy: bool = False
    """It is a copy of the template, and has no protection that ends with its age."""
    node: int = UNBOUND
    came_at: int = 0
    """When it came to its node or began to wait, in Unix seconds. The snapshot's pods are older than any other."""
    uid: float = 0
    changed_at: datetime | None = None
    """Set while `pod` does not show its node yet. Most pods never reach the planner, so that is put off."""


def without_past(state: ClusterState) -> ClusterState:
    """Remove what belongs to the snapshot's own moment: cooldowns, a pause, other owners and pods on their way out."""

    def cooled(node: Node) -> Node:
        if is_fenced(node):
            node = unfence_patch(node).applied_to(node)
        if not (mark := NodeRoleMark.read(node)):
            return node
        mark = replace(
            mark, moved_at=None, online_since=None, reclaim=None, made_room_at=None, fingerprint="", failures={}
        )
        annotations = node.metadata.annotations | {MARK: mark.encode()}
        return replace(node, metadata=replace(node.metadata, annotations=annotations))

    pods = (pod for pod in state.pods if not (pod.metadata.deletion_timestamp or is_surged(pod)))
    return state.replacing({NODES: map(cooled, state.nodes), PODS: pods, LEASES: (), TIDE_POOLS: ()})


class SimulatedCluster:
    def __init__(self, context: PlanningContext, history: History) -> None:
        state, self._history, self._context = context.state, history, context
        self._nodes, templates = list(state.nodes), pod_templates(state, history)
        self.pod_index = pod_index = PodIndex(state, templates=list(templates.values()))
        self._allocation = Allocation.of(pod_index, NodeTable(state.nodes))
        self.online_work = np.zeros_like(pod_index.allocatable)
        """The requests of the online pods that can move, by resource and node."""
        self._workloads: list[_Workload] = []
        self.scaled = {
            name: self._new_workload(pod, shape)
            for (name, pod), shape in zip(templates.items(), pod_index.template_shapes, strict=True)
        }
        self._controllers = {row.kind: dict(state.by_key(row.kind)) for row in CONTROLLER_KINDS.values()}
        self._replicas: dict[str, _Replica] = {}
        self._queued: dict[_Workload, None] = {}
        self._usable_at: dict[int, datetime] = {}
        self._serials, self._chance = count(), Random(0)
        for group in pod_index.groups:
            pod, name = group.pods[0], workload_of(group.pods[0])
            is_scaled = name.key in self.scaled and name.kind == workload_of(self.scaled[name.key].template).kind
            workload = self.scaled[name.key] if is_scaled else self._new_workload(pod, group.shape)
            for pod, node in zip(group.pods, group.nodes, strict=True):
                self._put(self._add(pod, group.shape, workload), node, None)

    def state(self) -> ClusterState:
        """Grouping every pod anew would take a fifth of each plan, so the plain copies of a template skip that."""
        others, groups = list[Pod](), list[PodGroup]()
        for workload in self._workloads:
            copies = PodGroup([], [])
            for replica in workload.members:
                if replica.changed_at:
                    replica.pod, replica.changed_at = self._as_seen(replica, replica.changed_at), None
                if replica.is_plain_copy and replica.node != UNBOUND:
                    copies.pods.append(replica.pod)
                    copies.nodes.append(replica.pod.spec.node_name)
                else:
                    others.append(replica.pod)
            groups += [copies] if copies.pods else []
        groups += group_pods(others)
        pods = chain.from_iterable(group.pods for group in groups)
        controllers = {kind: by_key.values() for kind, by_key in self._controllers.items()}
        objects = {**self._context.state.objects, **controllers, NODES: self._nodes, PODS: pods}
        state = ClusterState(objects, history=self._history)
        state.pod_groups = groups
        return state

    def waiting(self) -> Counter[Shape]:
        """Count the online pods that have no node."""
        return Counter(each.shape for each in self._waiting())

    def waiting_since(self, shapes: Collection[Shape]) -> int:
        """When the first pod of these shapes began to wait, in Unix seconds."""
        return min(each.came_at for each in self._waiting() if each.shape in shapes)

    def count_lent(self, pool: Pool) -> int:
        lent = {POOL_LABEL: pool.name, pool.keys.offline_label.key: pool.keys.offline_label.value}
        return sum(has_labels(node.metadata.labels, lent) for node in self._nodes)

    def scale(self, name: str, replicas: int, now: datetime) -> None:
        workload = self.scaled[name]
        self._set_desired(workload_of(workload.template), replicas)
        while len(workload.members) < replicas:
            template = workload.template
            metadata = replace(template.metadata, name=f"{name.partition('/')[2]}-{next(self._serials):08x}", uid="")
            replica = self._add(replace(template, metadata=metadata), workload.shape, workload)
            replica.is_plain_copy = DO_NOT_DISRUPT not in metadata.annotations
            self._put(replica, UNBOUND, now)
        surplus = len(workload.members) - replicas
        ended = _first_to_go(workload, surplus, self._context.state, now) if surplus else []
        self._shift([(each.shape, each.node) for each in ended], -1)
        for replica in ended:
            self._remove(replica)

    def schedule(self, now: datetime) -> None:
        if any(usable_at <= now for usable_at in self._usable_at.values()):
            self._usable_at = {node: usable_at for node, usable_at in self._usable_at.items() if usable_at > now}
            self._allocation = self._allocation.copy(fenced=mask_of(list(self._usable_at), len(self._nodes)))
        for workload in self._queued:
            for shape, replicas in grouped((each.shape, each) for each in workload.replicas[UNBOUND]).items():
                targets = place(self._allocation, shape, [UNBOUND] * len(replicas), repeat(workload.counts.copy()))
                for replica, node in zip(replicas, targets, strict=True):
                    if node != NOWHERE:
                        self._take(replica)
                        self._put(replica, node, now)
        self._queued = {workload: None for workload in self._queued if workload.replicas[UNBOUND]}

    def apply(self, plans: Mapping[str, PoolPlan], now: datetime, *, delay: float) -> dict[str, Counter[bool]]:
        """Return each pool's evictions, by whether the pod is online. A reclaimed node takes pods after `delay`."""
        index, moves = self.pod_index.node_index, [move for plan in plans.values() for move in plan.moves]
        for move in filter(is_reclaim, moves) if delay else ():
            self._usable_at[index[move.node]] = now + timedelta(seconds=delay)
        # A real drain would find that room still taken, and give up.
        may_drain = not any(index[to] in self._usable_at for move in moves for to in move.evicts.values() if to)
        evictions: dict[str, Counter[bool]] = {}
        for name, plan in plans.items():
            steps = [
                step for step in plan.goal.pending if may_drain or not (step.action is Action.DRAIN or step.makes_room)
            ]
            for step in steps:
                node = self._nodes[index[step.node]]
                patch = patch_for(node, replace(step, frees_in=int(delay), keeps_room=False), plan.goal, now=now)
                self._nodes[index[step.node]] = patch.applied_to(node)
            written = {step.node for step in steps}
            places = {pod: to for move in plan.moves if move.node in written for pod, to in move.evicts.items()}
            evictions[name] = Counter(to is not None for to in places.values())
            self._evict(places, now)
        if any(plan.goal.pending for plan in plans.values()):
            fenced = mask_of(list(self._usable_at), len(self._nodes))
            self._allocation = self._allocation.copy(nodes=NodeTable(self._nodes), fenced=fenced)
        return evictions

    def _set_desired(self, name: WorkloadName, replicas: int) -> None:
        """The planner moves no pod of a workload that lacks replicas, so its controller must follow the history."""
        controllers = self._controllers[CONTROLLER_KINDS[name.kind].kind]
        if controller := controllers.get(name.key):
            controllers[name.key] = replace(controller, spec=replace(controller.spec, replicas=replicas))

    def _waiting(self) -> Iterator[_Replica]:
        return (each for workload in self._queued for each in workload.replicas[UNBOUND] if each.is_online)

    def _evict(self, places: Mapping[str, str | None], now: datetime) -> None:
        """An online pod goes where the plan found room for it. An offline pod's replacement waits for a node."""
        replicas = [self._replicas[key] for key in places]
        self._shift([(each.shape, each.node) for each in replicas], -1)
        for replica, target in zip(replicas, places.values(), strict=True):
            if replica.pod.metadata.controller:
                self._take(replica)
                self._put(replica, self.pod_index.node_index[target] if target else UNBOUND, now)
            else:
                self._remove(replica)
        self._shift([(each.shape, each.node) for each in replicas], +1)

    def _new_workload(self, template: Pod, shape: Shape) -> _Workload:
        self._workloads.append(_Workload(template, shape, np.zeros(len(self._nodes))))
        return self._workloads[-1]

    def _add(self, pod: Pod, shape: Shape, workload: _Workload) -> _Replica:
        is_online = self._context.is_online_pod(pod) and (bool(pod.spec.node_name) or wants_room(pod))
        self._replicas[pod.key] = replica = _Replica(pod, shape, workload, is_online)
        workload.members[replica] = None
        return replica

    def _remove(self, replica: _Replica) -> None:
        self._take(replica)
        del self._replicas[replica.pod.key]
        del replica.workload.members[replica]

    def _put(self, replica: _Replica, node: int, now: datetime | None) -> None:
        replica.node, replica.changed_at = node, now
        replica.came_at, replica.uid = int(now.timestamp()) if now else 0, self._chance.random()
        replica.workload.replicas[node].append(replica)
        if node != UNBOUND:
            self._count(replica, +1)
        elif not (belongs_to_node(replica.pod) or replica.pod.spec.scheduling_gates):
            self._queued[replica.workload] = None

    def _take(self, replica: _Replica) -> None:
        replica.workload.replicas[replica.node].remove(replica)
        if replica.node != UNBOUND:
            self._count(replica, -1)
        replica.node = UNBOUND

    def _count(self, replica: _Replica, change: int) -> None:
        replica.workload.counts[replica.node] += change
        if replica.is_online:
            self.online_work[:, replica.node] += change * self.pod_index.requests[:, replica.shape.index]

    def _shift(self, pods: Iterable[tuple[Shape, int]], change: int) -> None:
        batches: Sequence[tuple[Shape, Sequence[int]]] = list(
            grouped(each for each in pods if each[1] != UNBOUND).items()
        )
        if batches:
            self._allocation.shift(batches, change)

    def _as_seen(self, replica: _Replica, since: datetime) -> Pod:
        pod, is_bound = replica.pod, replica.node != UNBOUND
        spec = replace(pod.spec, node_name=self.pod_index.node_names[replica.node] if is_bound else "")
        if is_bound:
            return replace(pod, spec=spec, status=replace(_RUNNING, start_time=since))
        refusal = Condition(type="PodScheduled", status="False", reason="Unschedulable", last_transition_time=since)
        return replace(pod, spec=spec, status=PodStatus(phase="Pending", conditions=(refusal,)))


def _first_to_go(workload: _Workload, wanted: int, state: ClusterState, now: datetime) -> list[_Replica]:
    """Choose as the workload's controller does. That decides how many pods the next loans must evict."""
    name, seconds = workload_of(workload.template), int(now.timestamp())

    def age(replica: _Replica) -> float:
        # A ReplicaSet compares ages by their power of two in nanoseconds, and then compares UIDs.
        return ((seconds - replica.came_at) * 10**9).bit_length() + replica.uid

    if name.kind == STATEFUL_SETS.name:
        # The highest ordinals go first.
        return nlargest(wanted, workload.members, key=lambda each: (len(each.pod.name), each.pod.name))
    # Only a ReplicaSet that has an owner starts with the nodes that have the most of its pods.
    own = state.by_key(REPLICA_SETS).get(name.key) if name.kind == REPLICA_SETS.name else None
    ranks = np.sign(workload.counts) if own and not own.metadata.controller else workload.counts
    chosen = workload.replicas[UNBOUND][::-1][:wanted]
    for rank in np.unique(ranks)[::-1]:
        if len(chosen) == wanted:
            break
        nodes = np.flatnonzero(ranks == rank).tolist()
        replicas = chain.from_iterable(map(workload.replicas.__getitem__, nodes))
        chosen += sorted(replicas, key=age)[: wanted - len(chosen)]
    return chosen
