"""The drain on a fake clock and cluster. tests/e2e/test_drain.py runs it against a real scheduler."""

import threading
from datetime import timedelta

import pytest

from slackwater.kube.api.client import ClusterError
from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.mid.marks import MID_CPU
from slackwater.observe.live import LiveCluster
from slackwater.tide.model.marks import FENCE, FENCE_TAINT, Fence, Moved, NodeRoleMark, is_fenced
from slackwater.tide.model.plan import Action, RolesGoal, Step
from slackwater.tide.model.roles import Role
from slackwater.writers.demand import NeighbourMonitor
from slackwater.writers.drain import Drain
from testkit.objects import KEYS, budget, deployed, deployment, node, pod, unready, with_status
from testkit.tide import STACK, pool
from tests.support.fake_cache import FakeCache
from tests.support.fake_clock import FakeClock
from tests.support.fake_cluster import FakeCluster
from tests.support.offline import marked

TIMEOUT = 20


class Loan:
    """Lends n2, which runs web-2. Its replacement, web-3, is bound to n1 at once and is ready after 3 seconds."""

    def __init__(self):
        self.clock, self.cancelled, self.warnings = FakeClock(), threading.Event(), []
        self.cluster = FakeCluster([node("n1", "online"), node("n2", "online"), pod("web-1", "n1"), pod("web-2", "n2")])
        self.cluster.on_evicted = self.replace
        self.cache = FakeCache(self.cluster, self.clock)

    def replace(self, _evicted):
        self.cluster.add(with_status(pod("web-3", "n1"), phase="Pending", conditions=[]))
        self.clock.after(3, lambda: self.cluster.add(pod("web-3", "n1")))

    def progress(self, message):
        pass

    def warn(self, message):
        self.warnings.append(message)

    def start(self):
        """Make one run, and return the role that n2 has then."""
        steps = (Step(node="n2", role=Role.ONLINE, action=Action.DRAIN, tainted=True, victims=self.victims),)
        roles = {"n1": Role.ONLINE, "n2": Role.OFFLINE}
        goal = RolesGoal(stack=STACK, pool=pool(drain_timeout=TIMEOUT), roles=roles, pending=steps)
        return Drain(LiveCluster(self.cache), goal, steps, self, clock=self.clock).run()["n2"]

    def run(self):
        """Make a run that ends the drain. Every test thereby checks that no fence is left."""
        try:
            return self.start()
        finally:
            assert not any(map(is_fenced, self.cluster.list(NODES)))

    @property
    def victims(self):
        return tuple(each.key for each in self.cluster.list(PODS) if each.spec.node_name == "n2")

    @property
    def n2(self):
        return self.cluster.get(NODES, "n2")

    @property
    def events(self):
        return [event["reason"] for event in self.cluster.all("events")]

    def assert_given_up(self, reason):
        assert self.run() is Role.ONLINE
        assert self.warnings == [f"n2 not lent: {reason}"]
        assert (self.n2.spec.taints, self.events) == ((), ["LoanGivenUp"])


@pytest.fixture
def loan():
    return Loan()


def test_a_node_is_fenced_then_drained_and_switched_once_the_replacement_is_ready(loan):
    seen = []
    for seconds in (0.5, 3.5):
        loan.clock.after(seconds, lambda: seen.append((loan.n2.spec.taints, list(loan.cluster.evicted))))

    assert loan.run() is Role.OFFLINE
    assert seen == [((FENCE_TAINT,), []), ((FENCE_TAINT,), ["web-2"])]
    assert 4 <= loan.clock.elapsed < 5
    assert (loan.n2.spec.taints, loan.events, loan.warnings) == ((KEYS.evict_online_taint,), ["Lent"], [])


def close_budget_at_first_eviction(loan):
    """A budget that is closed from the start would stop the drain before any eviction."""

    def close(method, path, query):
        if path.endswith("/eviction"):
            loan.cluster.add(budget("web", allowed=0))
            loan.cluster.before_request = lambda *_: None

    loan.cluster.before_request = close


def test_a_closed_pod_disruption_budget_is_retried_until_the_drain_timeout(loan):
    loan.cluster.add(pod("api-1", "n1"), pod("api-2", "n2"))
    loan.cluster.on_evicted = lambda _: loan.cluster.add(pod("api-3", "n1"))
    close_budget_at_first_eviction(loan)

    loan.assert_given_up(
        "drainTimeout (20s) has passed, and the PodDisruptionBudget shop/web does not allow the eviction of shop/web-2"
    )
    assert loan.cluster.evicted == ["api-2"]
    assert TIMEOUT < loan.clock.elapsed < TIMEOUT + 4


def test_the_drain_goes_on_when_the_budget_opens(loan):
    loan.cluster.add(pod("api-1", "n1"), pod("api-2", "n2"))
    loan.cluster.on_evicted = lambda evicted: loan.cluster.add(pod(f"{evicted.name}0", "n1"))
    close_budget_at_first_eviction(loan)
    loan.clock.after(5, lambda: loan.cluster.add(budget("web", allowed=1)))

    assert loan.run() is Role.OFFLINE
    assert loan.cluster.evicted == ["api-2", "web-2"]
    assert loan.clock.elapsed >= 5


def test_demand_that_arrives_mid_drain_ends_it_and_starts_the_cooldown(loan):
    loan.clock.after(2, lambda: loan.cluster.add(pod("big-1", cpu=8)))

    loan.assert_given_up("online pods need room: shop/big-1")
    assert loan.clock.elapsed < 2.5
    assert NodeRoleMark.read(loan.n2).online_since == loan.clock.now()


def test_a_replacement_that_cannot_be_scheduled_ends_the_drain_after_ten_seconds(loan):
    loan.cluster.on_evicted = lambda _: loan.cluster.add(pod("web-3"))

    loan.assert_given_up("shop/web-3, a replacement in ReplicaSet shop/web, cannot be scheduled")
    assert 11 < loan.clock.elapsed < 14


@pytest.mark.parametrize(("seconds", "evicted"), [(0.5, []), (2, ["web-2"])])
def test_cancellation_gives_the_node_up(loan, seconds, evicted):
    loan.clock.after(seconds, loan.cancelled.set)

    assert loan.run() is Role.ONLINE
    assert (loan.warnings, loan.cluster.evicted) == (["n2 not lent: the run was cancelled"], evicted)


@pytest.mark.parametrize(("seconds", "evicted"), [(0.5, []), (2, ["web-2"])])
def test_removing_the_fence_stops_the_loan(loan, seconds, evicted):
    loan.clock.after(seconds, lambda: loan.cluster.edit(NODES, "n2", {"spec": {"taints": None}}))

    loan.assert_given_up("its fence was taken off, by a pause, a reclaim or by hand")
    assert loan.cluster.evicted == evicted


def test_an_error_is_raised_after_the_fence_is_removed(loan):
    def drop_evictions(method, path, query):
        if path.endswith("/eviction"):
            raise ClusterError("east", "no answer")

    loan.cluster.before_request = drop_evictions

    with pytest.raises(ClusterError, match="no answer"):
        loan.run()


def test_a_taint_that_someone_adds_just_before_the_fence_survives_the_conflict(loan):
    def add_taint(method, path, query):
        if method == "PATCH":
            loan.cluster.edit(NODES, "n2", {"spec": {"taints": [{"key": "theirs", "effect": "PreferNoSchedule"}]}})
            loan.cluster.before_request = lambda *_: None

    loan.cluster.before_request = add_taint

    assert loan.run() is Role.OFFLINE
    assert [taint.key for taint in loan.n2.spec.taints] == ["theirs", KEYS.evict_online_taint.key]


def test_demand_in_another_cluster_counts_only_while_that_cluster_answers():
    nodes = [marked(node("n1", "online")), marked(node("n2", "offline"))]
    west = FakeCluster([*nodes, pod("web-1", "n1", cpu=8), pod("web-2", cpu=8)], context="west")
    monitor = NeighbourMonitor(["west"], "prod", FakeClock(), lambda _: west)
    west.is_down = True
    monitor.check("west")
    assert monitor.demand is None

    west.is_down = False
    monitor.check("west")

    assert monitor.demand == "in the cluster west, online pods need room: shop/web-2"


def test_a_cache_that_has_missed_a_new_pod_causes_no_eviction(loan):
    def fill_the_other_node():
        loan.cache.is_behind = True
        loan.cluster.add(pod("big-1", "n1", cpu=7))

    loan.clock.after(0.5, fill_the_other_node)

    assert (loan.run(), loan.cluster.evicted) == (Role.ONLINE, [])


def test_demand_takes_the_fence_off_while_a_round_is_still_busy(loan):
    unfenced = threading.Event()

    def stall_the_round_until_unfenced(method, path, query):
        if "dryRun" in query:
            loan.cluster.before_request = lambda method, *_: method == "PATCH" and unfenced.set()
            loan.cluster.add(pod("rush-1", cpu=7), pod("rush-2", cpu=7))
            assert unfenced.wait(60)

    loan.cluster.before_request = stall_the_round_until_unfenced

    assert (loan.run(), loan.cluster.evicted) == (Role.ONLINE, [])
    assert loan.warnings == ["n2 not lent: online pods need room: shop/rush-2"]


def test_a_drain_waits_its_turn_while_another_pools_moves_the_same_workload(loan):
    def other_drain_evicts():
        now = loan.clock.now()
        moved = {"ReplicaSet shop/web": Moved(replicas=2, deadline=now + timedelta(minutes=10))}
        fence = Fence(stack=STACK, pool="other", to_role=Role.OFFLINE, since=now, moved=moved)
        other = node("m1", "online", pool="other")
        other["metadata"]["annotations"] = {FENCE: fence.encode()}
        loan.cluster.add(other)
        loan.cluster.add(unready(pod("web-1", "n1")))
        loan.clock.after(6, lambda: loan.cluster.add(pod("web-1", "n1")))

    seen = []
    loan.clock.after(0.5, other_drain_evicts)
    loan.clock.after(6, lambda: seen.extend(loan.cluster.evicted))

    assert loan.start() is Role.OFFLINE
    assert (seen, loan.cluster.evicted, loan.warnings) == ([], ["web-2"], [])


def test_a_mid_job_goes_only_once_the_online_pods_are_replaced(loan):
    loan.cluster.add(pod("job-1", "n2", side=None, owner="Job", cpu=0, memory="0", requests={MID_CPU: "1000"}))
    seen = []
    loan.clock.after(3.5, lambda: seen.extend(loan.cluster.evicted))
    loan.cluster.on_evicted = lambda evicted: len(loan.cluster.evicted) > 1 or loan.replace(evicted)

    assert loan.run() is Role.OFFLINE
    assert (seen, loan.cluster.evicted) == (["web-2"], ["web-2", "job-1"])


def test_a_pod_that_the_plan_did_not_name_is_not_evicted(loan):
    loan.clock.after(0.5, lambda: loan.cluster.add(pod("web-9", "n2")))

    loan.assert_given_up("it has gained shop/web-9 since the plan")
    assert loan.cluster.evicted == []


@pytest.mark.parametrize("was_made", [True, False])
def test_an_eviction_that_is_answered_with_a_timeout_costs_its_workload_no_second_pod(loan, was_made):
    asked = []

    def time_out(*_):
        raise ClusterError("east", "the request timed out", 504)

    def note(method, path, query):
        if path.endswith("/eviction"):
            asked.append(path)
            if not was_made:
                time_out()

    loan.cluster.add(pod("web-4", "n2"))
    loan.cluster.before_request, loan.cluster.on_evicted = note, time_out

    assert loan.run() is Role.ONLINE
    assert len(set(asked)) == 1


def test_no_pod_is_evicted_after_its_sibling_has_failed_during_the_round(loan):
    def fail_the_sibling(method, path, query):
        if "dryRun" in query:
            loan.cluster.add(unready(pod("web-1", "n1")))

    loan.cluster.before_request = fail_the_sibling

    assert (loan.run(), loan.cluster.evicted) == (Role.ONLINE, [])


def test_a_node_loses_no_pod_if_another_of_its_pods_may_not_be_surged(loan):
    def forbid(method, path, query):
        if method == "PATCH" and "/pods/" in path:
            raise ClusterError("east", "forbidden", 403)

    loan.cluster.add(deployment("z", 2), deployed("z-1", "n1", cpu=0), deployed("z-2", "n2", cpu=0))
    loan.cluster.before_request = forbid

    loan.assert_given_up("shop/z-2 cannot be patched, so its replacement cannot start first: forbidden")
    assert loan.cluster.evicted == []


def test_no_other_pod_is_moved_while_a_replacement_is_not_made(loan):
    loan.cluster.add(pod("api-1", "n1"), pod("api-2", "n2"))
    loan.cluster.on_evicted = lambda _: None

    assert (loan.run(), len(loan.cluster.evicted)) == (Role.ONLINE, 1)
    assert "has not replaced the pod that was moved" in loan.warnings[0]


class TestASlowReplacement:
    """web-2 must be surged, and its replacement loads until the test says so."""

    @pytest.fixture
    def loan(self, loan):
        loan.cluster.add(deployment("web", 2), deployed("web-1", "n1"), deployed("web-2", "n2"))
        loan.cluster.on_evicted = lambda _: None
        loan.clock.after(2, lambda: loan.cluster.add(unready(deployed("web-3", "n1"))))
        assert loan.start() is Role.ONLINE
        return loan

    @staticmethod
    def old(loan):
        return loan.cluster.get(PODS, "web-2", namespace="shop")

    def test_keeps_the_node_fenced_and_the_old_pod_with_its_deployment(self, loan):
        assert is_fenced(loan.n2)
        assert self.old(loan).metadata.controller.kind == "Deployment"
        assert loan.cluster.evicted == []
        assert "n2 still fenced, for the next run to carry on: shop/web-3" in loan.warnings[0]

    def test_holds_a_later_run_for_one_round_only(self, loan):
        before = loan.clock.elapsed

        assert loan.start() is Role.ONLINE
        assert loan.clock.elapsed - before < 2
        assert is_fenced(loan.n2)

    def test_lets_a_later_run_finish_even_past_the_deadline(self, loan):
        loan.clock.advance(3600)
        loan.cluster.add(deployed("web-3", "n1"))

        assert (loan.run(), loan.cluster.evicted) == (Role.OFFLINE, ["web-2"])

    def test_fails_at_its_progress_deadline_and_the_old_pod_goes_back(self, loan):
        loan.clock.advance(600)

        assert (loan.run(), loan.cluster.evicted) == (Role.ONLINE, [])
        assert "has not become ready within 10m" in loan.warnings[-1]
        assert [(owner.name, owner.controller) for owner in self.old(loan).metadata.owner_references] == [
            ("web-abc", True)
        ]
        assert NodeRoleMark.read(loan.n2).failures["Deployment shop/web"].count == 1
