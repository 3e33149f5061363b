"""Paces the evictions of one cluster's Mid pods, which nothing else would end where there is no koordlet."""

import logging
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any

from slackwater.kube.api.client import CONNECTIONS, Client
from slackwater.kube.api.clock import Clock
from slackwater.kube.api.read import concurrently
from slackwater.kube.mid import asks_for_mid
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import Kind
from slackwater.kube.pods import PODS
from slackwater.kube.state import ClusterState
from slackwater.kube.usage import Usage
from slackwater.mid.plan import MidGoal, MidPlan, MidWrite
from slackwater.mid.shortage import Lack, Shortage
from slackwater.watch import metrics
from slackwater.watch.log import LogReporter, logging_errors
from slackwater.watch.status import MidStatus
from slackwater.writers.mid import apply_mid
from slackwater.writers.mid_pods import evict_mid_pods, record_eviction

SECONDS_BETWEEN_READS = 30.0
"""kube-prometheus scrapes cAdvisor this often."""
# An offer also dips for a moment while a production pod is replaced.
_SECONDS_TO_LAST = {Lack.MEMORY: 0, Lack.OFFER: 20}
# A kubelet serves figures that cAdvisor took up to 15 s before.
_TIME_TO_SHOW = timedelta(seconds=15)
_TIME_REMEMBERED = timedelta(hours=1)
# Reclaims use the same client, and are more urgent.
_NODES_AT_ONCE = CONNECTIONS // 4

log = logging.getLogger(__name__)


class MidGuard:
    def __init__(self, cluster: str, clock: Clock) -> None:
        self.status: MidStatus | None = None
        self._cluster = cluster
        self._clock = clock
        self._short_since: dict[str, float] = {}
        self._lost_a_pod_at: dict[str, datetime] = {}
        self._fault = ""

    def hear(self, kind: Kind[Any], _: str, old: Any, new: Any) -> None:
        """Note each Mid pod that starts to stop, or goes. That includes those that another replica evicts."""
        if kind is not PODS or not old or (new and new.metadata.deletion_timestamp == old.metadata.deletion_timestamp):
            return
        # A Job's pod that is cleaned up long after it ended frees nothing.
        if (old.metadata.deletion_timestamp or not old.finished) and asks_for_mid(old):
            self._lost_a_pod_at[old.spec.node_name] = self._clock.now()

    def check(
        self, plan: MidPlan, shortages: Mapping[str, Shortage], usage: Usage | None, *, patience: float
    ) -> tuple[tuple[MidWrite, ...], dict[str, Shortage]]:
        """Return the offers to cut now, and the nodes to evict from now, of those short for `patience` seconds."""
        self._report(plan, shortages, usage.fault if usage else "")
        now = self._clock.monotonic()
        self._short_since = {node: self._short_since.get(node, now) for node in shortages}
        waited = {node: now - since - patience for node, since in self._short_since.items()}
        cuts = tuple(plan.cuts[node] for node in shortages if waited[node] >= 0 and node in plan.cuts)
        lasting = {node: each for node, each in shortages.items() if waited[node] >= _SECONDS_TO_LAST[each.lack]}
        return cuts, {node: each for node, each in lasting.items() if each.candidates and self._is_news(node, each)}

    def relieve(self, client: Client, state: ClusterState, cuts: MidGoal, due: Mapping[str, Shortage]) -> None:
        """Cut the offers first, or the scheduler would put each victim's replacement back. Evict even if that fails."""
        for write in cuts.pending:
            log.info(f"{self._cluster}: lower Mid on {write.node}, whose Mid pods must give way")
        with logging_errors():
            apply_mid(client, cuts, progress=lambda _: None)
        concurrently(lambda node: self._evict(client, state, node, due[node]), due, at_once=_NODES_AT_ONCE)

    def rest(self) -> None:
        """Forget what was seen, since Mid no longer comes from Prometheus."""
        self._short_since.clear()
        self._lost_a_pod_at.clear()
        self.status = None

    def _evict(self, client: Client, state: ClusterState, node: str, shortage: Shortage) -> None:
        reporter, evicted = LogReporter(), []
        try:
            for pod in evict_mid_pods(client, shortage, state.by_key(PODS), reporter):
                log.info(f"{self._cluster}: evict the Mid pod {pod.key} from {node}: {shortage.reason}")
                metrics.MID_EVICTIONS.labels(self._cluster, shortage.lack).inc()
                evicted.append(pod)
        finally:
            # Also after a failure, since a request that got no answer may have been carried out.
            self._lost_a_pod_at[node] = self._clock.now()
            for pod in evicted:
                record_eviction(client, state.by_key(NODES)[node], pod, shortage, reporter)

    def _is_news(self, node: str, shortage: Shortage) -> bool:
        """Whether the node was measured after it last lost a Mid pod."""
        return node not in self._lost_a_pod_at or shortage.measured_at >= self._lost_a_pod_at[node] + _TIME_TO_SHOW

    def _report(self, plan: MidPlan, shortages: Mapping[str, Shortage], fault: str) -> None:
        short_nodes = {lack: sum(shortage.lack is lack for shortage in shortages.values()) for lack in Lack}
        self.status = MidStatus(short_nodes=short_nodes, unmeasured_nodes=len(plan.unmeasured))
        for lack in Lack:
            metrics.MID_EVICTIONS.labels(self._cluster, lack)  # `increase()` misses a counter's first value
        for node in shortages.keys() - self._short_since.keys():
            if not shortages[node].victims():
                log.warning(f"{self._cluster}: no Mid pod may be evicted from {node}: {shortages[node].reason}")
        if bool(fault) != bool(self._fault):
            log.log(
                logging.WARNING if fault else logging.INFO, f"{self._cluster}: {fault or 'Prometheus answers again'}"
            )
        self._fault, long_ago = fault, self._clock.now() - _TIME_REMEMBERED
        for node in [node for node, time in self._lost_a_pod_at.copy().items() if time < long_ago]:
            del self._lost_a_pod_at[node]
