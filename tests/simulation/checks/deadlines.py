"""Promise 5: nothing waits without a deadline, and what is stuck raises an alert."""

from collections import Counter, deque

from tests.simulation.checks.audit import NEVER, Audit, Check
from tests.simulation.checks.findings import Crashes
from tests.simulation.checks.nodes import is_lent, keeps_room
from tests.simulation.checks.progress import PROGRESS_DEADLINE
from tests.simulation.cluster.objects import is_active, is_ready, labels_of, name_of, node_of
from tests.simulation.cluster.server import Request
from tests.simulation.cluster.store import Change
from tests.simulation.histories.manifests import NODE_TYPE
from tests.simulation.runtime.kernel import KERNEL

_DRAIN_TIMEOUT = 300
_UNATTENDED = 2 * _DRAIN_TIMEOUT + 600


class Fences(Check):
    promise = 5
    _MARGIN = 200

    def on_tick(self) -> None:
        if not self.audit.drains:
            return
        pods = (pod for pod in self.store.all("pods") if self.audit.is_online(pod))
        is_starting = any(is_active(pod) and node_of(pod) and not is_ready(pod) for pod in pods)
        progress = KERNEL.now - self.audit.since("pod write", "became ready", "bound", "scale")
        for drain in self.audit.drains.values():
            since = max(drain.fenced_at, progress)
            is_unattended = self.audit.since("blocked", "kill") < KERNEL.now - drain.fenced_at
            limit = _UNATTENDED if is_unattended else PROGRESS_DEADLINE if is_starting else _DRAIN_TIMEOUT
            if self.audit.has_had_time(since + limit, self._MARGIN, even_if_slow=True):
                detail = f"{drain.node} is still fenced, and nothing has moved for {KERNEL.now - since:.0f} s"
                self.fail("a fence outlasts its deadline", detail)


class KeptRoom(Check):
    promise = 5
    _PATIENCE = 150

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._since: dict[str, float] = {}

    def on_tick(self) -> None:
        fenced = [name_of(node) for node in self.store.all("nodes") if keeps_room(node)]
        self._since = {name: self._since.get(name, KERNEL.now) for name in fenced}
        for name, since in self._since.items():
            moved_at = max(self.audit.last["surge"], self.audit.last["eviction"])
            # Online pods are being moved off it, and their replacements may be slow.
            began = (
                moved_at + _DRAIN_TIMEOUT + PROGRESS_DEADLINE
                if moved_at > since - 30
                else max(since, self.audit.last["deletion"])
            )
            if self.audit.has_had_time(began, self._PATIENCE, even_if_slow=True):
                self.fail("room is kept for too long", f"{name} has been closed for {KERNEL.now - since:.0f} s")


class RetryAfter(Check):
    """A refused watch is not asked for again, nor replaced by a list, before its time."""

    promise = 5
    # A reader that must be current may open a watch of its own beside the informer's.
    _MOST_EARLY = 3

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._until: dict[tuple, float] = {}
        self._early: Counter[tuple] = Counter()

    def on_request(self, request: Request) -> None:
        is_narrow = request.target.name or request.target.namespace or "fieldSelector" in request.query
        if request.method != "GET" or is_narrow:
            return
        key = (request.client, request.target.plural)
        if request.at < self._until.get(key, NEVER):
            self._early[key] += 1
            if self._early[key] > self._MOST_EARLY:
                self.fail(
                    "Retry-After is ignored",
                    f"{request.target.plural} were asked for {self._early[key]} times meanwhile",
                )
        elif request.is_watch and request.retry_after:
            self._until[key] = request.at + request.retry_after
            self._early[key] = 0


class RequestRates(Check):
    promise = 5
    _IDLE_SECONDS = 600
    _IDLE_A_DAY = 12_000
    _BUSY_SECONDS = 60
    _BUSY_A_SECOND = 7

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._log: deque[Request] = deque()
        self._last_a_day = 0.0

    def on_request(self, request: Request) -> None:
        if request.client.name in ("watch", "up"):
            self._log.append(request)

    def on_tick(self) -> None:
        while self._log and self._log[0].at < KERNEL.now - self._IDLE_SECONDS:
            self._log.popleft()
        most = self._BUSY_A_SECOND * self._BUSY_SECONDS
        is_busy = len(self._log) > most and self._log[-most].at > KERNEL.now - self._BUSY_SECONDS
        if is_busy and self.audit.drains and self.audit.since("trouble") > self._BUSY_SECONDS:
            self.fail("a drain sends too many requests", f"over {most} in a minute: {self._commonest(most)}")
        product = self.world.product
        calm = self.audit.since("event", "trouble", "slow", "blocked", "waiting", "change")
        calm = min(calm, KERNEL.now - product.watching_since)
        for update in product.backend.updates[-1:]:
            calm = min(calm, KERNEL.now - (update.ended or KERNEL.now))
        # A watch that lasts longer than the period looked at is not made in every such period.
        intervals = (max(int(entry.query.get("timeoutSeconds", 0)), self._IDLE_SECONDS) for entry in self._log)
        is_idle = product.is_watching and calm > self._IDLE_SECONDS + 90 and not self.audit.drains
        a_day = sum(86_400 / seconds for seconds in intervals) if is_idle else 0
        # The first excess may be the reads of a run that is about to write.
        if min(a_day, self._last_a_day) > self._IDLE_A_DAY:
            self.fail(
                "an idle watcher sends too many requests", f"{a_day:,.0f} a day: {self._commonest(len(self._log))}"
            )
        self._last_a_day = a_day

    def _commonest(self, last: int) -> str:
        requests = list(self._log)[-last:]
        kinds = Counter(f"{'WATCH' if entry.is_watch else entry.method} {entry.target.plural}" for entry in requests)
        return ", ".join(f"{count} {kind}" for kind, count in kinds.most_common(5))


class FullRuns(Check):
    """A new commit is tried at once, and one object that cannot be written does not slow the stack's runs."""

    promise = 5
    _MARGIN = 45

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._added: dict[str, float] = {}

    def on_tick(self) -> None:
        product = self.world.product
        backend = product.backend
        if not product.is_watching or backend.running or not backend.updates:
            return
        limit = self.world.history.period + self._MARGIN
        last = backend.updates[-1]
        free = min(KERNEL.now - (last.ended or last.began), KERNEL.now - product.watching_since - 60)
        free = min(free, self.audit.since("blocked", "slow", "cut_off", "outage", "refuse"))
        if free > limit and not self.world.network.outage:
            self._judge_new_nodes(limit)
        edited = self.audit.last["edit"]
        is_new = len(product.repository.commits) > 1 and product.repository.head not in product.repository.commits[:-1]
        is_ignored = is_new and backend.previewed_at < edited and min(free, self.audit.since("edit")) > limit
        if is_ignored and self.audit.since("trouble", "blocked") > KERNEL.now - edited:
            self.fail("a new commit waits for the back-off", f"it has not been tried for {KERNEL.now - edited:.0f} s")

    def on_change(self, change: Change) -> None:
        if change.plural == "nodes" and change.old is None:
            self._added[name_of(change.new)] = KERNEL.now

    def _judge_new_nodes(self, limit: float) -> None:
        """Giving a new node its role is due whatever else fails."""
        refusal = self.world.network.refusal
        if not (refusal and refusal.scope == "the pool object"):
            return
        for name, added in self._added.items():
            is_waiting = NODE_TYPE not in labels_of(self.store.get("nodes", name)) and name not in self.audit.drains
            if is_waiting and KERNEL.now - added > limit:
                self.fail(
                    "one object's failure slows the stack", f"{name} has had no role for {KERNEL.now - added:.0f} s"
                )


class Metrics(Check):
    promise = 5
    _PATIENCE = 200

    def on_tick(self) -> None:
        product = self.world.product
        changed = KERNEL.now - self.audit.since("event", "loan", "reclaim", "fence", "unfence")
        if not (product.is_watching and self.audit.has_had_time(changed, self._PATIENCE, needs_full_runs=True)):
            return
        series = product.monitoring.samples["slackwater_nodes"]
        reported = sum(value for labels, value in series if labels["role"] == "offline")
        lent = sum(map(is_lent, self.store.all("nodes")))
        if reported != lent:
            self.fail("slackwater_nodes is stale", f"it counts {reported:.0f} lent nodes, and there are {lent}")


CHECKS = (Fences, KeptRoom, RetryAfter, RequestRates, FullRuns, Metrics, Crashes)
