"""Leader election on a fake clock and two fake clusters."""

from concurrent.futures import wait

import pytest

from slackwater.declaration.git import Commit
from slackwater.errors import SlackwaterError
from slackwater.kube.kinds import LEASES, OUR_NAMESPACE
from slackwater.watch.election import LEASE_SECONDS, SECONDS_BETWEEN_ROUNDS, Election
from tests.support.fake_clock import FakeClock
from tests.support.fake_cluster import FakeCluster

CONTEXTS = ["east", "west"]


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
        clock.advance(SECONDS_BETWEEN_ROUNDS)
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
    leader.abstain(60)
    clock.advance(LEASE_SECONDS / 2)
    assert not hold_round(leader)

    clock.advance(LEASE_SECONDS / 2 + 1)
    assert hold_round(standby)

    clock.advance(60)
    assert hold_round(leader)


def test_a_standby_learns_the_last_commit_applied_from_the_lease(leader, standby):
    leader.note_applied(commit := Commit("a" * 40, 1))
    hold_round(leader)
    hold_round(standby)

    assert standby.applied.commit == commit
