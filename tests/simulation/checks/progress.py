"""Promise 2: a loan finishes, or stops trying."""

from collections import defaultdict

from tests.simulation.checks.audit import Audit, Check, Drain
from tests.simulation.checks.nodes import is_lent
from tests.simulation.cluster.kubelet import DEVICE_PLUGIN, PLUGIN_GPUS
from tests.simulation.cluster.objects import (
    Json,
    annotations_of,
    is_active,
    is_ready,
    moment,
    name_of,
    namespace_of,
    node_of,
)
from tests.simulation.runtime.kernel import KERNEL

COOLDOWN = 600
PROGRESS_DEADLINE = 600
_LONGER = 1.4 * COOLDOWN


def _starting(check: Check, drain: Drain) -> list[Json]:
    """The pods of the drain's workloads that were made since its fence, are bound, and are not ready yet."""
    pods = (pod for workload in drain.moved for pod in check.store.all("pods", workload))
    new = (pod for pod in pods if moment(pod["metadata"]["creationTimestamp"]) >= drain.fenced_at - 1)
    return [pod for pod in new if is_active(pod) and node_of(pod) and not is_ready(pod)]


def _age(pod: Json) -> float:
    return KERNEL.now - moment(pod["metadata"]["creationTimestamp"])


class CarriesOn(Check):
    promise = 2
    _LONGEST_WAIT_IN_A_RUN = 120

    def on_given_up(self, drain: Drain) -> None:
        calm = self.audit.since("event", "trouble", "blocked", "waiting")
        # A reclaim starts the cooldown, which stops every loan.
        is_disturbed = min(calm - 10, self.audit.since("reclaim")) < KERNEL.now - drain.fenced_at
        if is_disturbed or self.world.history.commit.rails.get("windows") or self.world.history.peak:
            return
        if self._has_its_own_cause(drain):
            return
        starting = _starting(self, drain)
        ages = list(map(_age, starting))
        if starting and max(ages) < PROGRESS_DEADLINE - 30:
            detail = f"{drain.node} was given up while {name_of(starting[0])} had been starting for {max(ages):.0f} s"
            self.fail("given up while a replacement starts", detail)

    def _has_its_own_cause(self, drain: Drain) -> bool:
        """The node has lost its device plugin, or a moved pod has just taken the room that its other pods needed."""
        on_the_node = [pod for pod in self.store.all("pods") if node_of(pod) == drain.node and is_active(pod)]
        has_plugin = any(namespace_of(pod) == DEVICE_PLUGIN and is_ready(pod) for pod in on_the_node)
        if PLUGIN_GPUS in annotations_of(self.store.get("nodes", drain.node)) and not has_plugin:
            return True
        is_recent = self.audit.since("bound", "pod write") < 5 + 3 * self.audit.blind_seconds
        return is_recent and any(map(self.audit.is_online, on_the_node))

    def on_tick(self) -> None:
        update = self.world.product.backend.running
        if not update or not any(_starting(self, drain) for drain in self.audit.drains.values()):
            return
        waited = min(KERNEL.now - update.began, self.audit.since("pod write", "trouble", "slow", "became ready"))
        if waited > self._LONGEST_WAIT_IN_A_RUN:
            self.fail("the lock is held while pods start", f"the update has only waited for {waited:.0f} s")


class BacksOff(Check):
    """After the loans that failed because a workload's pods did not start."""

    promise = 2
    _LONG_START = 280
    _FAILURES_FOR_AN_ALERT = 3
    _SECONDS_FOR_AN_ALERT = 120

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._failures: defaultdict[str, list[float]] = defaultdict(list)
        self._alerted: set[str] = set()

    def on_given_up(self, drain: Drain) -> None:
        if self.audit.since("event", "trouble", "blocked", "waiting") < 30:
            return
        for workload in {namespace_of(pod) for pod in _starting(self, drain) if _age(pod) > self._LONG_START}:
            failures = self._failures[workload]
            if not failures or failures[-1] < drain.fenced_at:
                failures.append(KERNEL.now)

    def on_lent(self, node: Json, drain: Drain | None) -> None:
        for workload in drain.moved if drain else ():
            self._failures.pop(workload, None)

    def on_pod_moved(self, pod: Json, drain: Drain) -> None:
        failures = self._failures[namespace_of(pod)]
        if not failures or drain.fenced_at < failures[-1]:
            return
        waited = KERNEL.now - failures[-1]
        if waited < (_LONGER if len(failures) > 1 else COOLDOWN - 10):
            detail = f"{name_of(pod)} was moved {waited:.0f} s after its workload's failure number {len(failures)}"
            self.fail("a failed loan is tried again too soon", detail)

    def on_tick(self) -> None:
        product = self.world.product
        named = " ".join(value for _, labels in product.monitoring.firing for value in labels.values())
        for workload, failures in self._failures.items():
            if f"/{workload}" in named:
                self._alerted.add(workload)
            if len(failures) < self._FAILURES_FOR_AN_ALERT or workload in self._alerted or not product.is_watching:
                continue
            if self.audit.has_had_time(failures[self._FAILURES_FOR_AN_ALERT - 1], self._SECONDS_FOR_AN_ALERT):
                self.fail("failing loans raise no alert", f"{len(failures)} loans in a row have failed for {workload}")


class Swings(Check):
    """A node that swinging demand takes back soon, again and again, is lent later each time."""

    promise = 2
    _SOON = 420

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._lent_at: dict[str, float] = {}
        self._short_loans: defaultdict[str, list[float]] = defaultdict(list)

    def on_lent(self, node: Json, drain: Drain | None) -> None:
        name = name_of(node)
        self._lent_at[name] = KERNEL.now
        ends = self._short_loans[name]
        has_usual_cooldown = "cooldown" not in self.world.history.commit.rails
        if has_usual_cooldown and len(ends) > 1 and KERNEL.now - ends[-1] < _LONGER:
            detail = f"{name} was lent {KERNEL.now - ends[-1]:.0f} s after {len(ends)} short loans in a row"
            self.fail("a short loan is made again too soon", detail)

    def on_reclaimed(self, node: Json) -> None:
        name = name_of(node)
        lasted = KERNEL.now - self._lent_at[name]
        if lasted < self._SOON and self.audit.since("scale") < lasted:
            self._short_loans[name].append(KERNEL.now)
        else:
            self._short_loans[name].clear()


class ForeseenDemand(Check):
    promise = 2
    _SHORTLY = 180

    def on_pod_moved(self, pod: Json, drain: Drain) -> None:
        nodes = self.store.all("nodes")
        staying = sum(not is_lent(node) and name_of(node) != drain.node for node in nodes)
        for window in self.world.history.commit.rails.get("windows", ()):
            ahead = int(window["start"].partition(":")[2]) * 60 - drain.fenced_at
            if 0 < ahead <= self._SHORTLY and staying < window["minOnlineNodes"]:
                self.fail("drained just before a window", f"{drain.node} was fenced {ahead:.0f} s before it opens")


CHECKS = (CarriesOn, BacksOff, Swings, ForeseenDemand)
