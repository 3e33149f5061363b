import socket
import time

import numpy as np
import pytest
import urllib3

from slackwater.declaration import model
from slackwater.declaration import prometheus as declared
from slackwater.declaration.colocation import Colocation, MidSource
from slackwater.history.prometheus import read_history
from slackwater.sandbox import Prometheus, describe
from slackwater.sandbox.processes import Servers
from slackwater.sandbox.prometheus import free_port, start_all

DAY = 86_400


@pytest.fixture
def start(tmp_path):
    servers = Servers(tmp_path)
    yield lambda *wanted: start_all(wanted, servers, run=tmp_path)
    servers.stop_all()


def test_each_cluster_gets_fifteen_days_with_a_daily_rhythm_at_its_url(start):
    url = f"http://127.0.0.1:{free_port()}/prometheus"
    east = Prometheus(url, {"shop/web": 10}, {"cluster": "east"})
    assert start(east, Prometheus(url, {"shop/api": 3}, {"cluster": "west"})) == {url: url}
    now = int(time.time())

    history = read_history(
        declared.Prometheus(url=url, selector={"cluster": "east"}), start=now - 16 * DAY, end=now, timeout=120
    )

    assert list(history.series) == ["shop/web"]
    assert history.end - history.start >= 15 * DAY
    midnights = np.arange(now // DAY - 14, now // DAY) * DAY
    nights, days = (history.series["shop/web"].at(midnights + hour * 3600) for hour in (2, 14))
    assert (set(nights), days.min() >= 36, len(set(days)) > 1) == ({10}, True, True)
    (group,) = urllib3.request("GET", f"{url}/api/v1/rules").json()["data"]["groups"]
    assert [rule["labels"]["cluster"] for rule in group["rules"]] == ["east", "west"]


def test_any_other_url_gets_a_stand_in_on_loopback(start):
    url = "https://prometheus.invalid"

    assert start(Prometheus(url, {}))[url].startswith("http://127.0.0.1:")


def test_a_port_in_use_is_left_to_its_owner(start, capsys):
    with socket.create_server(("127.0.0.1", 0)) as own:
        assert start(Prometheus(f"http://localhost:{own.getsockname()[1]}", {})) == {}
    assert "is in use" in capsys.readouterr().err


def test_a_cluster_with_mid_from_prometheus_gets_cadvisor_and_no_koordlet():
    settings = declared.Prometheus(url="https://prometheus.invalid")
    mid = {"colocation": Colocation(), "mid_source": MidSource.PROMETHEUS}

    ((east,), _) = describe(
        model.Declaration(clusters=(model.Cluster(name="e", context="e", prometheus=settings, **mid),))
    )

    assert (east.prometheus.usage, east.node_metrics) == (True, False)


def test_only_a_cluster_that_declares_a_prometheus_gets_one():
    settings = declared.Prometheus(url="https://prometheus.invalid", selector={"cluster": "east"})
    clusters = (model.Cluster(name="east", context="e", prometheus=settings), model.Cluster(name="west", context="w"))

    (east, west), _ = describe(model.Declaration(clusters=clusters))

    assert (east.prometheus, west.prometheus) == (Prometheus(settings.url, {"default/web": 6}, settings.selector), None)
