"""Ten nodes of 8 CPUs, and `web`, whose pods take one CPU each."""

import numpy as np
import pytest

from slackwater.backtest.replay import Replay
from slackwater.declaration.project import load_declaration
from slackwater.history.csv_file import read_csv
from slackwater.observe.snapshot import load_snapshot
from testkit import objects
from testkit.history import START, add_to_snapshot, rhythm, write_project
from testkit.project import NO_GUARD_RAILS


@pytest.fixture
def replay(tmp_path):
    def replay(counts, *, rails=NO_GUARD_RAILS, delay=0, first=0, others=(), every_minute=False, kind=None, nodes=10):
        write_project(tmp_path, nodes=nodes, cores=8, workloads={"web": (1, np.array(counts))}, rails=rails)
        add_to_snapshot(tmp_path, *others)
        if kind:
            file = tmp_path / "snapshot/east.json"
            file.write_text(file.read_text().replace("ReplicaSet", kind))
            add_to_snapshot(tmp_path, objects.controller(kind, "web"))
        declaration = load_declaration(tmp_path, "test")
        state = load_snapshot(declaration, tmp_path / "snapshot").reachable["east"]
        history, start = read_csv(tmp_path / "history.csv", ["east"]).clusters["east"], START.timestamp() + 60 * first
        run = Replay(declaration.clusters[0], state, history, stack="test", start=int(start), delay=delay)
        return run.run(every_minute=every_minute)["east/general"]

    return replay


def test_without_guard_rails_or_a_delay_it_lends_all_that_is_possible(replay):
    result = replay([8, 8, 9, 40, 80, 16, 0], rails=NO_GUARD_RAILS | {"minOnlineNodes": 0})

    assert result.lent.tolist() == result.possible.tolist() == [9, 9, 8, 5, 0, 8, 10]
    assert (result.pod_minutes_waited, result.node_hours_lent) == (0, 49 / 60)


def test_pods_wait_out_the_delay_and_no_further_node_is_reclaimed_for_them(replay):
    result = replay([8, *[20] * 14], delay=12 * 60)

    assert result.waiting.tolist() == [0, *[12] * 12, 0, 0]
    assert result.lent.tolist() == [9, *[7] * 14]
    assert result.waits() == [(result.time(1), 12, 12, 144, 12)]


def test_on_a_long_ramp_each_pod_waits_only_for_the_delay(replay):
    (wait,) = replay([8, *range(16, 73, 8), 72, 72, 72], delay=3 * 60).waits()

    assert (wait.minutes, wait.most_pods, wait.longest) == (10, 24, 3)


def test_the_cooldown_and_the_drain_budget_pace_the_loans(replay):
    result = replay([*[40] * 14, 64, *[56] * 4], rails=NO_GUARD_RAILS | {"cooldown": "3m", "maxDrainsPerRun": 1})

    assert result.lent.tolist() == [1, 2, 3, 4, *[5] * 10, 2, 2, 2, 3, 3]
    assert result.online_evictions >= 4


@pytest.mark.parametrize(("kind", "empties_nodes"), [(None, False), ("ReplicaSet", True), ("StatefulSet", True)])
def test_a_workload_shrinks_as_its_controller_would(replay, kind, empties_nodes):
    """The newest pods are on the reclaimed nodes. Only a ReplicaSet with an owner thins the fullest nodes first."""
    before, after = (replay([*[24] * 10, 44, 44, last], kind=kind) for last in (44, 24))

    assert (before.lent[-1], after.lent[-1]) == (4, 7)
    assert (after.online_evictions == before.online_evictions) == empties_nodes


def test_a_window_brings_nodes_back_with_no_change_in_demand(replay):
    window = {"name": "peak", "start": "00:06", "end": "00:08", "timeZone": "UTC", "minOnlineNodes": 6}

    assert replay([8] * 10, rails=NO_GUARD_RAILS | {"windows": [window]}).lent.tolist() == [*[9] * 6, 4, 4, 9, 9]


def test_other_pods_hold_their_nodes_and_an_ended_offline_pod_comes_back(replay):
    others = [objects.anchor("n0009"), objects.pod("batch-1", side="offline", cpu=8)]

    result = replay([8, 80, 8, 80], others=others)

    assert (result.lent.tolist(), result.offline_evictions) == ([9, 0, 9, 0], 2)


def test_a_pod_that_no_node_could_take_is_not_counted_as_waiting(replay):
    assert replay([8, 8], others=[objects.pod("huge-1", cpu=64)]).pod_minutes_waited == 0


def test_the_triggers_skip_no_minute_in_which_the_planner_would_move(replay):
    counts = np.ceil(rhythm(1, np.random.default_rng(1), noise=0.05)[::12] * 60).astype(int)

    some, every = (replay(counts, rails={}, delay=120, every_minute=each) for each in (False, True))

    assert len(set(every.lent.tolist())) > 4
    assert (some.lent.tolist(), some.waiting.tolist()) == (every.lent.tolist(), every.waiting.tolist())


def test_a_large_pool_is_planned_less_often_and_lends_nearly_as_much(replay):
    counts = np.ceil(rhythm(1, np.random.default_rng(1))[1200::2] * 400).astype(int)

    some, every = (replay(counts, rails={}, nodes=60, every_minute=each) for each in (False, True))

    assert np.ptp(every.lent) > 20
    assert some.node_hours_lent == pytest.approx(every.node_hours_lent, rel=0.02)


def mornings(last):
    """Each day's load jumps at 08:00. The last day, which ends at 08:30, goes on as `last` from 08:00."""
    day = [*[16] * 480, *[56] * 120, *[16] * 840]
    return [*day * 4, *day[:480], *[last] * 30]


def test_the_forecast_reclaims_before_the_morning_and_cannot_see_the_future(replay):
    options = {"delay": 300, "first": 4 * 1440 + 450}

    blind, usual, quiet = (
        replay(mornings(last), rails={"forecast": is_on}, **options)
        for last, is_on in ((56, False), (56, True), (16, True))
    )

    assert blind.pod_minutes_waited > 100
    assert usual.pod_minutes_waited < blind.pod_minutes_waited / 2
    assert (usual.lent <= blind.lent).all()
    assert usual.lent[:30].tolist() == quiet.lent[:30].tolist()


def test_no_node_is_lent_shortly_before_the_forecast_takes_it_back(replay):
    """Each day's load has a dip of a quarter of an hour before 08:00, and a long one after 10:00."""
    day = [*[56] * 465, *[16] * 15, *[56] * 120, *[16] * 120, *[56] * 720]

    rails = NO_GUARD_RAILS | {"cooldown": "10m"}

    blind, usual = (
        replay([*day * 4, *day[:660]], rails=rails | {"forecast": is_on}, first=4 * 1440 + 450)
        for is_on in (False, True)
    )

    assert (blind.lent[:30].max(), usual.lent[:30].max()) == (8, 3)
    assert usual.lent[-1] >= 7


BATCH = [objects.pod(f"batch-{number}", side="offline", cpu=8) for number in range(10)]


def swings(hours):
    """Up or down by one node every six minutes."""
    return [*[40] * 6, *[48] * 6] * (5 * hours)


def test_demand_that_swings_by_a_node_ends_few_batch_pods(replay):
    result = replay(swings(24), rails={}, others=BATCH)

    assert 0 < result.offline_evictions <= 24
    assert result.pod_minutes_waited == 0


def test_an_evenings_fall_is_lent_during_the_back_off(replay):
    calm = replay([16] * 30, rails={}, others=BATCH)

    result = replay([*swings(6), *[16] * 300], rails={}, others=BATCH)

    assert result.lent[6 * 60 + 20] >= calm.lent[-1] - 1
    assert result.lent[-1] == calm.lent[-1]


def test_the_triggers_know_when_a_back_off_ends(replay):
    some, every = (replay(swings(3), rails={}, others=BATCH, every_minute=is_on) for is_on in (False, True))

    assert every.offline_evictions > 1
    assert some.lent.tolist() == every.lent.tolist()


def test_the_triggers_see_room_that_no_pod_can_use(replay):
    """Each node has half a CPU left over."""
    gaps = [objects.daemon(f"log-{number}", f"n{number:04}", cpu="500m") for number in range(10)]
    rails = NO_GUARD_RAILS | {"headroom": "5%"}

    some, every = (replay([39, 40, 41, 42], rails=rails, others=gaps, every_minute=is_on) for is_on in (False, True))

    assert some.lent.tolist() == every.lent.tolist() == [4, 4, 3, 3]
