"""In a real Prometheus, `web` grew from 4 pods to 20 on each of the last three days, half an hour from now."""

import json
import time
from contextlib import ExitStack

import pytest

from slackwater.sandbox import Cluster, Sandbox
from testkit.project import Project, eventually, pool_manifest
from testkit.tide_cluster import TideCluster, fleet
from testkit.watching import Watch
from tests.support.prometheus import serving

MINUTES = 3 * 1440 + 120


@pytest.fixture
def prometheus(tmp_path):
    """Yields its URL, and a function that stops it."""
    now, folder = int(time.time()) // 60 * 60, tmp_path / "prometheus"
    counts = {now - 60 * ago: 20 if 30 <= -ago % 1440 < 90 else 4 for ago in range(MINUTES, -1, -1)}
    name = 'kube_deployment_spec_replicas{namespace="default",deployment="web"}'
    folder.mkdir()
    with ExitStack() as running:
        lines = [f"{name} {count} {at}\n" for at, count in counts.items()]
        yield running.enter_context(serving(folder, lines)), running.close


def test_nodes_come_back_before_the_peak_and_pods_get_theirs_with_prometheus_down(prometheus, tmp_path):
    url, stop_prometheus = prometheus
    declared = fleet(forecast={"lead": "1h", "confidence": "99%"})
    declared["clusters"]["east"]["prometheus"] = {"url": url}
    with Sandbox([Cluster("east")]) as sandbox:
        (tmp_path / "project").mkdir()
        project = Project(tmp_path / "project", sandbox, {"fleet.yaml": declared, "pools.yaml": pool_manifest()})
        east = TideCluster(sandbox)
        east.reset("online", *["offline"] * 4)
        east.run("web", 4)
        project.slackwater("snapshot", "saved")

        project.up()

        assert len(east.lent()) == 2
        backtest = project.slackwater("backtest", "--format=json", f"--from={_ago(days=1)}").stdout
        assert json.loads(backtest)["pools"]["east/general"]["podMinutesWaited"] == 0
        watcher = Watch(project, tmp_path / "watch.log", "--period=2s")
        try:
            watcher.wait_for_a_reconcile()
            stop_prometheus()
            watcher.wait_for_a_reconcile()
            assert len(east.lent()) == 2
            east.run("web", 30, settle=False)
            eventually(lambda: len(east.running("web")) == 30, seconds=120)
            eventually(lambda: watcher.metric("slackwater_lent_node_seconds_total", pool="general"))
        finally:
            watcher.stop()
        assert "has no forecast, so it only reacts to demand" in " ".join(project.plan()["warnings"])
        saved = json.loads(project.slackwater("plan", "--snapshot=saved", "--format=json").stdout)
        reasons = [move["reason"] for move in saved["clusters"]["east"]["pools"]["general"]["moves"]]
        assert [("the forecast for the next 1h" in reason) for reason in reasons] == [True, True]


def _ago(*, days):
    return time.strftime("%FT%TZ", time.gmtime(time.time() - days * 86400))
