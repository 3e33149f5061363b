"""The watcher's cache falls behind. That must cause no loan and no missed reclaim."""

import os
import re
import time
from itertools import pairwise

import pytest

from slackwater.kube.kinds import LEASES, OUR_NAMESPACE
from slackwater.sandbox import Cluster, Sandbox
from testkit.project import Project, eventually, pool_manifest
from testkit.proxy import Proxy, answer, hang, reset, slow
from testkit.tide_cluster import TideCluster, fleet
from testkit.watching import Watch

POD_WATCHES = r"GET /api/v1/pods\?.*watch=true"
LISTS = r"GET [^?]*\?(?!.*watch=true).*limit="
LATENCIES = [float(seconds) for seconds in os.environ.get("SLACKWATER_LATENCIES", "1.2").split(",")]
SLOW_RECLAIMS = int(os.environ.get("SLACKWATER_SLOW_RECLAIMS", "1"))
FAULTS = {"cut": reset, "silent": hang, "expired": answer(410, "too old resource version"), "denied": answer(403, "no")}


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with Sandbox([Cluster("east")]) as sandbox:
        yield Project(tmp_path_factory.mktemp("cache"), sandbox, {"pools.yaml": pool_manifest()})


@pytest.fixture
def east(project):
    project.write("fleet.yaml", fleet(minOnlineNodes=2))
    east = TideCluster(project.sandbox)
    east.reset("online", "online", "offline")
    return east


@pytest.fixture
def proxy(project, tmp_path):
    with Proxy(project.sandbox, "east", tmp_path) as proxy:
        yield proxy


@pytest.fixture
def watcher(project, east, proxy, tmp_path):
    watcher = Watch(project, tmp_path / "watch.log", "--period=2s", env={"KUBECONFIG": str(proxy.kubeconfig)})
    watcher.wait_for_a_reconcile()
    yield watcher
    watcher.stop()
    print(watcher.log)
    east.client.delete(LEASES.path("slackwater-watch-test", namespace=OUR_NAMESPACE))


def test_an_idle_watcher_sends_no_list(watcher, proxy):
    assert proxy.seen(LISTS)
    watcher.wait_for_a_reconcile()
    proxy.reset()

    for _ in range(3):
        watcher.wait_for_a_reconcile()

    assert proxy.seen(LISTS) == []
    assert proxy.seen(r".*timeoutSeconds=1\b") == []


@pytest.mark.parametrize("fault", FAULTS)
def test_pods_that_no_watch_told_of_stop_a_loan_and_get_their_node(project, east, proxy, watcher, fault):
    rule = proxy.fail(POD_WATCHES, FAULTS[fault])
    proxy.cut_open_watches()
    eventually(lambda: rule.hits)

    east.run("web", 2, cpu=8)
    project.write("fleet.yaml", fleet(minOnlineNodes=1))
    for _ in range(2):
        watcher.wait_for_a_reconcile()

    assert east.lent() == ["n3"]
    assert "fencing" not in watcher.log
    east.run("web", 3, cpu=8, settle=False)
    eventually(lambda: len(east.running("web")) == 3, seconds=120)


def test_it_reclaims_after_the_api_server_has_restarted(project, east, watcher):
    project.sandbox.stop_api_server("east")
    eventually(lambda: not watcher.metric("slackwater_cluster_reachable"))
    project.sandbox.start_api_server("east")

    east.run("web", 3, cpu=8, settle=False)

    eventually(lambda: len(east.running("web")) == 3, seconds=120)
    assert "fencing" not in watcher.log


def test_a_throttled_watch_waits_as_long_as_it_is_told_and_lists_nothing(east, proxy, watcher):
    asked_at = []

    def throttle(exchange):
        asked_at.append(time.monotonic())
        answer(429, "too many requests", retry_after="2")(exchange)

    watcher.wait_for_a_reconcile()
    proxy.reset()
    proxy.fail(POD_WATCHES, throttle, times=3)
    proxy.cut_open_watches()
    eventually(lambda: len(asked_at) == 3)

    assert all(later - earlier >= 2 for earlier, later in pairwise(asked_at))
    east.run("web", 3, cpu=8, settle=False)
    eventually(lambda: len(east.running("web")) == 3, seconds=120)
    assert proxy.seen(r"GET /api/v1/pods\?(?!.*(watch=true|fieldSelector=spec))") == []


@pytest.mark.parametrize("latency", LATENCIES)
def test_behind_a_slow_gateway_every_loan_and_reclaim_is_made_and_the_leader_stays(
    project, east, proxy, watcher, latency
):
    proxy.fail("", slow(latency))
    proxy.cut_open_watches()

    for _ in range(SLOW_RECLAIMS):
        east.run("web", 3, cpu=8, settle=False)
        eventually(lambda: len(east.running("web")) == 3, seconds=120)
        east.run("web", 0)
        eventually(lambda: east.lent(), seconds=300)

    assert watcher.metric("slackwater_direct_reclaims_total") >= SLOW_RECLAIMS
    assert watcher.metric("slackwater_reclaim_due_seconds") < 90
    assert not re.search("standing by|error:", watcher.log)
