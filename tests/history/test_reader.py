import threading

import pytest

from slackwater.declaration.guard_rails import GuardRails
from slackwater.declaration.model import Cluster
from slackwater.declaration.pools import Pool
from slackwater.declaration.prometheus import Prometheus
from slackwater.errors import SlackwaterError
from slackwater.history import prometheus
from slackwater.history.reader import SECONDS_KEPT, HistoryReader
from slackwater.kube.history import History, Series


def east(**rails):
    pool = Pool(name="general", node_selector={}, rails=GuardRails(**rails))
    return Cluster(name="east", context="east", pools=(pool,), prometheus=Prometheus(url="http://127.0.0.1:1"))


@pytest.fixture
def server(monkeypatch):
    class Server:
        spans, answering, fault = [], threading.Event(), None

    def read_history(_, *, start, end, timeout):
        Server.spans.append(end - start)
        Server.answering.wait()
        if Server.fault:
            raise SlackwaterError(Server.fault)
        return History({"shop/web": Series.of([(start, 2)])}, start, end)

    monkeypatch.setattr(prometheus, "read_history", read_history)
    Server.answering.set()
    yield Server
    Server.answering.set()


def read(reader, cluster):
    reader.start(cluster)
    return reader.latest("east", since=float(2**30), is_urgent=lambda: False)


def test_a_second_read_asks_only_for_what_is_new_and_a_failed_one_keeps_what_is_known(server):
    reader = HistoryReader()
    first = read(reader, east())

    assert read(reader, east()).start < first.start + 120
    server.fault = "it is down"
    assert "shop/web" in read(reader, east()).series
    assert server.spans[0] == SECONDS_KEPT
    assert max(server.spans[1:]) < 3600


def test_a_prometheus_that_is_down_or_hangs_gives_a_cause_and_no_error(server):
    server.fault = "it is down"
    assert read(HistoryReader(), east()) == "it is down"

    server.answering.clear()
    (reader := HistoryReader()).start(east())
    assert reader.latest("east", since=0, is_urgent=lambda: True) == "Prometheus has not answered yet"


def test_nothing_is_read_for_a_cluster_with_no_forecast(server):
    assert (read(HistoryReader(), east(forecast=None)), server.spans) == (None, [])


def test_what_is_known_outlasts_a_read_with_other_settings(server):
    reader = HistoryReader()
    history = read(reader, east())

    assert read(reader, east(forecast=None)) is None
    assert reader.known(east()) is history
    assert len(server.spans) == 1
