"""Each day `web` jumps from 16 pods to 56, two minutes from now. The nodes come back, whatever else has failed."""

from datetime import timedelta

import pytest

from slackwater.engine.runner import LockedError
from slackwater.history.csv_file import read_csv
from slackwater.history.reader import NoHistory
from slackwater.report.preview import PackViolation
from testkit.history import START, history_csv
from testkit.objects import NOW, node, pod
from tests.support.offline import marked
from tests.watch.harness import PERIOD, Harness

DAY = [*[16] * 480, *[56] * 120, *[16] * 840]
COUNTS = [*DAY * 4, *DAY[:479]]


class Prometheus(NoHistory):
    history = "Prometheus has not answered yet"

    def known(self, cluster):
        return self.history


@pytest.mark.parametrize("fault", ["a broken commit", "a policy violation", "a held lock"])
def test_the_forecasts_reclaims_need_no_full_run(offline, fault):
    offline.declare(rails={"headroom": "10%"})
    offline.write("history.csv", history_csv({"web": COUNTS}))
    prometheus = Prometheus()
    watch = Harness(offline.path, history=lambda: prometheus)
    watch.clock.elapsed = (START + timedelta(minutes=len(COUNTS) - 2) - NOW).total_seconds()
    watch.cluster.add(*(marked(node(f"n{number}", "online" if number < 3 else "offline")) for number in range(10)))
    watch.cluster.add(*(pod(f"web-{number}", f"n{number % 3}") for number in range(16)))
    if fault == "a broken commit":
        offline.write("stacks/prod/fleet.yaml", "clusters: [")
    elif fault == "a policy violation":
        watch.engine.violations = (PackViolation("ours", True, "no"),)
    else:
        watch.engine.error = LockedError("prod", [])
    watch.run()
    assert len(watch.lent) == 7

    prometheus.history = read_csv(offline.path / "history.csv", ["east"]).clusters["east"]
    watch.run(PERIOD)

    assert len(watch.lent) == 3
