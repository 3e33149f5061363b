"""The index of owners: whose each pod is, how many replicas that workload wants and has, and what it allows."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta
from functools import cached_property
from typing import NamedTuple

from msgspec.structs import replace

from slackwater.kube.controllers import CONTROLLER_KINDS, Controller, Rollout
from slackwater.kube.pod_groups import PodGroup
from slackwater.kube.pods import GROUP_SIZE, PODS, Container, Pod, PodSpec, Resources
from slackwater.kube.quantity import milli
from slackwater.kube.state import ClusterState
from slackwater.kube.surges import DETACHED, is_surged
from slackwater.kube.workloads import (
    REPLICA_SETS,
    STATEFUL_SETS,
    TEMPLATE_HASH,
    Deployment,
    Replicated,
    TemplateContainer,
    TemplateSpec,
    WorkloadName,
    workload_of,
)
from slackwater.text import grouped

_SET_NAME = "leaderworkerset.sigs.k8s.io/name"
_GROUP_INDEX = "leaderworkerset.sigs.k8s.io/group-index"
_LEADER_WORKER_SET = "LeaderWorkerSet"
_JOB = "Job"
_ONE_AT_A_TIME = Rollout()
_RAY_NODE_TYPE = "ray.io/node-type"
_REVISION = "controller-revision-hash"


def replica_of(pod: Pod) -> str:
    """Name the pod's replica within its workload. Pods that restart together are one replica."""
    labels = pod.metadata.labels
    return labels.get(_GROUP_INDEX, pod.name) if _SET_NAME in labels else pod.name


def is_head(pod: Pod) -> bool:
    """Whether the whole workload restarts with this pod, as a Ray cluster does with its head."""
    return pod.metadata.labels.get(_RAY_NODE_TYPE) == "head"


class Workload:
    """The pods under one top owner. Its counts are of replicas, and leave out terminating pods."""

    def __init__(
        self, name: WorkloadName, controllers: Sequence[Controller], rollout: Rollout, *, succeeded: int = 0
    ) -> None:
        self.name = name
        self.controllers = controllers
        """The objects that say how many replicas it wants. There are none for a kind that is not read."""
        self.rollout = rollout
        self.groups: list[PodGroup] = []
        self.surged: list[Pod] = []
        self.terminating: list[Pod] = []
        self.restarts_in_groups = name.kind == _LEADER_WORKER_SET
        """Whether the eviction of some pod restarts others."""
        self._succeeded = succeeded
        """A Job's pod that has done its work is not missing, and may finish before anyone sees it ready."""
        self._declared = sum([controller.spec.replicas for controller in controllers]) if controllers else None
        self._revisions: set[str | None] = set()
        self._active = 0
        self._ready = 0

    def add(self, group: PodGroup) -> None:
        """Every plan asks for the counts of every workload, so they are summed as the groups come."""
        example = group.example
        if example.metadata.deletion_timestamp:
            self.terminating += group.pods
            return
        self.groups.append(group)
        self._active += len(group.pods)
        labels = example.metadata.labels
        self._revisions.add(labels.get(TEMPLATE_HASH) or labels.get(DETACHED))
        if example.ready:
            self._ready += len(group.pods)
        if is_surged(example):
            self.surged += group.pods
        if is_head(example):
            self.restarts_in_groups = True

    @property
    def pods(self) -> Iterator[Pod]:
        return (pod for group in self.groups for pod in group.pods)

    @property
    def replicas(self) -> int:
        """How many exist, ready or not. A surged pod does not count, since its replacement does."""
        if self.name.kind == _LEADER_WORKER_SET:
            return len(set(map(replica_of, self.pods)))
        return self._active - len(self.surged) + self._succeeded

    @property
    def desired(self) -> int:
        """Where no controller says, it is taken to want the replicas that it has."""
        return self.replicas if self._declared is None else self._declared

    def available(self, now: datetime) -> int:
        """Count the replicas that have been ready for `minReadySeconds`, the surged ones included."""
        if self.name.kind == _LEADER_WORKER_SET:
            replicas = grouped((replica_of(pod), pod) for pod in self.pods)
            return sum(self._is_whole(pods, now) for pods in replicas.values())
        if self.rollout.min_ready_seconds:
            return sum(self.is_available(pod, now) for pod in self.pods)
        return self._ready + self._succeeded

    def is_available(self, pod: Pod, now: datetime) -> bool:
        if not pod.ready:
            return False
        since = _changed_at(pod, "Ready") if self.rollout.min_ready_seconds else None
        return since is None or now - since >= timedelta(seconds=self.rollout.min_ready_seconds)

    def starting(self, now: datetime) -> list[Pod]:
        """Return the pods that are bound and not available."""
        groups = [group for group in self.groups if self.rollout.min_ready_seconds or not group.example.ready]
        return [pod for group in groups for pod in group.pods if pod.spec.node_name and not self.is_available(pod, now)]

    @cached_property
    def unready_since(self) -> datetime | None:
        """When the last of its unready pods was bound, started or stopped being ready."""
        pods = [pod for group in self.groups if not group.example.ready for pod in group.pods]
        times = [_changed_at(pod, condition) for pod in pods for condition in ("PodScheduled", "Ready")]
        times += [pod.status.start_time for pod in pods]
        return max(filter(None, times), default=None)

    @property
    def is_rolling_out(self) -> bool:
        """Whether it is between two revisions, so that a controller is already replacing its pods, or is paused."""
        match self.controllers:
            case [Deployment() as deployment]:
                return len(self._revisions) > 1 or deployment.status.updated_replicas < deployment.status.replicas
            case [Replicated() as stateful_set]:
                is_automatic = stateful_set.spec.update_strategy.type == "RollingUpdate"
                return is_automatic and bool(stateful_set.status.update_revision) and self._has_pods_to_update
        return False

    @property
    def is_settling(self) -> bool:
        """Whether its controller has yet to act on an edit, and may be about to delete pods of its own choice."""
        for controller in self.controllers:
            observed = controller.status.observed_generation
            if isinstance(observed, int) and observed < controller.metadata.generation:
                return True
        return self.replicas > self.desired

    @property
    def staged(self) -> list[Pod]:
        """The pods that would come back with a template that their StatefulSet has not rolled out."""
        match self.controllers:
            case [Replicated() as stateful_set] if stateful_set.status.update_revision:
                return [pod for pod in self.pods if _is_updated_next(pod, stateful_set)]
        return []

    def mates(self, pod: Pod) -> list[Pod]:
        """Return the other pods that restart if this one is evicted."""
        if not self.restarts_in_groups:
            return []
        if is_head(pod):
            return [other for other in self.pods if other.name != pod.name]
        if self.name.kind != _LEADER_WORKER_SET:
            return []
        return [other for other in self.pods if other.name != pod.name and replica_of(other) == replica_of(pod)]

    @cached_property
    def _has_pods_to_update(self) -> bool:
        (stateful_set,) = self.controllers
        return isinstance(stateful_set, Replicated) and any(_is_updated_next(pod, stateful_set) for pod in self.pods)

    def _is_whole(self, pods: Sequence[Pod], now: datetime) -> bool:
        size = pods[0].metadata.annotations.get(GROUP_SIZE, "")
        has_every_pod = not size.isdecimal() or len(pods) >= int(size)
        return has_every_pod and all(self.is_available(pod, now) for pod in pods)


class _Found(NamedTuple):
    workload: Workload
    controller: Controller | None


class Owners:
    def __init__(self, state: ClusterState) -> None:
        self._state = state
        self._controllers = {name: state.by_key(row.kind) for name, row in CONTROLLER_KINDS.items()}
        self._workloads: dict[WorkloadName, Workload] = {}
        self._by_references: dict[object, _Found] = {}
        self._by_example: dict[int, _Found] = {}
        """By the `id` of a group's first pod, which is the one that planners ask about. The state keeps it alive."""
        for group in state.pod_groups:
            found = self._find(group.pods[0])
            found.workload.add(group)
            self._by_example[id(group.pods[0])] = found

    def __iter__(self) -> Iterator[Workload]:
        return iter(list(self._workloads.values()))

    def of(self, pod: Pod) -> Workload:
        return (self._by_example.get(id(pod)) or self._find(pod)).workload

    def named(self, name: WorkloadName) -> Workload:
        """A workload with no pod is found too, since an eviction may have taken its last."""
        if name not in self._workloads:
            self._workloads[name] = self._new_workload(name)
        return self._workloads[name]

    def name_of(self, pod: Pod) -> WorkloadName:
        """Return the pod's top owner, such as the Argo Rollout above a ReplicaSet."""
        return self.of(pod).name

    def controller(self, pod: Pod) -> Controller | None:
        """Return the object whose template the pod's replacement is made from, if it was read."""
        return (self._by_example.get(id(pod)) or self._find(pod)).controller

    def replacement(self, pod: Pod) -> Pod:
        """Return the pod as its controller would make it again, or the pod itself if that is no different.

        A container counts with the larger of its own and its template's requests: an in-place resize is lost with the
        pod, but admission may well enlarge the new pod as it did the old.
        """
        controller = self.controller(pod)
        if controller is None:
            return pod
        template = controller.spec.template.spec
        is_newer = isinstance(controller, Replicated) and _is_updated_next(pod, controller)
        if not is_newer and (_has_the_same_size(pod.spec, template) or _is_outdated(pod, controller)):
            return pod
        spec = replace(
            pod.spec,
            containers=_at_least(pod.spec.containers, template.containers, adds=is_newer),
            init_containers=_at_least(pod.spec.init_containers, template.init_containers, adds=is_newer),
        )
        if template.resources:
            spec = replace(spec, resources=_larger(spec.resources or Resources(), template.resources))
        if is_newer:
            spec = _with_rules(spec, template.as_pod_spec())
        return pod if spec == pod.spec else replace(pod, spec=spec)

    def _find(self, pod: Pod) -> _Found:
        metadata = pod.metadata
        leader_worker_set = metadata.labels.get(_SET_NAME)
        references = (metadata.namespace, metadata.owner_references, leader_worker_set)
        if found := self._by_references.get(references):
            return found
        name = workload_of(pod)
        controller = self._controller(name)
        above = controller.metadata.controller if controller and name.kind == REPLICA_SETS.name else None
        if leader_worker_set:
            name = WorkloadName(_LEADER_WORKER_SET, name.namespace, leader_worker_set)
        elif above:
            name = WorkloadName(above.kind, name.namespace, above.name)
        found = _Found(self.named(name), controller)
        # A pod with no controller is a workload of its own.
        if name.kind != PODS.name:
            self._by_references[references] = found
        return found

    @cached_property
    def _owned_replica_sets(self) -> dict[WorkloadName, list[Replicated]]:
        return grouped(
            (WorkloadName(owner.kind, replica_set.metadata.namespace, owner.name), replica_set)
            for replica_set in self._state.all(REPLICA_SETS)
            if (owner := replica_set.metadata.controller)
        )

    def _new_workload(self, name: WorkloadName) -> Workload:
        # A LeaderWorkerSet keeps the leaders of its groups in a StatefulSet of its own name.
        counted_by = name._replace(kind=STATEFUL_SETS.name) if name.kind == _LEADER_WORKER_SET else name
        if controller := self._controller(counted_by):
            return Workload(name, [controller], CONTROLLER_KINDS[counted_by.kind].rollout(controller))
        if replica_sets := self._owned_replica_sets.get(name):
            rollout = CONTROLLER_KINDS[REPLICA_SETS.name].rollout(replica_sets[0])
            return Workload(name, replica_sets, rollout)
        return Workload(name, (), _ONE_AT_A_TIME, succeeded=self._succeeded[name] if name.kind == _JOB else 0)

    @cached_property
    def _succeeded(self) -> Counter[WorkloadName]:
        return Counter(workload_of(pod) for pod in self._state.all(PODS) if pod.status.phase == "Succeeded")

    def _controller(self, name: WorkloadName) -> Controller | None:
        by_key = self._controllers.get(name.kind)
        return by_key.get(name.key) if by_key else None


def _changed_at(pod: Pod, condition_type: str) -> datetime | None:
    conditions = (condition for condition in pod.status.conditions if condition.type == condition_type)
    return next((condition.last_transition_time for condition in conditions), None)


def _is_outdated(pod: Pod, controller: Controller) -> bool:
    """Whether a StatefulSet's template has changed since the pod was made."""
    newest = controller.status.update_revision if isinstance(controller, Replicated) else ""
    return bool(newest) and pod.metadata.labels.get(_REVISION, newest) != newest


def _is_updated_next(pod: Pod, stateful_set: Replicated) -> bool:
    """Whether the pod would come back with a newer template. Below the partition it keeps its own."""
    if not _is_outdated(pod, stateful_set):
        return False
    ordinal = pod.name.rpartition("-")[2]
    return not ordinal.isdecimal() or int(ordinal) >= stateful_set.spec.update_strategy.rolling_update.partition


def _has_the_same_size(spec: PodSpec, template: TemplateSpec) -> bool:
    """A quick test for the usual case."""
    actual = [container.resources for container in (*spec.containers, *spec.init_containers)]
    declared = [container.resources for container in (*template.containers, *template.init_containers)]
    return actual == declared and spec.resources == template.resources


def _at_least(
    containers: tuple[Container, ...], declared: Sequence[TemplateContainer], *, adds: bool
) -> tuple[Container, ...]:
    """Raise each container to its template's requests. With `adds`, the template may have further containers."""
    sizes = {container.name: container.resources for container in declared}
    raised = []
    for container in containers:
        size = sizes.pop(container.name, container.resources)
        is_same = size == container.resources
        raised.append(container if is_same else replace(container, resources=_larger(container.resources, size)))
    if adds:
        raised += [Container(name=name, resources=size) for name, size in sizes.items()]
    return tuple(raised)


def _larger(actual: Resources, declared: Resources) -> Resources:
    asked = actual.limits | actual.requests
    wanted = declared.limits | declared.requests
    more = {name: amount for name, amount in wanted.items() if milli(amount) > milli(asked.get(name, 0))}
    return replace(actual, requests=actual.requests | more) if more else actual


def _with_rules(spec: PodSpec, template: PodSpec) -> PodSpec:
    """Admission may have added to the old pod's selector, and will do so again."""
    return replace(
        spec,
        node_selector=spec.node_selector | template.node_selector,
        affinity=template.affinity,
        tolerations=template.tolerations,
        topology_spread_constraints=template.topology_spread_constraints,
    )
