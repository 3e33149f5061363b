"""The watcher's full runs, reclaims and withdrawals."""

import json

import pytest
from prometheus_client import REGISTRY

from slackwater.engine.runner import LockedError, NamesakePreview, StoppedError, UpdateError
from slackwater.kube.api.client import ClusterError
from slackwater.kube.kinds import LEASES
from slackwater.kube.nodes import NODES
from slackwater.mid.marks import MID_CPU, MID_MEMORY
from slackwater.report.preview import PackViolation
from slackwater.watch.back_off import back_off
from slackwater.watch.reclaimer import STANDBY_PATIENCE
from testkit.objects import NOW, node, pod
from testkit.project import pool_manifest
from tests.support.offline import marked, node_metric
from tests.watch.harness import PERIOD, Harness


@pytest.fixture
def start(offline):
    return lambda: Harness(offline.path)


@pytest.fixture
def watch(start):
    """After its first full run."""
    watch = start()
    watch.run()
    assert watch.engine.runs == ["full"]
    watch.engine.runs.clear()
    return watch


def test_a_waiting_pod_gets_one_node_at_once_and_the_next_full_run_records_it(watch):
    watch.cluster.add(pod("batch-1", "n2", side="offline"), pod("batch-2", "n3", side="offline", priority=5))

    watch.add_demand()

    assert (watch.lent, watch.engine.runs) == (["n3"], [])
    assert [each["metadata"]["name"] for each in watch.cluster.all("pods")] == ["batch-2", "web-1", "web-2"]
    watch.run(PERIOD)
    assert (watch.lent, watch.engine.runs) == (["n3"], ["full"])


def test_a_reclaims_event_is_posted_only_after_the_burst(watch):
    watch.add_demand()
    assert (watch.lent, watch.cluster.all("events")) == (["n3"], [])

    watch.run(3)

    assert [(each["involvedObject"]["name"], each["reason"]) for each in watch.cluster.all("events")] == [
        ("n2", "Reclaimed")
    ]


def test_a_reclaim_does_not_wait_for_a_full_run(start):
    watch, lent_meanwhile = start(), []
    watch.engine.error = UpdateError("it failed, so it runs again in five seconds")
    watch.run()

    def during_update():
        watch.add_demand()
        lent_meanwhile.extend(watch.lent)

    watch.engine.error, watch.engine.during_update = None, during_update
    watch.run(5)

    assert lent_meanwhile == ["n3"]


def test_a_pod_that_no_reclaim_serves_brings_one_full_run_forward(watch):
    watch.engine.runs.clear()
    watch.cluster.add(node("n4"))
    watch.run(10)
    assert watch.engine.runs == []

    watch.cluster.add(pod("huge-1", cpu=64))
    watch.run(30)

    assert watch.engine.runs == ["full"]


def test_a_pod_whose_place_is_taken_by_another_gets_a_node(watch):
    watch.add_demand()
    watch.cluster.add(pod("other-1", "n2", cpu=8))

    watch.run(0.1)

    assert watch.lent == []


def test_a_failed_write_is_tried_again(watch):
    def refuse_once(method, path, query):
        if method == "PATCH" and "/nodes/" in path:
            watch.cluster.before_request = lambda *_: None
            raise ClusterError("east", "it is busy", 500)

    watch.cluster.before_request = refuse_once
    watch.add_demand()
    assert watch.lent == ["n2", "n3"]

    watch.run(1)

    assert watch.lent == ["n3"]


def test_a_standby_reclaims_when_the_leader_has_not(start):
    watch = start()
    spec = {"holderIdentity": "another", "leaseDurationSeconds": 3600, "renewTime": NOW.isoformat()}
    lease = {"kind": LEASES.name, "metadata": {"name": "slackwater-watch-prod", "namespace": "kube-system"}}
    watch.cluster.add(lease | {"spec": spec})
    watch.add_demand()
    watch.run(STANDBY_PATIENCE - 1)
    assert watch.lent == ["n2", "n3"]

    watch.run(1)

    assert (watch.lent, watch.engine.runs) == (["n3"], [])


def test_a_guard_rail_alone_reclaims_only_once_a_period(start, offline):
    offline.declare(rails={"headroom": "10%"})
    watch = start()
    watch.cluster.add(pod("web-1", "n1", cpu=4))
    watch.run()
    watch.cluster.add(pod("surge-1", "n1", cpu=4))
    watch.run(PERIOD - 1)
    assert watch.lent == ["n2", "n3"]

    watch.run(1)

    assert watch.lent == ["n3"]


def test_a_full_run_that_would_write_first_finds_what_a_lagging_cache_has_missed(watch, capsys):
    watch.run(PERIOD)
    watch.cluster.add(node("n4"))
    watch.cache.is_behind = True
    watch.cluster.add(node("n5"))

    watch.run(PERIOD)

    assert "applying: 2 nodes lent" in capsys.readouterr().err


def test_an_idle_full_run_has_nothing_proven(start, offline):
    fleet = json.loads((offline.path / "stacks/prod/fleet.yaml").read_text())
    offline.write("stacks/prod/fleet.yaml", fleet | {"observeOnly": ["tide"]})  # the fake engine writes nothing
    watch = start()
    watch.run(PERIOD)
    watch.cache.confirmed.clear()

    watch.run(10 * PERIOD)

    assert watch.cache.confirmed == []
    assert watch.watcher.status().runs.last_success == watch.clock.now()


def test_a_pod_that_still_waits_has_the_watches_checked(watch):
    watch.cluster.add(pod("web-2", "n2", cpu=8), pod("web-3", "n3", cpu=8))
    watch.cluster.add(marked(node("n2", "online")), marked(node("n3", "online")))
    watch.add_demand("web-4")
    watch.cache.is_behind = True
    watch.cluster.on_change = lambda: None
    watch.cluster.add(marked(node("n4", "offline")))

    watch.run(11)

    assert watch.lent == []


def due_seconds():
    return REGISTRY.get_sample_value("slackwater_reclaim_due_seconds", {"cluster": "east"})


def test_the_due_metric_rises_while_no_check_gets_to_a_waiting_pod(watch):
    watch.cluster.add(pod("web-2", cpu=8))

    watch.clock.advance(100)
    assert due_seconds() == 100

    watch.run()
    assert (due_seconds(), watch.lent) == (0, ["n3"])


def test_the_due_metric_rises_while_the_periodic_check_is_stuck(watch):
    watch.clock.advance(PERIOD + 100)

    assert due_seconds() == 100


def test_a_reclaim_stays_due_when_the_cluster_can_no_longer_be_read(watch):
    def refuse_writes(method, *_):
        if method == "PATCH":
            raise ClusterError("east", "it is busy", 500)

    watch.cluster.before_request = refuse_writes
    watch.add_demand()
    watch.cluster.is_down = True
    watch.cluster.on_change()

    watch.run(100)

    assert (due_seconds(), watch.watcher.status().clusters["east"].is_reachable) == (100, False)


def series(name):
    return [sample.labels for family in REGISTRY.collect() for sample in family.samples if sample.name == name]


def test_no_series_outlives_its_pool(watch, offline):
    assert {labels["pool"] for labels in series("slackwater_nodes")} == {"general"}
    offline.write("stacks/prod/east.yaml", pool_manifest("renamed"))

    watch.run(2 * PERIOD)

    assert {labels["pool"] for labels in series("slackwater_nodes")} == {"renamed"}


def test_mid_is_withdrawn_when_its_metrics_are_stale_and_not_when_only_the_cache_is(start, offline):
    offline.declare(mid={"enable": True})
    watch, offer = start(), {MID_CPU: "2000", MID_MEMORY: "4Gi"}
    watch.cluster.add(marked(node("n1", "online", resources=offer), mid={"enable": True}))
    watch.cluster.add(node_metric("n1", minutes_old=14.5))
    watch.run()
    watch.cache.is_behind = True
    watch.cluster.add(node_metric("n1", minutes_old=13.5))

    watch.run(PERIOD)
    assert MID_CPU in watch.cluster.get(NODES, "n1").status.allocatable

    watch.run(PERIOD)
    assert MID_CPU not in watch.cluster.get(NODES, "n1").status.allocatable


def test_failed_runs_back_off_until_one_succeeds(start):
    watch, times = start(), []
    watch.engine.error = UpdateError("failed")
    watch.engine.during_update = lambda: times.append(watch.clock.elapsed)
    watch.run(30)
    watch.engine.error = None

    watch.run(PERIOD)

    assert times == [0, 5, 15, 35]


@pytest.fixture
def failing(start):
    """Its updates have failed for long enough to wait five minutes, and one has just failed."""
    watch = start()
    watch.engine.error = UpdateError("one object is refused")
    watch.run(5 + 10 + 20 + 40 + 80 + 160)
    assert len(watch.engine.runs) == 7
    watch.engine.runs.clear()
    return watch


def test_only_what_has_failed_waits_for_the_back_off(failing):
    failing.run(PERIOD)
    assert failing.engine.runs == []

    failing.cluster.edit(NODES, "n2", {"spec": {"taints": None}})
    failing.run(PERIOD)
    assert failing.engine.runs == ["full"]

    failing.run(3 * PERIOD)
    assert failing.engine.runs == ["full"]


def test_a_new_declaration_resets_the_back_off(failing, offline):
    offline.declare(rails={"cooldown": "7m"})

    failing.run(PERIOD + 5)

    assert failing.engine.runs == ["full", "full"]


def test_another_cause_resets_the_back_off(failing):
    failing.engine.error = LockedError("prod", [])

    failing.run(300 + 5)

    assert failing.engine.runs == ["full", "full"]


def test_a_watcher_whose_stack_has_a_namesake_leaves_it_the_lease(start):
    watch = start()
    watch.engine.preview = lambda _: NamesakePreview(errors=("in any words",))

    watch.run(1)

    status = watch.watcher.status()
    assert (status.is_leader, status.runs.rejection) == (False, "in any words")


def test_an_update_that_fails_with_an_os_error_counts_as_failed(start):
    def failed_runs():
        return REGISTRY.get_sample_value("slackwater_runs_total", {"kind": "full", "result": "failed"}) or 0

    watch, before = start(), failed_runs()
    watch.engine.error = OSError("no space left on device")

    watch.run()

    assert failed_runs() == before + 1


def test_the_back_off_doubles_up_to_five_minutes():
    assert [back_off(failures) for failures in (1, 2, 3, 7, 100_000)] == [5, 10, 20, 300, 300]


@pytest.mark.parametrize("fault", ["broken", "forbidden"])
def test_a_rejected_declaration_is_logged_once_and_reclaims_go_on(start, offline, capsys, fault):
    watch = start()
    if fault == "broken":
        offline.write("stacks/prod/fleet.yaml", "clusters: [")
    else:
        watch.engine.violations = (PackViolation("ours", True, "no"),)

    watch.run(PERIOD)
    watch.add_demand()

    assert (watch.engine.runs, watch.lent) == ([], ["n3"])
    assert capsys.readouterr().err.count("error: only reclaims, Mid withdrawals and failover go on") == 1


@pytest.mark.parametrize("error", [LockedError("prod", []), UpdateError("failed"), StoppedError("cancelled")])
def test_reclaims_go_on_while_pulumi_fails_and_its_state_cannot_be_read(start, error):
    watch = start()
    watch.engine.error, watch.engine.cluster_id = error, None

    watch.run(1)
    watch.add_demand()

    assert watch.lent == ["n3"]


@pytest.mark.parametrize(
    ("recorded", "is_marked", "message"),
    [
        ("0ther000", True, "cluster east was 0ther000, and its context now leads to c1a5b0de"),
        (None, False, "cluster east has no mark of the stack prod"),
    ],
)
def test_nothing_is_written_to_another_cluster(start, capsys, recorded, is_marked, message):
    watch = start()
    watch.engine.cluster_id = recorded
    if not is_marked:
        watch.cluster.add(node("n1", "online"), node("n2", "offline"), node("n3", "offline"))

    watch.add_demand()

    assert message in capsys.readouterr().err
    assert [path for _, path in watch.cluster.writes if "/leases" not in path] == []

    watch.engine.cluster_id = "c1a5b0de"  # someone has accepted it
    watch.run(1)
    assert watch.lent == ["n3"]


def test_it_reclaims_before_the_stacks_first_update(start):
    watch = start()
    watch.engine.cluster_id = ""

    watch.add_demand()

    assert watch.lent == ["n3"]
