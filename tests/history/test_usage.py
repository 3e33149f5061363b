"""The usage queries on a real Prometheus, whose series have the labels and the flaws of kube-prometheus's."""

import time
from contextlib import closing

import msgspec
import numpy as np
import pytest

from slackwater.declaration.colocation import Colocation, MidSource
from slackwater.declaration.model import Cluster
from slackwater.declaration.prometheus import Prometheus
from slackwater.errors import SlackwaterError
from slackwater.history.prometheus_api import Api, TooLargeError
from slackwater.history.reader import UsageReader
from slackwater.history.usage import read_current, read_peaks
from slackwater.history.usage_file import read_usage, write_usage
from slackwater.kube.pods import Pod
from slackwater.kube.usage import CPU_SERIES, HOUR, MEMORY_SERIES, OWNER_SERIES, history_key
from slackwater.sandbox import Prometheus as Wanted
from slackwater.sandbox.processes import Servers
from slackwater.sandbox.prometheus import free_port, start_all
from slackwater.sandbox.remote_write import Series, write

GI, DAY = 2**30, 24 * HOUR
NOW = 0
"""When the server was filled, which may be long after the tests were collected."""
EAST = {"cluster": "east"}
OWNERS = {
    "web-b2-x": ("ReplicaSet", "web-b2"),
    "db-0": ("StatefulSet", "db"),
    "report-29000000-x": ("Job", "report-29000000"),
    "migrate-2-x": ("Job", "migrate-2"),
    "etcd-n1": ("Node", "n1"),
    "bare": ("", ""),
    "bare-of-old": ("<none>", "<none>"),
}


def cgroup(labels, *, since=8 * DAY, until=0, cpu=1.0, memory=GI, cpu_until=None, steps_back=()):
    times = np.arange(NOW - since, NOW - until + 1, 120)
    labels = {"job": "kubelet", "metrics_path": "/metrics/cadvisor", "node": "n1", "cluster": "east"} | labels
    counted = times[times <= NOW - (cpu_until or 0)]
    counter = (counted - times[0]) * cpu
    for ago in steps_back:
        counter[counted == NOW - ago] -= 130 * cpu
    yield Series({"__name__": CPU_SERIES, **labels}, counted, counter)
    yield Series({"__name__": MEMORY_SERIES, **labels}, times, memory(times) if callable(memory) else memory)


def pod(name, owner, *, since=8 * DAY, until=0, node="n1", cluster="east", **used):
    """A container and a sidecar that each use this much, the pause container, and the pod's own cgroup."""
    names = {"namespace": "shop", "pod": name, "cluster": cluster}
    for container in ("app", "proxy", "POD", ""):
        labels = names | {"container": container, "id": f"/kubepods/{name}/{container}", "node": node}
        yield from cgroup(labels, since=since, until=until, **used)
    labels = names | dict(zip(("owner_kind", "owner_name"), owner, strict=True))
    yield Series({"__name__": OWNER_SERIES, **labels}, np.arange(NOW - since, NOW - until + 1, 120), 1)


@pytest.fixture(scope="module")
def url(tmp_path_factory):
    global NOW
    NOW, servers = int(time.time()), Servers(run := tmp_path_factory.mktemp("prometheus"))
    try:
        (url,) = start_all([Wanted("https://prometheus.invalid", {})], servers, run=run).values()
        spike = (NOW // HOUR - 72) * HOUR + 1800
        series = [
            *pod("web-a1-x", ("ReplicaSet", "web-a1"), until=DAY, memory=lambda t: GI + GI * (abs(t - spike) < 300)),
            *(each for name, owner in OWNERS.items() for each in pod(name, owner, since=DAY, cpu=0.25)),
            *pod("web-b2-y", OWNERS["web-b2-x"], since=DAY, cpu=0.5),
            # A second Prometheus replica, and a pod that another ReplicaSet has adopted.
            *cgroup({"namespace": "shop", "pod": "db-0", "container": "app", "replica": "b"}, since=DAY, cpu=0.25),
            *pod("moved", ("ReplicaSet", "one-a"), since=2 * HOUR, until=HOUR),
            *pod("moved", ("ReplicaSet", "two-a"), since=HOUR - 120),
            *pod("jumpy", ("StatefulSet", "jumpy"), since=DAY, steps_back=(240, 5 * HOUR)),
            *pod("once", ("Job", "once"), since=3 * DAY, until=3 * DAY - HOUR),
            *pod("silent", ("", ""), since=HOUR, until=600, node="n2"),
            *pod("half", ("", ""), since=HOUR, cpu_until=1200, node="n3"),
            *pod("web-b2-z", OWNERS["web-b2-x"], since=DAY, cluster="west", cpu=9),
            *cgroup({"id": "/"}, since=HOUR, cpu=7, memory=30 * GI),
            *cgroup({"id": "/kubepods"}, since=HOUR, cpu=6, memory=29 * GI),
            *(
                Series({"__name__": "kube_namespace_created", "namespace": "kube-system", **labels}, [NOW], created)
                for labels, created in [(EAST, 1), (EAST | {"replica": "b"}, 1), ({"cluster": "west"}, 2)]
            ),
        ]
        write(url, series)
        yield url
    finally:
        servers.stop_all()


@pytest.fixture
def api(url):
    with closing(Api(Prometheus(url=url, selector={"cluster": "east"}), timeout=120)) as api:
        yield api


@pytest.fixture
def asked(monkeypatch):
    """The fields of each request."""
    requests, real = [], Api._request
    monkeypatch.setattr(Api, "_request", lambda api, path, fields: requests.append(fields) or real(api, path, fields))
    return requests


def week(api, known=None, *, ago=0):
    return list(read_peaks(api, known, now=NOW - ago))[-1]


def east(url):
    settings = Prometheus(url=url, selector={"cluster": "east"})
    return Cluster(
        name="east", context="east", colocation=Colocation(), prometheus=settings, mid_source=MidSource.PROMETHEUS
    )


def test_each_container_counts_once_and_the_root_cgroup_stands_for_the_node(api):
    samples, owners_at, missing = read_current(api, now=NOW)

    assert samples["n1"]["shop/db-0"] == (NOW, 500, 2 * GI)
    assert samples["n1"][""] == (NOW, 7000, 30 * GI)
    assert (list(samples), owners_at, missing) == (["n1"], NOW, ())


def test_a_series_that_has_ended_is_as_old_as_its_last_sample(api):
    samples = read_current(api, now=NOW, look_back=1500).samples

    assert samples["n2"]["shop/silent"][::2] == (NOW - 600, 2 * GI)
    assert samples["n3"]["shop/half"].time == NOW - 1200


def test_a_workload_keeps_its_history_through_a_rollout_and_has_its_busiest_pods_peaks(api):
    cpu, memory = week(api).workloads["shop/ReplicaSet/web"]

    assert (set(cpu[:140]), set(cpu[150:])) == ({2000}, {1000})
    assert memory.tolist() == [2 * GI] * 96 + [4 * GI] + [2 * GI] * 72


def test_a_counter_that_steps_back_is_not_taken_for_a_restart(api):
    cpu, _ = week(api).workloads["shop/StatefulSet/jumpy"]

    assert read_current(api, now=NOW).samples["n1"]["shop/jumpy"].cpu == 2000
    assert 2000 <= np.nanmax(cpu) < 2600


def test_prometheus_and_the_planner_agree_on_each_pods_workload(api):
    def key(name, kind, owner):
        owners = [{"kind": kind, "name": owner, "controller": True}] * (kind not in ("", "<none>"))
        return history_key(
            msgspec.convert({"metadata": {"name": name, "namespace": "shop", "ownerReferences": owners}}, Pod)
        )

    keys = [key(name, *owner) for name, owner in OWNERS.items()]

    assert keys[:5] == [
        f"shop/{each}" for each in ("ReplicaSet/web", "StatefulSet/db", "Job/report", "Job/migrate-2", "/etcd-n1")
    ]
    assert set(keys) <= week(api).workloads.keys() - {"shop/Job/once"}
    assert "shop/Job/once" not in week(api).workloads


def test_a_later_read_asks_only_for_what_is_new_and_comes_to_the_same(api, asked):
    whole, earlier = week(api), week(api, ago=2 * HOUR)
    assert len(asked) == 2 * 8
    asked.clear()

    later = week(api, earlier)

    assert int(asked[0]["start"]) > NOW - 3 * HOUR
    assert len(asked) == 2
    for key in ("shop/ReplicaSet/web", "shop/StatefulSet/db"):
        np.testing.assert_array_equal(later.workloads[key], whole.workloads[key])


def test_a_day_that_is_too_large_is_halved(api, monkeypatch):
    whole, real = week(api), api.each

    def each(step, query, first, last):
        if last - first > 12 * HOUR:
            raise TooLargeError("too many samples")
        return real(step, query, first, last)

    monkeypatch.setattr(api, "each", each)
    np.testing.assert_array_equal(*(each.workloads["shop/ReplicaSet/web"] for each in (week(api), whole)))


def test_the_watchers_reader_sends_ten_queries_and_then_one_and_keeps_what_it_knows(url, asked, monkeypatch):
    reader, cluster = UsageReader(lasting=True), east(url)
    reader.start(cluster)
    while not (
        reader.latest(cluster).peaks and reader.latest(cluster).peaks.end >= NOW and reader.latest(cluster).samples
    ):
        assert not reader.latest(cluster).fault
        time.sleep(0.05)
    assert len(asked) == 10

    assert "shop/silent" in reader.fresh(cluster).samples["n2"]
    assert ["last_over_time" in each["query"] for each in asked[10:]] == [False]

    monkeypatch.setattr(Api, "_request", lambda *_: (503, b"starting"))
    failed = reader.fresh(cluster)
    assert (failed.fault, "n1" in failed.samples) == (f"cannot read the usage from {url}: HTTP 503: starting", True)


def test_a_command_whose_week_took_long_reads_once_more_what_is_new(url, asked, monkeypatch):
    monkeypatch.setattr("slackwater.history.reader._SECONDS_BETWEEN_PEAKS", 0)

    assert UsageReader().whole(east(url)).peaks
    assert len([each for each in asked if "timestamp" in each["query"]]) == 2
    assert len(asked) in (12, 13)  # one more if an hour has just ended


def test_a_prometheus_without_the_series_or_one_that_is_down_says_so(url):
    other = msgspec.structs.replace(east(url), prometheus=Prometheus(url=url, selector={"cluster": "north"}))

    assert UsageReader().whole(other).missing == (CPU_SERIES, MEMORY_SERIES, OWNER_SERIES)
    assert "Failed to establish" in UsageReader().whole(east(f"http://127.0.0.1:{free_port()}")).fault


def test_the_usage_of_several_clusters_is_not_mixed(url):
    usage = UsageReader().whole(msgspec.structs.replace(east(url), prometheus=Prometheus(url=url)))

    assert (usage.samples, "it holds several clusters" in usage.fault) == (None, True)


def test_the_file_gives_back_what_was_read_and_names_a_fault(url, tmp_path):
    usage, file = UsageReader().whole(east(url)), tmp_path / "_usage.json"
    write_usage(file, {"east": usage})

    (loaded,) = read_usage(file).values()

    assert (loaded.samples, loaded.owners_at, loaded.peaks.end) == (usage.samples, usage.owners_at, usage.peaks.end)
    np.testing.assert_equal(loaded.peaks.workloads, usage.peaks.workloads)
    for text, fault in [
        ('{"east":\n{', r"_usage.json:2: not valid JSON"),
        ('{"east": {"peaks": {"end": 1, "workloads": {"a": [[1], [2]]}}}}', r":1: a workload needs two lists of 169"),
        ('{"east": {"samples": {"n1": {"": [1e30, 1, 1]}}}}', r":1: Expected `float` <="),
    ]:
        file.write_text(text)
        with pytest.raises(SlackwaterError, match=fault):
            read_usage(file)
