"""The watcher's Prometheus metrics. docs/operations.md explains each."""

from collections import Counter as Tally
from collections.abc import Iterable, Mapping
from contextlib import suppress

from prometheus_client import Counter, Gauge

from slackwater.errors import SlackwaterError
from slackwater.kube.api.client import ClientFactory
from slackwater.kube.state import ClusterState
from slackwater.tide.model.leases import describe_pause
from slackwater.tide.model.marks import NodeRoleMark
from slackwater.tide.model.plan import PoolPlan
from slackwater.tide.model.roles import Role

# Each message is a series of its own.
_MOST_MESSAGES, _LONGEST_MESSAGE = 10, 400

LEADER = Gauge("slackwater_leader", "1 while this copy holds the Lease.")
RUNS = Counter("slackwater_runs", "Full runs and written reclaim-only plans, by result.", ["kind", "result"])
LAST_SUCCESS = Gauge("slackwater_last_success_timestamp_seconds", "When the whole stack was last reconciled.")
REJECTED = Gauge("slackwater_declaration_rejected", "1 while the newest declaration is broken, forbidden or too old.")
LOCKED = Gauge("slackwater_stack_locked", "1 if the last update found the stack locked.")
DUE = Gauge("slackwater_reclaim_due_seconds", "How long a reclaim or a Mid withdrawal has been due.", ["cluster"])
DIRECT = Counter("slackwater_direct_reclaims", "Reclaims and withdrawals that were made without Pulumi.", ["cluster"])
REACHABLE = Gauge("slackwater_cluster_reachable", "1 if the cluster could be read.", ["cluster"])
PAUSED = Gauge("slackwater_paused", "1 while lending is paused.", ["cluster"])
WAITING = Gauge(
    "slackwater_waiting_pods",
    "Online pods that have waited for five minutes while nodes are kept for offline work, by the scheduler's message.",
    ["cluster", "pool", "message"],
)
EXPIRY = Gauge(
    "slackwater_credential_expiry_timestamp_seconds", "When a credential that does not renew expires.", ["context"]
)
NODES = Gauge("slackwater_nodes", "Nodes by role, as last read.", ["cluster", "pool", "role"])
MID_EVICTIONS = Counter("slackwater_mid_evictions", "Mid pods that this copy has evicted.", ["cluster", "reason"])
MID_SHORT = Gauge("slackwater_mid_short_nodes", "Nodes whose Mid pods must give way.", ["cluster", "reason"])
MID_UNMEASURED = Gauge(
    "slackwater_mid_unmeasured_nodes", "Ready nodes for which Prometheus gives no Mid offer.", ["cluster"]
)


def record_cluster(name: str, state: ClusterState, pools: Mapping[str, PoolPlan]) -> None:
    PAUSED.labels(name).set(describe_pause(state) is not None)
    counts = Tally((mark.pool, mark.role) for node in state.nodes if (mark := NodeRoleMark.read(node)))
    WAITING.remove_by_labels({"cluster": name})
    for pool, planned in pools.items():
        for waiting in planned.waiting[:_MOST_MESSAGES]:
            WAITING.labels(name, pool, waiting.message[:_LONGEST_MESSAGE]).inc(len(waiting.pods))
        for role in Role:
            NODES.labels(name, pool, role).set(counts[pool, role])


def record_expiries(contexts: Iterable[str], clients: ClientFactory) -> None:
    expiries = {}
    for context in contexts:
        with suppress(SlackwaterError):  # the reads report a context that cannot be used
            expiries[context] = clients(context).credential_expiry
    EXPIRY.clear()
    for context, expiry in expiries.items():
        if expiry:
            EXPIRY.labels(context).set(expiry.timestamp())


def forget_cluster(name: str) -> None:
    for metric in (DUE, DIRECT, REACHABLE, PAUSED, WAITING, NODES, MID_EVICTIONS, MID_SHORT, MID_UNMEASURED):
        metric.remove_by_labels({"cluster": name})
