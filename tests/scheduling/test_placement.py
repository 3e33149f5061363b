"""Where pods land, one after another. Single verdicts are checked against the real scheduler in tests/e2e."""

from random import Random

import numpy as np
import pytest

from slackwater.scheduling.allocation import Allocation
from slackwater.scheduling.arrays import mask_of
from slackwater.scheduling.node_filters import NodeTable
from slackwater.scheduling.placement import NOWHERE, place
from slackwater.scheduling.pod_index import UNBOUND, PodIndex
from testkit.objects import HOSTNAME, ZONE, node, pod, pod_affinity, spread, state_of

NODES = [node("a1", cpu=16), node("a2"), node("b1", zone="b", cpu=4)]


def landings(count, *items, siblings=None, **options):
    state = state_of([*NODES, *items, pod("web-new", side=None, **options)])
    pod_index = PodIndex(state)
    (shape,) = (group.shape for group in pod_index.groups if group.nodes == [UNBOUND])
    targets = place(Allocation.of(pod_index, NodeTable(state.nodes)), shape, [UNBOUND] * count, siblings)
    return [None if target == NOWHERE else pod_index.node_names[target] for target in targets]


def test_each_pod_takes_the_least_allocated_node_until_none_has_room():
    assert landings(8, cpu=4) == ["a1", "a2", "a1", "a1", "b1", "a2", "a1", None]


def test_the_default_profile_spreads_a_workload_where_room_alone_would_not():
    assert landings(3, memory="1Mi") == ["a1", "a2", "a1"]
    assert landings(3, memory="1Mi", siblings=iter([np.zeros(3)] * 3)) == ["a1", "b1", "a2"]


@pytest.mark.parametrize(
    ("rule", "expected"),
    [
        ({"affinity": pod_affinity("web", anti=True)}, ["a1", "a2", "b1", None]),
        ({"affinity": pod_affinity("web", ZONE, anti=True)}, ["a1", "b1", None, None]),
        ({"affinity": pod_affinity("web")}, ["a1"] * 4),
        ({"affinity": pod_affinity("db", ZONE)}, [None] * 4),
        ({"topologySpreadConstraints": spread("web")}, ["a1", "b1", "a2", None]),
    ],
)
def test_a_pod_counts_those_that_landed_before_it(rule, expected):
    assert landings(4, cpu=4, **rule) == expected


def test_a_finished_pod_takes_no_room_and_a_terminating_one_does():
    old_pods = [pod("old-1", "a1", cpu=16, terminating=True), pod("old-2", "a2", cpu=8, phase="Succeeded")]

    assert landings(2, *old_pods, cpu=8) == ["a2", None]


def test_pods_that_differ_only_in_age_are_judged_once():
    pods = [pod(f"web-{number}", "a1") for number in range(3)]
    for number, each in enumerate(pods):
        each["status"]["conditions"][0]["lastTransitionTime"] = f"2026-01-0{number + 1}T00:00:00Z"

    assert len(PodIndex(state_of([*NODES, *pods])).groups) == 1


@pytest.mark.parametrize("seed", range(30))
def test_a_pod_with_sure_places_fits_after_a_lost_node_and_any_arrivals(seed):
    chance, apps = Random(seed), ["web", "db", "api", "log", "ads", "pay"]

    def rule():
        app, key = chance.choice(apps), chance.choice([HOSTNAME, ZONE, ZONE])
        affinities = ({"affinity": pod_affinity(app, key, anti=anti)} for anti in (True, False))
        return chance.choice([{}, *affinities, {"topologySpreadConstraints": spread(app, key, minDomains=seed % 4)}])

    nodes = [node(f"n{n:02}", zone=chance.choice("ab"), cpu=chance.choice([4, 8])) for n in range(12)]
    options = {app: {"side": None, "cpu": chance.choice([1, 3])} | rule() for app in apps}
    pods = [pod(f"{app}-{n}", f"n{chance.randrange(12):02}", **options[app]) for app in apps for n in range(3)]
    state = state_of([*nodes, *pods])
    pod_index = PodIndex(state)
    live = Allocation.of(pod_index, NodeTable(state.nodes))

    for shape in pod_index.shapes:
        for lost in range(12) if (places := live.sure_places(shape)) > 1 else ():
            after = live.copy(absent=mask_of([lost], 12))
            after.shift(((group.shape, [lost] * group.nodes.count(lost)) for group in pod_index.groups), -1)
            for _ in range(places - 2):
                after.shift([(chance.choice(pod_index.shapes), [int(after.fits(shape).argmax())])], +1)
            assert after.fits(shape).any()
