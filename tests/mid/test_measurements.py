"""Mid from Prometheus: what a node offers, when it keeps or loses that, and which Mid pods must go."""

import math
from datetime import timedelta

import msgspec
import pytest
from msgspec.structs import replace

from slackwater.changes import Cause
from slackwater.declaration.colocation import MidSource
from slackwater.kube.pods import DO_NOT_DISRUPT, SAFE_TO_EVICT
from slackwater.kube.usage import CPU_SERIES, Usage
from slackwater.mid.marks import MID_CPU, MID_MEMORY, MidValues
from slackwater.mid.planner import plan_mid
from slackwater.mid.prediction import MARGIN_PERCENT
from testkit import objects
from testkit.objects import NOW
from testkit.tide import pool
from tests.mid import builders
from tests.mid.builders import applied, edited
from tests.support.usage import DAY, GI, hours, mid_pod, node, production, usage

WEB = production("web-1", 80)
STEADY = [(WEB, hours(20))]
DOWN = Usage(fault="it is down")


def plan(measured, *objects, minutes_later=0, source=MidSource.PROMETHEUS, pools=(), **settings):
    cluster = replace(builders.cluster(**settings), mid_source=source, pools=pools)
    state = builders.state(*objects, *([] if any(each["kind"] == "Node" for each in objects) else [node()]))
    state = state.observed(usage=measured)
    return plan_mid(cluster, state, stack="prod", now=NOW + timedelta(minutes=minutes_later))


def cores(*arguments, **options):
    values = plan(*arguments, **options).nodes["n1"]
    return values and values.cpu / 1000


def left_of(requests, peak):
    return pytest.approx(requests - peak * (1 + MARGIN_PERCENT / 100), abs=0.002)


@pytest.fixture
def published():
    return applied(node(), plan(usage({"web-1": 20}, STEADY), WEB))


def test_the_offer_is_the_requests_less_the_predicted_peak_and_obeys_the_settings():
    measured = usage({"web-1": 20}, STEADY)

    assert cores(measured, WEB) == left_of(80, 20)
    assert cores(measured, WEB, midCPUThresholdPercent=30) == 30
    assert cores(measured, WEB, midUnallocatedPercent=50) == left_of(90, 20)
    assert cores(usage({"web-1": 20, "": 70}, STEADY), WEB) == 30
    assert (
        cores(measured, WEB, node(annotations={"node.koordinator.sh/colocation-strategy": '{"enable":false}'})) is None
    )


@pytest.mark.parametrize(
    ("history", "now", "peak"),
    [
        (hours(20, at={24: 60}), 20, 60),  # at this hour yesterday
        (hours(20, at={167: 60}), 20, 60),  # in the next hour, a week ago
        (hours(20, at={1: 60}), 20, 60),
        (hours(20), 60, 60),
        (hours(20, at={36: 60}), 20, 30),  # at another hour, it counts for a quarter
        (hours(20, at={12: 60}, known=25), 20, 60),  # with one day, the other six are assumed to be at their worst
        (hours(20, at={0: math.nan, 36: 60}), 20, 30),  # the running hour is not
    ],
)
def test_the_prediction(history, now, peak):
    assert cores(usage({"web-1": now}, [(WEB, history)]), WEB) == left_of(80, peak)


def test_workloads_that_peak_at_different_hours_share_their_room():
    day, night = production("day-1", 40), production("night-1", 40)
    history = [(day, hours(10, at={30: 30})), (night, hours(10, at={42: 30}))]

    assert cores(usage({"day-1": 10, "night-1": 10}, history), day, night) == left_of(80, 25)


def test_a_new_pod_has_its_workloads_history_and_one_without_any_counts_in_full():
    rolled = production("web-b2-x", 80, owner="ReplicaSet", age=5)
    earlier = [(production("web-a1-x", 80, owner="ReplicaSet"), hours(20))]
    new, greedy = production("new-1", 10), production("greedy-1", 0)

    assert cores(usage({"": 1}, earlier), rolled) == 47.2  # four fifths of 59
    assert cores(usage({"web-1": 20}, [(WEB, hours(20, known=23))]), WEB) == 0
    assert cores(usage({"web-1": 20, "new-1": 1}, STEADY), WEB, new) == left_of(80, 20)
    assert cores(usage({"web-1": 20, "greedy-1": 5}, STEADY), WEB, greedy) == left_of(75, 20)
    assert cores(usage({"web-1": 20}, [*STEADY, (new, hours(1))]), WEB, new) == left_of(80, 20)


@pytest.mark.parametrize(("days", "share"), [(0, 0.8), (3.5, 0.9), (7, 1), (-1, 0.8)])
def test_a_new_revision_earns_its_last_fifth_over_a_week(days, share):
    assert cores(usage({"web-1": 20}, STEADY), production("web-1", 80, age=days * DAY)) == pytest.approx(59 * share)


@pytest.mark.parametrize(("revision", "offer"), [("old", 59), ("new", 59 * 0.95)])
def test_a_revision_is_as_old_as_its_oldest_pod_and_weighs_as_much_as_it_requests(revision, offer):
    def db(name, revision, **options):
        return production(name, 20, labels={"controller-revision-hash": revision}, **options)

    pods = production("web-1", 60), db("db-1", revision, age=5), db("db-2", "old", on="n2")
    measured = usage({"web-1": 10, "db-1": 10}, [(pod, hours(10)) for pod in pods])

    assert cores(measured, *pods) == pytest.approx(offer)


def test_no_memory_is_offered_whose_use_would_cause_an_eviction():
    full = production("web-1", 100)

    assert plan(usage({"web-1": 20}, STEADY), full).nodes["n1"].memory == 60 * GI
    assert plan(usage({"web-1": 20, "": 86}, STEADY), full).nodes["n1"] == MidValues(0, 0)


@pytest.mark.parametrize(
    ("measured", "reason"),
    [
        (usage({"web-1": 20}, STEADY, age=16 * 60), "its usage in Prometheus is stale"),
        (usage({}, STEADY), "no recent CPU and memory usage for it"),
        (usage({}, STEADY, missing=(CPU_SERIES,)), f"no {CPU_SERIES}"),
        (usage({"": 30}, STEADY), "no recent usage for most of its pods"),
        (usage({"web-1": 20}, STEADY, owners_at=0), "no kube_pod_owner"),
        (usage({"web-1": 20}, STEADY, owners_at=NOW.timestamp() - 16 * 60), "kube_pod_owner is stale"),
    ],
)
def test_old_missing_or_partial_data_withdraws_mid_and_evicts_nothing(published, measured, reason):
    planned = plan(measured, published, WEB, mid_pod("job-1", 50, age=0))

    assert (planned.nodes, planned.shortages, planned.unmeasured) == ({"n1": None}, {}, ("n1",))
    assert reason in planned.warnings[0]


def test_a_node_that_is_late_or_a_prometheus_that_is_down_changes_nothing_until_it_is_stale(published):
    assert plan(usage({"web-1": 20}, STEADY, age=14 * 60), published, WEB).changes == ()
    for measured in (DOWN, usage({"web-1": 20}, peaks=None, now=NOW + timedelta(minutes=14))):
        blip, outage = (plan(measured, published, WEB, minutes_later=each) for each in (14, 16))

        assert (blip.changes, "Mid stays as it is" in blip.warnings[0]) == ((), True)
        assert (outage.nodes, outage.stale_since) == ({"n1": None}, {"n1": NOW + timedelta(minutes=15)})
    assert plan(None, published, WEB, minutes_later=999).changes == ()


def test_a_command_that_cannot_reach_prometheus_trusts_a_watcher_but_the_watcher_not_itself(published):
    lately, early = NOW + timedelta(minutes=59), NOW + timedelta(minutes=40)

    assert cores(replace(DOWN, watched_at=lately), published, WEB, minutes_later=60)
    assert cores(replace(DOWN, reading_since=lately), published, WEB, minutes_later=60)
    assert cores(replace(DOWN, watched_at=lately, reading_since=early), published, WEB, minutes_later=60) is None
    assert cores(usage({"web-1": 20}, now=lately, peaks=None, reading_since=early), published, WEB, minutes_later=60)


def test_without_a_watcher_one_mark_is_renewed_so_that_a_later_blip_is_known_for_one(published):
    def later(minutes, **fields):
        measured = usage({"web-1": 20}, STEADY, now=NOW + timedelta(minutes=minutes), **fields)
        return plan(measured, published, WEB, minutes_later=minutes)

    assert later(7).changes == later(8, watched_at=NOW + timedelta(minutes=8)).changes == ()
    assert [change.cause for change in later(8).changes] == [Cause.DEMAND]
    assert plan(DOWN, applied(published, later(8)), WEB, minutes_later=20).changes == ()


def test_an_edit_is_undone_and_a_lower_cap_holds_even_in_a_blip(published):
    raised = edited(published, {MID_CPU: "99000"}, by="kubectl")

    assert cores(DOWN, raised, WEB) == left_of(80, 20)
    assert cores(DOWN, published, WEB, midCPUThresholdPercent=10) == 10


def test_a_change_of_source_is_a_change_in_git_and_koordlets_marks_know_nothing_of_it(published):
    metric = builders.metric(cpu="59", memory="59Gi", updateTime=NOW.isoformat())
    back = plan(None, published, WEB, metric, source=MidSource.KOORDLET)

    assert {change.cause for change in back.changes} == {Cause.DECLARATION}
    assert "prometheus" not in back.goal.pending[0].mark.encode()


def victims(used, *pods, history=STEADY, age=0, **settings):
    shortage = plan(usage(used, history, age=age), WEB, *pods, **settings).shortages.get("n1")
    return shortage and [key.removeprefix("shop/") for key in shortage.victims()]


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"priority": -20}, {"priority": -10, "age": 1}),
        ({"age": 60}, {"age": 600}),
        ({"age": 600}, {"age": 60, "owner": None}),
        ({"priority": 100}, {"annotations": {SAFE_TO_EVICT: "false"}}),
        ({"priority": 100}, {"annotations": {SAFE_TO_EVICT: "on-completion"}}),
        ({"annotations": {DO_NOT_DISRUPT: "false"}}, {"priority": 100}),
        ({"priority": 100, "terminating": 3600}, {}),
    ],
)
def test_above_the_threshold_the_least_valuable_pod_goes_and_no_more(first, second):
    pods = mid_pod("a-1", 10, **second), mid_pod("b-1", 10, **first)
    used = {"web-1": 20, "a-1": 10, "b-1": 10}

    assert victims(used | {"": 85}, *pods) is None
    assert victims(used | {"": 86}, *pods) == ["b-1"]
    assert victims(used | {"": 91}, *pods) == ["b-1", "a-1"]
    assert victims(used | {"": 91}, *pods, age=400) is None


def test_a_pod_that_uses_more_than_it_holds_goes_first_even_with_no_root_cgroup():
    pods = mid_pod("hog-1", 10), mid_pod("small-1", 10, age=1), mid_pod("tiny-1", 1, priority=-99)

    assert victims({"web-1": 20, "hog-1": 58, "small-1": 10, "tiny-1": 1}, *pods) == ["hog-1"]


@pytest.mark.parametrize(
    "other",
    [
        production("x-1", 0, priority=-99),
        production("x-1", 1, priority=7500, labels={"koordinator.sh/priority-class": "koord-mid"}),
        production("x-1", 10, requests={MID_CPU: "100", MID_MEMORY: "64Mi"}),  # for a sidecar
        mid_pod("x-1", 10, priority=9000),
        mid_pod("x-1", 10, labels={"koordinator.sh/priority-class": "koord-prod"}),
        mid_pod("x-1", 10, owner="DaemonSet"),
    ],
)
def test_no_production_pod_is_ever_a_victim(other):
    assert victims({"web-1": 20, "x-1": 70, "job-1": 1, "": 99}, other, mid_pod("job-1", 1)) == ["job-1"]


@pytest.mark.parametrize(("size", "priority"), [(1, 0), (10, 0), (20, -10)])
def test_ordinary_requests_alone_do_not_make_a_mid_pod_production(size, priority):
    job = production("job-1", size, requests={MID_CPU: "10000", MID_MEMORY: "10Gi"}, priority=priority)

    assert victims({"web-1": 20, "job-1": 70}, job) == ["job-1"]


def test_a_pod_that_tide_protects_goes_last():
    pods = mid_pod("a-1", 10, age=1), mid_pod("b-1", 10)
    pools = (pool(protected=[{"selector": {"matchLabels": {"app": "a"}}}]),)

    assert victims({"web-1": 20, "a-1": 10, "b-1": 10, "": 86}, *pods, pools=pools) == ["b-1"]


@pytest.mark.parametrize(("seconds_ago", "is_short"), [(30, True), (200, False)])
def test_the_last_sample_of_a_pod_that_has_crashed_fills_no_node(seconds_ago, is_short):
    measured = usage({"web-1": 20, "job-1": 10, "": 35}, STEADY)
    measured.samples["n1"] |= usage({"leak-1": 60}, age=seconds_ago).samples["n1"]
    pods = WEB, production("leak-1", 60), mid_pod("job-1", 10)

    assert bool(plan(measured, *pods).shortages) == is_short


@pytest.mark.parametrize(
    ("web", "used", "history"),
    [
        (production("web-1", 80, age=5), {"web-1": 20}, hours(20)),
        (WEB, {"web-1": 20}, hours(20, at={1: math.nan, 36: 40})),
        (WEB, {}, hours(20)),
    ],
    ids=["a rollout", "an hour that was not measured", "a pod that is not measured"],
)
def test_doubt_lowers_the_offer_but_evicts_nothing(web, used, history):
    planned = plan(usage(used | {"job-1": 1}, [(WEB, history)]), web, mid_pod("job-1", 1, cpu=58))

    assert (planned.nodes["n1"].cpu < 48_000, planned.shortages) == (True, {})


def test_what_a_stopping_or_departed_pod_uses_counts_as_freed_unless_it_is_stuck():
    used, staying = {"web-1": 20, "a-1": 10, "b-1": 10, "": 90}, mid_pod("a-1", 10)

    assert victims(used, staying, mid_pod("b-1", 10, terminating=30)) is None
    assert victims(used, staying) is None
    assert victims(used, staying, mid_pod("b-1", 10, terminating=-120)) == ["a-1"]


def test_pods_that_hold_more_than_the_node_can_spare_go_but_their_own_use_is_no_reason():
    pods = [mid_pod(f"job-{n}", 14, age=n) for n in (1, 2, 3, 4)]
    used = {f"job-{n}": 14 for n in (1, 2, 3, 4)}

    assert plan(usage(used | {"web-1": 20}, STEADY), WEB, *pods).nodes["n1"].memory == 24 * GI
    assert victims(used | {"web-1": 20}, *pods) is None
    assert victims(used | {"web-1": 20}, *pods, history=[(WEB, hours(46))]) is None  # within resourceDiffThreshold
    assert victims(used | {"web-1": 20}, *pods, history=[(WEB, hours(65))]) == ["job-1", "job-2"]
    assert victims(used | {"web-1": 20}, *pods, midCPUThresholdPercent=3) == ["job-1"]
    assert victims(used | {"web-1": 20}, *pods, history=[(WEB, hours(20, known=2))]) is None


def test_a_shortage_cuts_the_offer_and_survives_being_saved(published):
    planned = plan(usage({"web-1": 20, "job-1": 70}, STEADY), published, WEB, mid_pod("job-1", 10))

    assert planned.cuts["n1"].mark.values == MidValues(0, 0)
    assert planned.warnings == (
        "node n1: it uses 90% of its memory, above the threshold of 85%, so `watch` evicts shop/job-1",
    )
    assert msgspec.json.decode(msgspec.json.encode(planned), type=type(planned)) == planned


@pytest.mark.parametrize(("newcomer", "evicted"), [(0, None), (50, None), (90, ["job-1"])])
def test_a_neighbour_that_leaves_ends_the_offer_and_only_one_that_needs_the_room_evicts(newcomer, evicted):
    pods = production("new-1", newcomer, age=5), mid_pod("job-1", 20, cpu=20)
    planned = plan(usage({"new-1": 0, "job-1": 20}, STEADY), *pods)

    shortage = planned.shortages.get("n1")
    assert planned.nodes["n1"] == MidValues(0, 0)
    assert (shortage and [key.removeprefix("shop/") for key in shortage.victims()]) == evicted


@pytest.mark.parametrize(
    ("whose", "figure"),
    [
        ("shop/web-1", {"cpu": 2_000_000}),
        ("shop/web-1", {"cpu": 105_000}),  # with the Mid pod's, more than the node has
        ("shop/web-1", {"memory": 2000 * GI}),
        ("shop/web-1", {"memory": 95 * GI}),
        ("shop/job-1", {"memory": 2000 * GI}),
        ("", {"memory": 2000 * GI}),
    ],
)
def test_a_sample_that_the_node_cannot_have_produced_evicts_nothing(whose, figure):
    measured = usage({"web-1": 20, "job-1": 20, "": 40}, STEADY)
    measured.samples["n1"][whose] = measured.samples["n1"][whose]._replace(**figure)

    assert plan(measured, WEB, mid_pod("job-1", 20, cpu=20)).shortages == {}


def test_an_impossible_cpu_figure_does_not_hide_that_memory_is_short():
    measured = usage({"web-1": 70, "job-1": 20}, STEADY)
    measured.samples["n1"]["shop/web-1"] = measured.samples["n1"]["shop/web-1"]._replace(cpu=2_000_000)

    assert plan(measured, WEB, mid_pod("job-1", 20)).shortages["n1"].victims() == ["shop/job-1"]


@pytest.mark.parametrize("hours_ago", [0, 1, 24, 36])
def test_an_impossible_hour_neither_evicts_nor_lowers_the_offer(hours_ago):
    history = [(WEB, hours(20, at={hours_ago: 2000}))]

    assert victims({"web-1": 20, "job-1": 1}, mid_pod("job-1", 20, cpu=20), history=history) is None
    assert cores(usage({"web-1": 20}, history), WEB) == left_of(80, 20)


class TestALentNode:
    def offer(self, *pods, role="offline", taints=None, **options):
        made = objects.node("n1", role, taints=taints, cpu=100, memory="100Gi")
        cluster = replace(builders.cluster(), mid_source=MidSource.PROMETHEUS, pools=(pool(),))
        state = builders.state(made, WEB, *pods).observed(usage=usage({"web-1": 20}, STEADY))
        return plan_mid(cluster, state, stack="prod", now=NOW, **options).nodes["n1"]

    @pytest.mark.parametrize("role", ["offline", "reserve-offline"])
    def test_offers_nothing_that_no_mid_pod_could_use(self, role):
        assert self.offer(mid_pod("job-1", 1, on=None), role=role) is None

    def test_offers_nothing_while_its_taint_awaits_repair(self):
        assert self.offer(taints=[]) is None

    def test_offers_mid_to_pods_that_tolerate_its_taint(self):
        assert self.offer(mid_pod("job-1", 1, on=None, tolerations=[objects.toleration(objects.LENT_TAINT)]))

    def test_goes_by_the_role_that_the_same_plan_gives_it(self):
        assert self.offer(moved={"n1": False})
        assert self.offer(role="online", moved={"n1": True}) is None
