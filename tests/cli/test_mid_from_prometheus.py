"""The commands on a snapshot that has usage, and how long a live read waits for it."""

import threading
import time

import pytest

from slackwater.declaration.project import load_declaration
from slackwater.engine.saved_plan import declaration_digests
from slackwater.history import reader
from slackwater.history import usage as queries
from slackwater.history.prometheus_api import Api
from slackwater.history.reader import NoHistory
from slackwater.history.usage_file import write_usage
from slackwater.kube.quotas import QUOTAS
from slackwater.kube.usage import Usage
from slackwater.observe.snapshot import read_live
from slackwater.plan.reclaim_only import is_reclaim_due
from testkit import objects
from testkit.project import NO_GUARD_RAILS, pool_manifest
from tests.support.fake_cluster import FakeCluster
from tests.support.offline import colocation, marked
from tests.support.usage import hours, mid_pod, node, production, usage

WEB, NEW = production("web-1", 70), production("new-1", 10)
USED = {"web-1": 20, "new-1": 1, "job-1": 5}


def declare(offline, *manifests, url="http://p.invalid", **settings):
    offline.write("stacks/prod/east.yaml", {"kind": "List", "items": [colocation({}), *manifests]})
    east = {"manifests": ["east.yaml"], "midSource": "prometheus", "prometheus": {"url": url}} | settings
    offline.write("stacks/prod/fleet.yaml", {"clusters": {"east": east}, "tide": NO_GUARD_RAILS})
    return load_declaration(offline.path, None)


def save(offline, measured, web=WEB):
    declare(offline)
    offline.snapshot([node(), web, NEW, mid_pod("job-1", 10)])
    write_usage(offline.path / "snapshot/_usage.json", {"east": measured})


def test_explain_shows_the_prediction_and_the_workloads_behind_it(offline):
    save(offline, usage(USED, [(WEB, hours(20, at={36: 60}))]))

    lines = [" ".join(line.split()) for line in offline.on_snapshot("explain", "n1").out.splitlines()]

    assert "StatefulSet shop/web 1 70.00 / 70.00 20.00 / 20.00 20.00 / 20.00 60.00 / 60.00 192h" in lines
    assert "StatefulSet shop/new 1 10.00 / 10.00 1.00 / 1.00 no history, so it counts at its request" in lines
    assert "peak = (3/4 * max(at this hour 20000, recent 20000) + 1/4 * week's peak 60000) * 105% = 31500" in lines
    assert "reclaimable = max(0, requests 80000 - peak 31500 - pods with no history 10000) = 38500" in lines
    assert "mid = min(offer 38500, cap 100000) = 38500 (38.5 cores)" in lines


def test_explain_shows_what_a_new_revision_holds_back(offline):
    save(offline, usage(USED, [(WEB, hours(20))]), production("web-1", 70, age=84 * 3600))

    assert "history 10000) * (100% - 10.0% for new revisions) = 44100" in offline.on_snapshot("explain", "n1").out


def test_with_no_watcher_a_plan_warns_and_drift_finds_an_eviction_overdue_or_the_usage_unread(offline):
    save(offline, usage(USED | {"": 95}, [(WEB, hours(20))]))
    assert "no `slackwater watch` is alive" in offline.on_snapshot("plan", "--format=json").json["warnings"][0]
    (overdue,) = offline.on_snapshot("drift", "--format=json").json["overdue"]
    assert overdue.startswith("east: no watcher is alive to evict shop/job-1 from n1: it uses 95%")

    save(offline, Usage(fault="it is down"))
    result = offline.on_snapshot("drift")
    assert (result.code, "Mid in east was not checked: it is down" in result.out) == (1, True)


def test_a_saved_plan_does_not_outlast_a_change_of_where_mid_comes_from(offline):
    changes = [{}, {"midSource": "koordlet"}, {"url": "http://q.invalid"}, {"midEvictionThreshold": "70%"}]

    assert len({declaration_digests(declare(offline, **each))["the cluster east"] for each in changes}) == 4


@pytest.fixture
def read(offline, monkeypatch):
    """Reads a cluster with a lent node. The week's peaks come once the cluster has been listed three times."""
    release, lists = threading.Event(), []

    def read_peaks(*_, now):
        release.wait()
        yield usage({}).peaks

    def list_kinds(client, kinds):
        if list(kinds) == [QUOTAS]:
            return objects.state_of([])
        lists.append(time.monotonic())
        if len(lists) == 3:
            release.set()
        return objects.state_of(client.items)

    def read(pod):
        (cluster := FakeCluster()).items = [
            marked(objects.node("n1", "online")),
            marked(objects.node("n2", "offline")),
            pod,
        ]
        declaration = declare(offline, pool_manifest())
        snapshot = read_live(
            declaration,
            clients=lambda _: cluster,
            reader=list_kinds,
            history=NoHistory(),
            is_reclaim_due=is_reclaim_due,
        )
        return snapshot.reachable["east"].usage, len(lists)

    monkeypatch.setattr(Api, "at", lambda *_: [])
    monkeypatch.setattr(queries, "read_current", lambda *_, **__: queries.Current({}, 0, ()))
    monkeypatch.setattr(queries, "read_peaks", read_peaks)
    monkeypatch.setattr(reader, "_LATER_PATIENCE", 0.01)
    monkeypatch.setattr(reader, "_FIRST_PATIENCE", 0.3)
    yield read
    release.set()


def test_a_slow_week_is_awaited_even_while_a_pod_waits_for_mid(read):
    measured, lists = read(mid_pod("job-1", 1, on=None))

    assert (measured.peaks is not None, lists >= 3) == (True, True)


def test_a_prometheus_that_answers_nothing_is_awaited_only_once(read, monkeypatch):
    monkeypatch.setattr(Api, "at", lambda *_: threading.Event().wait(60))

    measured, lists = read(mid_pod("job-1", 1, on=None))

    assert (measured.samples, measured.peaks, lists) == (None, None, 1)


def test_a_reclaim_does_not_wait_for_it(read):
    assert read(objects.pod("web-1", cpu=1, nodeSelector={"kubernetes.io/hostname": "n2"})) == (None, 1)
