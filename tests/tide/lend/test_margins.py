"""No node is lent shortly before a window takes it back, or straight after a loan that was reclaimed soon."""

from datetime import UTC, timedelta

import pytest

from slackwater.declaration.guard_rails import Window
from testkit.objects import NOW, anchor, node, pod
from testkit.tide import applied, held, moves, plan

NODES = [node(f"n{number}", "online") for number in range(8)]
POOL = [*NODES, *(pod(f"web-{number}", f"n{number}", cpu=2) for number in range(8))]


def window(*, opens_in, lasts=120, **overrides):
    start, end = ((NOW + timedelta(minutes=minutes)).astimezone(UTC).time() for minutes in (opens_in, opens_in + lasts))
    return Window(name="morning", start=start, end=end, time_zone="UTC", overrides=overrides)


@pytest.mark.parametrize(
    ("opens_in", "times", "loans"),
    [
        (2, {"cooldown": 0, "drain_timeout": 10}, 0),
        (6, {"cooldown": 0}, 6),
        (15, {"cooldown": 600}, 0),
        (16, {"cooldown": 600}, 6),
        (61, {"cooldown": 86400}, 6),
    ],
)
def test_the_look_ahead_is_a_drain_and_a_cooldown_within_limits(opens_in, times, loans):
    assert len(plan(POOL, windows=(window(opens_in=opens_in, minOnlineNodes=8),), **times).moves) == loans


@pytest.mark.parametrize(
    ("overrides", "loans"),
    [({"minOnlineNodes": 5}, 3), ({"headroom": "100%"}, 4), ({"minOnlineNodes": 2}, 6), ({"maxDrainsPerRun": 0}, 6)],
)
def test_only_what_the_window_would_take_back_is_kept(overrides, loans):
    windows = (window(opens_in=2, **overrides),)
    planned = plan(POOL, windows=windows)

    assert len(planned.moves) == loans
    assert not plan(applied(POOL, planned), windows=windows, now=NOW + timedelta(minutes=2)).moves


def test_the_end_of_a_lenient_window_counts_too():
    planned = plan(POOL, min_online_nodes=7, windows=(window(opens_in=-60, lasts=63, minOnlineNodes=1),))

    assert len(planned.moves) == 1


def test_the_hold_names_the_window_and_its_start():
    planned = plan(POOL, windows=(window(opens_in=2, minOnlineNodes=8),))
    start = (NOW + timedelta(minutes=2)).isoformat()

    assert f"minOnlineNodes (8, in the window morning, from {start}) keeps 8 tide nodes online" in held(planned)["n0"]


def test_no_node_is_reclaimed_before_the_window_opens():
    lent = applied(POOL, plan(POOL))

    assert not plan(lent, windows=(window(opens_in=2, minOnlineNodes=8),)).moves


def test_what_was_kept_for_a_window_is_lent_after_it():
    windows = (window(opens_in=2, lasts=10, minOnlineNodes=5),)
    before = applied(POOL, plan(POOL, windows=windows))

    assert len(plan(before, windows=windows, now=NOW + timedelta(minutes=12)).moves) == 3


class TestAfterALoanThatWasReclaimedSoon:
    """Pods of 8 CPUs each fill a node. A fourth came five minutes after n3 was lent, and has gone again."""

    def cluster(self, replicas, *, lasted=5):
        items = [*NODES[:4], *(pod(f"web-{number}", f"n{number}", cpu=8) for number in range(3))]
        lent_at = NOW - timedelta(minutes=lasted)
        items = applied(items, plan(items, cooldown=600, now=lent_at), now=lent_at)
        items = applied(items, plan([*items, pod("web-3", cpu=8)], cooldown=600))
        return [
            item for item in items if item["metadata"]["name"] not in {f"web-{gone}" for gone in range(replicas, 3)}
        ]

    def planned(self, items, minutes):
        return plan(items, cooldown=600, now=NOW + timedelta(minutes=minutes))

    def test_the_node_stays_online_for_twice_the_cooldown(self):
        waiting = self.planned(self.cluster(3), 19)

        assert not waiting.moves
        assert "the back-off after 1 loan that ended soon keeps 1 more node online until" in held(waiting)["n3"]
        assert moves(self.planned(self.cluster(3), 20)) == {"n3": "offline"}

    def test_a_further_fall_is_lent_at_once_and_the_rest_later(self):
        items = self.cluster(1)
        first = self.planned(items, 11)

        assert len(first.moves) == 2
        assert len(self.planned(applied(items, first, now=NOW + timedelta(minutes=11)), 20).moves) == 1

    def test_room_that_the_pool_has_anyway_does_not_end_it(self):
        roomy = [node("held", "online", cpu=64), anchor("held")]

        assert set(moves(self.planned([*self.cluster(3), *roomy], 19))) == {"n0", "n1", "n2"}

    def test_a_loan_that_lasted_costs_only_the_cooldown(self):
        assert moves(self.planned(self.cluster(3, lasted=120), 10)) == {"n3": "offline"}
