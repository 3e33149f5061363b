"""The watcher's Prometheus metrics. docs/operations.md explains each.

Every gauge is made from the `Status` at each scrape, so no series outlives its pool or cluster. Counters count events.
"""

from collections import Counter as Tally
from collections.abc import Callable, Iterator, Mapping

from prometheus_client import REGISTRY, Counter
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from slackwater.watch.status import ClusterStatus, Status

# Each message is a series of its own.
_MOST_MESSAGES = 10
_LONGEST_MESSAGE = 400

RUNS = Counter("slackwater_runs", "Full runs and written reclaim-only plans, by result.", ["kind", "result"])
DIRECT = Counter("slackwater_direct_reclaims", "Reclaims and withdrawals that were made without Pulumi.", ["cluster"])
MID_EVICTIONS = Counter("slackwater_mid_evictions", "Mid pods that this copy has evicted.", ["cluster", "reason"])


class StatusCollector(Collector):
    def __init__(self) -> None:
        self.status: Callable[[], Status] = Status

    def collect(self) -> Iterator[GaugeMetricFamily]:
        status = self.status()
        yield from _stack_gauges(status)
        yield from _cluster_gauges(status.clusters, status.runs.reachable if status.is_leader else {})
        yield from _pool_gauges(status.clusters, is_leader=status.is_leader)
        yield from _mid_gauges(status.clusters)


def forget_cluster(name: str) -> None:
    for counter in (DIRECT, MID_EVICTIONS):
        counter.remove_by_labels({"cluster": name})


def _stack_gauges(status: Status) -> Iterator[GaugeMetricFamily]:
    runs = status.runs
    yield GaugeMetricFamily("slackwater_leader", "1 while this copy holds the Lease.", status.is_leader)
    yield GaugeMetricFamily(
        "slackwater_last_success_timestamp_seconds",
        "When the whole stack was last reconciled.",
        runs.last_success.timestamp() if runs.last_success else 0,
    )
    yield GaugeMetricFamily(
        "slackwater_declaration_rejected",
        "1 while the newest declaration is broken, forbidden or too old.",
        bool(runs.rejection),
    )
    yield GaugeMetricFamily("slackwater_stack_locked", "1 if the last update found the stack locked.", runs.is_locked)
    held = len(runs.held) if status.is_leader else 0
    yield GaugeMetricFamily("slackwater_held_deletions", "Objects whose deletion waits for a reviewed apply.", held)
    expiries = _gauge("credential_expiry_timestamp_seconds", "When a credential that does not renew ends.", "context")
    for context, expiry in status.credential_expiries.items():
        expiries.add_metric([context], expiry.timestamp())
    yield expiries


def _cluster_gauges(clusters: Mapping[str, ClusterStatus], members: Mapping[str, bool]) -> list[GaugeMetricFamily]:
    due = _gauge("reclaim_due_seconds", "How long a reclaim or a Mid withdrawal has been due.", "cluster")
    reachable = _gauge("cluster_reachable", "1 if the cluster could be read.", "cluster")
    paused = _gauge("paused", "1 while lending is paused.", "cluster")
    fences = _gauge("fence_overdue_seconds", "How long a fence has outlived its deadline.", "cluster", "pool")
    for name, cluster in clusters.items():
        for pool, seconds in cluster.fences_overdue.items():
            fences.add_metric([name, pool], seconds)
        due.add_metric([name], cluster.seconds_due)
        if cluster.is_reachable is not None:
            reachable.add_metric([name], cluster.is_reachable)
            paused.add_metric([name], cluster.is_paused)
    for name in sorted(members.keys() - clusters.keys()):
        reachable.add_metric([name], members[name])
    return [due, reachable, paused, fences]


def _pool_gauges(clusters: Mapping[str, ClusterStatus], *, is_leader: bool) -> list[GaugeMetricFamily]:
    nodes = _gauge("nodes", "Nodes by role, as last read.", "cluster", "pool", "role")
    waiting = _gauge(
        "waiting_pods",
        "Online pods that have waited for five minutes while nodes are kept for offline work.",
        "cluster",
        "pool",
        "message",
    )
    failing = _gauge("failed_loans", "Loans that have failed in a row for a workload.", "cluster", "pool", "workload")
    for cluster_name, cluster in clusters.items() if is_leader else ():
        for pool_name, pool in cluster.pools.items():
            for role, count in pool.nodes.items():
                nodes.add_metric([cluster_name, pool_name, role.value], count)
            for workload, count in pool.failing.items():
                failing.add_metric([cluster_name, pool_name, workload], count)
            by_message = Tally[str]()
            for wait in pool.waiting[:_MOST_MESSAGES]:
                by_message[wait.message[:_LONGEST_MESSAGE]] += len(wait.pods)
            for message, count in by_message.items():
                waiting.add_metric([cluster_name, pool_name, message], count)
    return [nodes, waiting, failing]


def _mid_gauges(clusters: Mapping[str, ClusterStatus]) -> list[GaugeMetricFamily]:
    short = _gauge("mid_short_nodes", "Nodes whose Mid pods must give way.", "cluster", "reason")
    unmeasured = _gauge("mid_unmeasured_nodes", "Ready nodes for which Prometheus gives no Mid offer.", "cluster")
    for name, cluster in clusters.items():
        if cluster.mid:
            unmeasured.add_metric([name], cluster.mid.unmeasured_nodes)
            for lack, count in cluster.mid.short_nodes.items():
                short.add_metric([name, lack.value], count)
    return [short, unmeasured]


def _gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(f"slackwater_{name}", meaning, labels=labels)


GAUGES = StatusCollector()
REGISTRY.register(GAUGES)
