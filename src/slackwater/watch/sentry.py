"""Keeps watch over one cluster, and reclaims there by itself when Pulumi has not."""

import threading
import time
from collections.abc import Callable

from slackwater.declaration.model import Cluster, Declaration
from slackwater.errors import SlackwaterError
from slackwater.kube.client import Client
from slackwater.kube.state import ClusterState
from slackwater.planning import ClusterPlan
from slackwater.retreat import retreat_lines, was_applied_to
from slackwater.tide.demand import has_demand
from slackwater.tide.drafts import draft_pool
from slackwater.watch import metrics
from slackwater.watch.demand import listen_for_demand
from slackwater.watch.log import LogReporter, log, surviving
from slackwater.watch.look import Look, take_look
from slackwater.watch.pod_mirror import PodMirror
from slackwater.writers.retreat import write_retreat

PATIENCE = 30.0
"""Seconds that Pulumi is given. A copy that does not lead waits twice as long, in case the leader is stuck."""
_SECONDS_BETWEEN_LOOKS = 2.0
# Pods are refused in bursts, and one reclaim should serve them all.
_SECONDS_FOR_A_BURST = 0.3


class Sentry:
    """It has threads of its own, so no other cluster, no git remote and no Pulumi run can hold it up."""

    def __init__(
        self,
        cluster: Cluster,
        *,
        declaration: Callable[[], Declaration],
        is_leader: Callable[[], bool],
        period: float,
        alarm: threading.Event,
        hurry: Callable[[], None],
        went_direct: threading.Event,
    ) -> None:
        self.due_since: float | None = None
        self.last_look: Look | None = None
        self._cluster, self._declaration, self._is_leader, self._period = cluster, declaration, is_leader, period
        self._alarm, self._hurry, self._went_direct = alarm, hurry, went_direct
        self._woken, self._stopped = threading.Event(), threading.Event()
        self._served_at, self._pods_wait, self._long_waits = 0.0, False, set[str]()
        self.reader = PodMirror(cluster.context, self._stopped).read
        metrics.DUE.labels(cluster.name).set_function(lambda: time.monotonic() - (self.due_since or time.monotonic()))
        metrics.DIRECT.labels(cluster.name)
        threading.Thread(target=self._keep_watch, daemon=True).start()
        threading.Thread(
            target=listen_for_demand, args=[cluster.context, self.wake, self._stopped], daemon=True
        ).start()

    def wake(self) -> None:
        self._woken.set()

    def served(self) -> None:
        """What was due has been done."""
        self._served_at, self.due_since, self.last_look = time.monotonic(), None, None

    def stop(self) -> None:
        self._stopped.set()
        self._woken.set()
        metrics.forget_cluster(self._cluster.name)

    def _keep_watch(self) -> None:
        rest = self._period
        while True:
            woken = self._woken.wait(rest)
            if self._stopped.wait(_SECONDS_FOR_A_BURST):
                return
            self._woken.clear()
            began = time.monotonic()
            if woken or self.due_since or self._is_leader():
                with surviving():
                    self._look()
            else:
                metrics.WAITING.remove_by_labels({"cluster": self._cluster.name})
            # Demand that had a place at the first look may have lost it since, so a second look follows.
            soon = max(_SECONDS_BETWEEN_LOOKS, time.monotonic() - began)
            rest = min(soon, self._period) if woken or self.due_since else self._period
            if self._pods_wait:  # a refusal or a grace period may run out, and no watch tells of that
                rest = min(rest, 5 * soon)

    def _look(self) -> None:
        began, name = time.monotonic(), self._cluster.name
        try:
            look = take_look(self._declaration(), {name: self.reader})
        except SlackwaterError:
            metrics.REACHABLE.labels(name).set(0)
            self.due_since = None
            raise
        retreat = look.retreat.plan
        metrics.REACHABLE.labels(name).set(1)
        metrics.record_cluster(name, retreat, look.snapshot)
        self._pods_wait = isinstance(state := look.snapshot.clusters[name], ClusterState) and has_demand(state)
        for wait in sorted((waits := set(retreat.long_waits())) - self._long_waits):
            log(f"warning: {wait}")
        self._long_waits = waits
        lines = list(retreat_lines(retreat))
        self.last_look = look if began > self._served_at else None
        if not lines:
            self.due_since = None
            if _pods_wait_for_a_join(look, name):
                self._hurry()
        elif self.due_since is None and began > self._served_at:
            self.due_since = began
            self._alarm.set()
        elif (since := self.due_since) and time.monotonic() - since >= PATIENCE * (1 if self._is_leader() else 2):
            _refuse_a_stranger(look, name)
            for line in lines:
                log(f"without Pulumi, which has had {time.monotonic() - since:.0f}s: {line}")
            self._go_direct(retreat.clusters[name])

    def _go_direct(self, retreat: ClusterPlan) -> None:
        metrics.DIRECT.labels(self._cluster.name).inc()
        self._went_direct.set()
        pools = [pool.goal for pool in retreat.pools.values()]
        write_retreat(Client(self._cluster.context), pools, retreat.mid.goal if retreat.mid else None, LogReporter())


def _refuse_a_stranger(look: Look, name: str) -> None:
    """Pulumi may have failed because the context now leads to another cluster."""
    state, stack = look.snapshot.clusters[name], look.retreat.plan.stack
    if not (isinstance(state, ClusterState) and was_applied_to(state, stack=stack)):
        raise SlackwaterError(
            f"cluster {name} has no mark of the stack {stack}, so nothing is written there without Pulumi; "
            "check the kubeconfig, or run `slackwater reclaim --all`"
        )


def _pods_wait_for_a_join(look: Look, name: str) -> bool:
    """As when an autoscaler has added a node for them. Only a full run gives it a role."""
    (declaration, plan), state = look.retreat, look.snapshot.clusters[name]
    if not (isinstance(state, ClusterState) and has_demand(state)):
        return False
    pools = (pool for cluster in declaration.clusters for pool in cluster.pools)
    drafts = (draft_pool(pool, state.nodes, stack=plan.stack, now=plan.now) for pool in pools)
    return any(member.was is None for draft in drafts for member in draft.members)
