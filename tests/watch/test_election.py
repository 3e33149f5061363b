"""Leader election on a fake clock and two fake clusters."""

from concurrent.futures import wait

import pytest

from slackwater.declaration.git import Commit
from slackwater.errors import SlackwaterError
from slackwater.kube.api.client import ClusterError
from slackwater.kube.kinds import LEASES, OUR_NAMESPACE, lease_time
from slackwater.watch.election import LONGEST_LEASE, Election
from slackwater.writers.applied_commit import Applied, record_applied
from tests.support.fake_clock import FakeClock
from tests.support.fake_cluster import FakeCluster

CONTEXTS = ["east", "west"]
LEASE_SECONDS = LONGEST_LEASE
NAME = "slackwater-watch-prod"


@pytest.fixture
def clock():
    return FakeClock()


@pytest.fixture
def clusters():
    return {context: FakeCluster(context=context) for context in CONTEXTS}


@pytest.fixture
def leader(clock, clusters):
    election = Election("prod", clock=clock, clients=clusters.get)
    hold_round(election)
    return election


@pytest.fixture
def standby(clock, clusters):
    return Election("prod", clock=clock, clients=clusters.get)


def hold_round(election):
    """Also wait for the renewals in the background. Return whether it leads."""
    election.hold_round(CONTEXTS)
    wait(election._renewals.values())
    return election.is_leader


def holders(clusters):
    return [lease.spec.holder_identity for cluster in clusters.values() for lease in cluster.list(LEASES)]


def test_the_first_watcher_acquires_the_lease_in_every_cluster(leader, clusters):
    assert leader.is_leader
    assert holders(clusters) == [leader.identity] * 2


def test_the_other_stands_by_for_as_long_as_the_leader_renews(leader, standby, clock):
    while clock.elapsed < 3 * LEASE_SECONDS:
        clock.advance(leader.next_round - clock.monotonic())
        assert (hold_round(standby), hold_round(leader)) == (False, True)


def test_a_silent_leader_stops_leading_before_the_other_takes_over(leader, standby, clock, clusters):
    clock.advance(LEASE_SECONDS - 1)
    assert (leader.is_leader, hold_round(standby)) == (False, False)

    clock.advance(2)

    assert (hold_round(standby), hold_round(leader)) == (True, False)
    assert holders(clusters) == [standby.identity] * 2


def test_a_watcher_that_loses_the_conflict_does_not_try_the_next_cluster(leader, standby, clock, clusters):
    def write_first(method, path, query):
        if method == "PATCH":
            patch = {"spec": {"holderIdentity": "rival"}}
            clusters["east"].edit(LEASES, "slackwater-watch-prod", patch, namespace=OUR_NAMESPACE)

    clock.advance(LEASE_SECONDS + 1)
    clusters["east"].before_request = write_first

    assert not hold_round(standby)
    assert holders(clusters) == ["rival", leader.identity]


def test_resigning_lets_the_other_take_over_at_once(leader, standby, clusters):
    leader.resign(CONTEXTS)

    assert (leader.is_leader, holders(clusters)) == (False, ["", ""])
    assert hold_round(standby)


def test_a_standby_that_resigns_leaves_the_leaders_lease_alone(leader, standby, clusters):
    standby.resign(CONTEXTS)

    assert holders(clusters) == [leader.identity] * 2


def test_the_second_cluster_decides_while_the_first_is_down(leader, standby, clock, clusters):
    clusters["east"].is_down = True
    for _ in range(3):
        clock.advance(LEASE_SECONDS / 2)
        assert (hold_round(standby), hold_round(leader)) == (False, True)


def test_nobody_is_elected_while_every_cluster_is_down(standby, clusters):
    for cluster in clusters.values():
        cluster.is_down = True

    with pytest.raises(SlackwaterError, match="no leader is elected"):
        hold_round(standby)
    assert not standby.is_leader


def test_abstaining_lets_the_lease_run_out(leader, standby, clock):
    leader.abstain(2 * LEASE_SECONDS)
    clock.advance(LEASE_SECONDS / 2)
    assert not hold_round(leader)

    clock.advance(LEASE_SECONDS / 2 + 1)
    assert hold_round(standby)

    clock.advance(2 * LEASE_SECONDS)
    assert hold_round(leader)


def test_a_standby_learns_the_last_commit_applied_from_the_lease(leader, standby):
    leader.note_applied(commit := Commit("a" * 40, 1))
    hold_round(leader)
    hold_round(standby)

    assert standby.applied.commit == commit


def test_the_leader_sends_three_requests_a_minute_to_each_cluster(leader, clock, clusters):
    requests = []
    for cluster in clusters.values():
        cluster.before_request = lambda method, *_: requests.append(method)

    while clock.elapsed < 600:
        clock.advance(leader.next_round - clock.monotonic())
        assert hold_round(leader)

    assert requests == ["PATCH"] * 2 * 30


@pytest.mark.parametrize("period", [1, 60])
@pytest.mark.parametrize("latency", [0.5, 1.2, 5])
def test_the_leader_keeps_its_term_when_requests_become_slow(clock, clusters, period, latency):
    election = Election("prod", period=period, clock=clock, clients=clusters.get)
    election.hold_round(["east"])
    led = []

    def wait_for_the_answer(*_):
        clock.advance(latency)
        led.append(election.is_leader)

    clusters["east"].before_request = wait_for_the_answer
    for _ in range(30):
        clock.advance(election.next_round - clock.monotonic())
        election.hold_round(["east"])

    assert led == [True] * 30


def test_a_failed_renewal_is_tried_again_within_the_term(leader, clock, clusters):
    for cluster in clusters.values():
        cluster.is_down = True
    while clock.elapsed < 35:
        clock.advance(leader.next_round - clock.monotonic())
        with pytest.raises(SlackwaterError):
            hold_round(leader)
    for cluster in clusters.values():
        cluster.is_down = False

    clock.advance(leader.next_round - clock.monotonic())

    assert (leader.is_leader, hold_round(leader)) == (True, True)


def test_a_cluster_that_refuses_writes_leaves_the_decision_to_the_next(leader, clock, clusters):
    def refuse_writes(method, *_):
        if method != "GET":
            raise ClusterError("east", "forbidden", 403)

    clusters["east"].before_request = refuse_writes
    for _ in range(5):
        clock.advance(leader.next_round - clock.monotonic())
        assert hold_round(leader)


def test_a_standby_goes_by_the_duration_on_the_lease_which_an_earlier_release_made_shorter(standby, clock, clusters):
    spec = {"holderIdentity": "older", "leaseDurationSeconds": 12, "renewTime": lease_time(clock.now())}
    clusters["east"].add({"kind": LEASES.name, "metadata": {"name": NAME, "namespace": OUR_NAMESPACE}, "spec": spec})
    assert not hold_round(standby)

    clock.advance(standby.next_round - clock.monotonic())

    assert (hold_round(standby), clock.elapsed) == (True, 13)


def test_of_two_leaders_that_saw_different_clusters_one_yields(leader, clock, clusters):
    clusters["east"].is_down = True
    clock.advance(20)
    hold_round(leader)
    clusters["east"].is_down = False
    spec = {"holderIdentity": "rival", "renewTime": lease_time(clock.now())}
    clusters["east"].edit(LEASES, NAME, {"spec": spec}, namespace=OUR_NAMESPACE)

    hold_round(leader)

    assert leader.woken.is_set()
    assert (hold_round(leader), holders(clusters)[0]) == (False, "rival")


def test_the_cache_tells_a_standby_of_a_resignation_and_not_of_a_renewal(leader, standby, clock, clusters):
    def tell_after(action):
        (old,) = clusters["east"].list(LEASES)
        action()
        standby.hear(LEASES, old.key, old, *clusters["east"].list(LEASES))
        return standby.woken.is_set()

    assert not tell_after(lambda: hold_round(leader))
    assert tell_after(lambda: leader.resign(CONTEXTS))


def test_a_renewal_keeps_the_commit_that_an_apply_has_recorded_meanwhile(leader, clock, clusters):
    leader.note_applied(Commit("a" * 40, 1))
    hold_round(leader)
    newer = Applied(commit=Commit("b" * 40, 2), at=clock.now().timestamp() + 1)
    record_applied(clusters["east"], newer, stack="prod")

    assert hold_round(leader)

    assert [Applied.read(lease) for cluster in clusters.values() for lease in cluster.list(LEASES)] == [newer] * 2
