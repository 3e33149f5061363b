"""The Grafana dashboard that `init` writes, with its queries run by a real Prometheus."""

import json
import re
from pathlib import Path

import pytest
import urllib3
from prometheus_client import generate_latest

from slackwater.watch import savings  # noqa: F401 (registers the metrics)
from tests.support.prometheus import START, scrapes, serving

POOL = {"pool": "general"}
PER_MINUTE = [
    ("lent_node_seconds", POOL, 600),
    ("lent_requested_node_seconds", POOL, 240),
    ("evictions", POOL | {"side": "online"}, 2),
    ("evictions", POOL | {"side": "offline"}, 1),
    ("waited_pod_seconds", {}, 30),
]
VARIABLES = {"$stack": ".*", "$cluster": "east", "$__range": "2h", "$__rate_interval": "4m"}


@pytest.fixture
def dashboard(offline):
    offline.run("init")
    return Path("deploy/dashboard.json").read_text()


def test_it_reads_only_counters_that_watch_serves(dashboard):
    used = set(re.findall(r"slackwater_\w+", dashboard))

    assert used == {f"slackwater_{name}_total" for name, _, _ in PER_MINUTE}
    assert all(f"# TYPE {name} counter" in generate_latest().decode() for name in used)


def test_its_figures_hold_through_a_change_of_leader(dashboard, tmp_path_factory):
    # The first replica leads for 90 minutes and restarts, and the second takes over.
    minutes_led = {"a": [*range(91), *[0] * 60], "b": [*[0] * 90, *range(61)]}
    lines = [
        line
        for name, labels, step in PER_MINUTE
        for cluster in ("east", "west")
        for replica, minutes in minutes_led.items()
        for line in scrapes(
            f"slackwater_{name}_total", labels | {"cluster": cluster, "instance": replica}, [step * n for n in minutes]
        )
    ]

    def values(target):
        query = re.sub(r"\$\w+", lambda name: VARIABLES[name[0]], target["expr"])
        answer = urllib3.request("GET", f"{url}/api/v1/query", fields={"query": query, "time": str(START + 150 * 60)})
        return sorted(round(float(each["value"][1]), 1) for each in answer.json()["data"]["result"])

    with serving(tmp_path_factory.mktemp("prometheus"), lines) as url:
        shown = {panel["title"]: list(map(values, panel["targets"])) for panel in json.loads(dashboard)["panels"]}

    assert shown == {
        "Node-hours lent": [[20]],
        "Node-hours requested": [[8]],
        "Share requested": [[0.4]],
        "Online evictions": [[240]],
        "Offline evictions": [[120]],
        "Pod-minutes waited": [[60]],
        "Nodes lent and requested": [[10], [4]],
        "Online pods waiting": [[0.5]],
        "Evictions a minute": [[1, 2]],
    }
