"""An index of a cluster's pods that is updated one event at a time, so that planning a reclaim never reads them all.

A reclaim needs few pods one by one: those that wait, and those that their affinity, spread and host ports count. Of
the rest it needs only sums by node. The index keeps those sums, and recomputes them for the nodes that have changed.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from typing import Any, NamedTuple

import msgspec

from slackwater.changes import digest
from slackwater.declaration.pools import PoolKeys, is_daemon, is_offline
from slackwater.kube.history import History
from slackwater.kube.nodes import Node
from slackwater.kube.objects import Kind, Metadata, Object
from slackwater.kube.pod_groups import group_pods
from slackwater.kube.pods import DO_NOT_DISRUPT, PODS, Pod
from slackwater.kube.selectors import LabelSelector, SelectorIndex
from slackwater.kube.state import ClusterState
from slackwater.kube.surges import is_surged
from slackwater.kube.workloads import DAEMON_SETS, workload_of
from slackwater.scheduling.arrays import Numbers
from slackwater.scheduling.pod_index import as_scheduled
from slackwater.scheduling.shapes import hard_spreads, host_ports
from slackwater.scheduling.volumes import ATTACHMENTS
from slackwater.text import grouped
from slackwater.tide.model.marks import NodeRoleMark, is_fenced
from slackwater.tide.model.ownership import runs_katalyst
from slackwater.tide.model.plan import Rise
from slackwater.tide.model.pods import is_confined, is_overdue, may_be_demand
from slackwater.tide.state.classify import classify
from slackwater.tide.state.context import SUMMED, PlanningContext, index_pods
from slackwater.tide.state.node_pods import NodePods
from slackwater.tide.state.pod_sizes import Size, size_examples
from slackwater.tide.state.pools import PoolNode, PoolState

# Grace periods and timed protections run out without an event.
_LIFE_OF_A_TIMED_SUMMARY = timedelta(seconds=1)
_NOT_A_SIZE = as_scheduled(Pod(metadata=Metadata(name=""))).keys()
"""Every pod counts in these rows, whatever it requests."""
_LIFE_OF_A_FORECAST = timedelta(seconds=30)


class _Forecast(NamedTuple):
    at: datetime
    settings: object
    rises: dict[str, Rise | None]


@dataclass(slots=True)
class _NodeSummary:
    setting: object
    """What the classification of its pods depended on, besides the pods."""
    expires: datetime | None = None
    requested: dict[str, Counter[str]] = field(default_factory=lambda: defaultdict(Counter))
    """For "all", and for each kind in `SUMMED`."""
    pods: NodePods = field(default_factory=NodePods)
    examples: dict[bytes, Pod] = field(default_factory=dict)
    """An online pod for each set of tolerations and resources. They decide which room counts as headroom."""
    sizes: dict[Size, Pod] = field(default_factory=dict)
    """Online pods whose sizes stand for those of all. Only room that they can use counts as headroom."""
    daemons: list[Pod] = field(default_factory=list)
    with_ports: list[Pod] = field(default_factory=list)
    with_volumes: list[tuple[str, Pod]] = field(default_factory=list)


class ClusterIndex:
    """Not safe to share between threads."""

    def __init__(self) -> None:
        self._on_node: dict[str, dict[str, Pod]] = {}
        self._in_namespace: dict[str, dict[str, Pod]] = {}
        self._by_anti_affinity: dict[bytes, dict[str, Pod]] = {}
        self._katalyst: dict[str, dict[str, Pod]] = {}
        self._surged: dict[str, dict[str, Pod]] = {}
        self._terminating: dict[str, dict[str, Pod]] = {}
        self._summaries: dict[str, _NodeSummary] = {}
        self._forecast: _Forecast | None = None

    def update(self, key: str, old: Pod | None, new: Pod | None) -> None:
        for table, shelf in self._shelves(old):
            del table[shelf][key]
            if not table[shelf]:
                del table[shelf]
        for table, shelf in self._shelves(new):
            table.setdefault(shelf, {})[key] = new
        for pod in filter(None, (old, new)):
            self._summaries.pop(pod.spec.node_name, None)

    def state(self, objects: Mapping[Kind[Any], Iterable[Object]]) -> ClusterState:
        """Add to the other kinds the pods that every reclaim plan reads: the unbound ones, and Katalyst's."""
        return ClusterState({**objects, PODS: (self._on_node.get("", {}) | self._katalyst.get("", {})).values()})

    def context(self, state: ClusterState, pools: Sequence[PoolState], *, now: datetime) -> PlanningContext:
        """Make a context that can plan reclaims, and no loan. Get `state` from the method of that name."""
        summaries = self._summarise(state.nodes, pools, now)
        # A queue of batch Jobs can be very long, and has little bearing on a reclaim.
        keys = {pool.keys for pool in pools}
        pods = [pod for pod in state.pods if is_daemon(pod) or not any(is_offline(pod, each) for each in keys)]
        waiting = [group.example for group in group_pods(pod for pod in pods if not pod.spec.node_name)]
        pods += _backlog_examples(state, keys)
        examples: dict[bytes, Pod] = {}
        for summary in summaries:
            examples |= summary.examples
        pods += examples.values()
        for pool in pools:
            sizes: dict[Size, Pod] = {}
            for pool_node in pool.pool_nodes:
                sizes |= summaries[pool_node.index].sizes
            pods += size_examples(sizes).values()
        if state.all(DAEMON_SETS):
            lent = (each.index for pool in pools for each in pool.pool_nodes if each.was_offline)
            pods += (pod for node in lent for pod in summaries[node].daemons)
        if waiting:
            pods += self._related(waiting, state, summaries)
            # A warning names those that hold a waiting pod's room.
            pods += (pod for pod in self._terminating.get("", {}).values() if is_overdue(pod, now))
        pods += self._with_surged()
        if isinstance(state.history, History) and not self._has_recent_forecast(state, pools, now):
            pods += self._workload_examples(state.history)
        state = state.replacing({PODS: {id(pod): pod for pod in pods}.values()})
        return PlanningContext(state, index_pods(state), pools, now=now, sums=partial(_sums, summaries))

    def restore_forecast(self, context: PlanningContext) -> bool:
        """Set each pool's `rise` as it was last worked out, and return whether that is recent enough."""
        if not (self._forecast and self._has_recent_forecast(context.state, context.pools, context.now)):
            return False
        for pool in context.pools:
            pool.rise = self._forecast.rises[pool.name]
        return True

    def keep_forecast(self, context: PlanningContext) -> None:
        """A forecast needs a pod of every workload, which is too slow to find for each waiting pod."""
        if isinstance(context.state.history, History):
            rises = {pool.name: pool.rise for pool in context.pools}
            self._forecast = _Forecast(context.now, _forecast_settings(context.pools), rises)

    def _has_recent_forecast(self, state: ClusterState, pools: Sequence[PoolState], now: datetime) -> bool:
        kept = self._forecast
        if not (kept and isinstance(state.history, History) and kept.settings == _forecast_settings(pools)):
            return False
        # A waiting pod puts the next one off, but cannot do so for ever.
        is_urgent = any(map(may_be_demand, state.pods_on("")))
        return now - kept.at < _LIFE_OF_A_FORECAST * (4 if is_urgent else 1)

    def _workload_examples(self, history: History) -> Iterator[Pod]:
        """Yield a pod of each workload in the history, from the controller that has the most."""
        for namespace in {key.partition("/")[0] for key in history.series}:
            pods = self._in_namespace.get(namespace, {}).values()
            # The pods of a controller share one copy of their owners.
            by_owners = grouped((id(pod.metadata.owner_references), pod) for pod in pods)
            examples = {workload_of(alike[0]): alike[0] for alike in sorted(by_owners.values(), key=len)}
            yield from (pod for workload, pod in examples.items() if workload.key in history.series)

    def _with_surged(self) -> Iterator[Pod]:
        """Yield the pods of each workload with a surged one. They show whether it is being rolled out."""
        for namespace, surged in self._surged.items():
            workloads = set(map(workload_of, surged.values()))
            yield from (pod for pod in self._in_namespace[namespace].values() if workload_of(pod) in workloads)

    def _shelves(self, pod: Pod | None) -> Iterator[tuple[dict[Any, Any], object]]:
        if pod is None or pod.finished:
            return
        yield self._on_node, pod.spec.node_name
        if pod.spec.node_name:
            yield self._in_namespace, pod.metadata.namespace
            if terms := pod.spec.repelling_terms:
                yield self._by_anti_affinity, msgspec.msgpack.encode((pod.metadata.namespace, terms))
            if is_surged(pod):
                yield self._surged, pod.metadata.namespace
            if pod.metadata.deletion_timestamp:
                yield self._terminating, ""
            if runs_katalyst(pod):
                yield self._katalyst, ""

    def _summarise(self, nodes: Sequence[Node], pools: Sequence[PoolState], now: datetime) -> list[_NodeSummary]:
        """Bring every node's summary up to date, and forget those of deleted nodes."""
        pool_nodes = {each.index: each for pool in pools for each in pool.pool_nodes}
        # Not the whole pool: a drain's copy lacks the manifest, and must share the reclaimer's summaries.
        settings = {pool: digest((pool.keys, pool.rails)) for pool in pools}
        summaries = {}
        for index, node in enumerate(nodes):
            pool_node, summary = pool_nodes.get(index), self._summaries.get(name := node.metadata.name)
            setting = pool_node and (settings[pool_node.pool], pool_node.was_offline, pool_node.has_offline_taint)
            if summary is None or summary.setting != setting or (summary.expires and summary.expires <= now):
                pods = self._on_node.get(name, {})
                summary = _summarise_node(setting, pool_node, [pods[key] for key in sorted(pods)], now)
            summaries[name] = summary
        self._summaries = summaries
        return list(summaries.values())

    def _related(self, waiting: Sequence[Pod], state: ClusterState, summaries: Sequence[_NodeSummary]) -> Iterator[Pod]:
        """Yield the bound pods that can decide where the waiting ones fit. A few too many do no harm."""
        yield from self._selected_by(waiting)
        if self._by_anti_affinity:
            shelves = [(next(iter(pods.values())), pods) for pods in self._by_anti_affinity.values()]
            repelling = SelectorIndex(
                (term.label_selector, index)
                for index, (pod, _) in enumerate(shelves)
                for term in pod.spec.repelling_terms
                if term.label_selector
            )
            for index in {index for pod in waiting for index in repelling.matching(pod.metadata.labels)}:
                yield from shelves[index][1].values()
        if claims := {name for pod in waiting for name in pod.spec.claim_names}:
            mounting = (pod for summary in summaries for kind, pod in summary.with_volumes if kind == "all")
            yield from (pod for pod in mounting if not claims.isdisjoint(pod.spec.claim_names))
        if ports := {port.port for pod in waiting for port in host_ports(pod.spec)}:
            users = (pod for summary in summaries for pod in summary.with_ports)
            yield from (pod for pod in users if any(port.port in ports for port in host_ports(pod.spec)))
        # A drain waits for the terminating pods of fenced nodes, and a nominated pod for its victims. A trial reclaim
        # has helped if a pod of the waiting one's workload runs on its node.
        nominated = {pod.status.nominated_node_name for pod in waiting}
        for node in state.nodes:
            pods, mark = self._on_node.get(node.metadata.name, {}).values(), NodeRoleMark.read(node)
            if mark and mark.trials and mark.role.serves_online:
                yield from pods
            elif node.metadata.name in nominated or is_fenced(node):
                yield from (pod for pod in pods if pod.metadata.deletion_timestamp)

    def _selected_by(self, waiting: Sequence[Pod]) -> Iterator[Pod]:
        selectors: dict[str, list[LabelSelector | None]] = defaultdict(list)
        for pod in waiting:
            selectors[pod.metadata.namespace] += (each.label_selector for each in hard_spreads(pod.spec))
            for term in (*pod.spec.attracting_terms, *pod.spec.repelling_terms):
                namespaces = self._in_namespace if term.namespace_selector else term.namespaces
                for namespace in namespaces or [pod.metadata.namespace]:
                    selectors[namespace].append(term.label_selector)
        for namespace in (namespace for namespace, wanted in selectors.items() if wanted):
            index = SelectorIndex((selector, True) for selector in selectors[namespace] if selector)
            # The pods of a workload share one copy of their labels.
            verdicts: dict[int, bool] = {}
            for pod in self._in_namespace.get(namespace, {}).values():
                if (identity := id(pod.metadata.labels)) not in verdicts:
                    verdicts[identity] = bool(index.matching(pod.metadata.labels))
                if verdicts[identity]:
                    yield pod


def _backlog_examples(state: ClusterState, every_keys: Collection[PoolKeys]) -> Iterable[Pod]:
    """Of the refused offline pods that could take a reclaimed node's room, find one for each choice of nodes."""
    examples = {}
    for pod in state.pods:
        if not is_confined(pod, every_keys) and pod.refusal and any(is_offline(pod, keys) for keys in every_keys):
            spec = pod.spec
            examples[msgspec.msgpack.encode((spec.node_selector, spec.required_nodes, spec.tolerations))] = pod
    return examples.values()


def _forecast_settings(pools: Sequence[PoolState]) -> object:
    return [(pool.name, pool.rails.forecast, len(pool.pool_nodes)) for pool in pools]


def planning_context(
    state: ClusterState, pools: Sequence[PoolState], index: ClusterIndex | None, *, now: datetime
) -> PlanningContext:
    return index.context(state, pools, now=now) if index else PlanningContext(state, index_pods(state), pools, now=now)


def _summarise_node(setting: object, pool_node: PoolNode | None, pods: Iterable[Pod], now: datetime) -> _NodeSummary:
    summary = _NodeSummary(setting)
    for pod in pods:
        kinds, requests = ["all"], as_scheduled(pod)
        if pool_node:
            was_offline, tainted = pool_node.was_offline, pool_node.has_offline_taint
            kinds += classify(pod, pool_node.pool, was_offline=was_offline, tainted=tainted, now=now)
        for kind in kinds:
            if kind == "all" or kind in SUMMED:
                summary.requested[kind].update(requests)
                if any(volume.persistent_volume_claim or volume.ephemeral for volume in pod.spec.volumes):
                    summary.with_volumes.append((kind, pod))
            if kind in ("offline", "stopping", "without_toleration"):
                getattr(summary.pods, kind).append(pod)
        if pool_node and "offline" in kinds:
            summary.pods.rank = max(summary.pods.rank, pool_node.rank_of(pod))
        if "reschedulable" in kinds:
            summary.examples[msgspec.msgpack.encode((pod.spec.tolerations, list(requests)))] = pod
            summary.sizes[tuple(item for item in requests.items() if item[0] not in _NOT_A_SIZE)] = pod
        if is_daemon(pod):
            summary.daemons.append(pod)
        if host_ports(pod.spec):
            summary.with_ports.append(pod)
        if pod.metadata.deletion_timestamp or pod.metadata.annotations.get(DO_NOT_DISRUPT, "true") != "true":
            summary.expires = now + _LIFE_OF_A_TIMED_SUMMARY
    summary.sizes = size_examples(summary.sizes)
    if pool_node:
        summary.pods.cost = summary.pods.reclaim_cost(pool_node.pool.rails, now)
    return summary


def _sums(summaries: Sequence[_NodeSummary], context: PlanningContext) -> dict[str, Numbers]:
    """Complete a context that was made from only some pods, and return the requests of all by kind."""
    for node, partial_pods in context.node_pods.items():
        whole = summaries[node].pods
        partial_pods.offline, partial_pods.stopping = whole.offline, whole.stopping
        partial_pods.without_toleration, partial_pods.cost = whole.without_toleration, whole.cost
        partial_pods.rank = whole.rank
    pod_index, none = context.pod_index, Counter[str]()
    sums = {
        kind: pod_index.rows_of([each.requested.get(kind, none) for each in summaries]) for kind in ("all", *SUMMED)
    }
    # Attachments depend on claims, which change without a pod event, so they are counted only when they matter.
    if any(name.startswith(ATTACHMENTS) for group in context.pending.online for name in group.shape.requests):
        for node, summary in enumerate(summaries):
            for kind, pod in summary.with_volumes:
                for name, count in pod_index.storage.attachments(pod_index.storage.needs(pod)).items():
                    sums[kind][pod_index.rows[name], node] += count
    return sums
