"""Reads from a real Prometheus. The label `case` keeps each test's series apart.

Backfilled samples have no staleness markers, so a series ends five minutes after its last sample.
"""

import pytest

from slackwater.declaration.prometheus import Prometheus
from slackwater.errors import SlackwaterError
from slackwater.history import prometheus
from slackwater.history.prometheus import extended, read_history
from slackwater.history.prometheus_api import Api
from tests.support.prometheus import START, scrapes, serving

ODD = 'a"} or up{b=~".*\\ é🌊\n'
FORTNIGHT = 15 * 24 * 60


def series(case, name, *runs, kind="deployment", metric="kube_deployment_spec_replicas", every=60, **labels):
    """Each run is a count and the number of scrapes that show it. They come 10 s before a whole minute."""
    labels = {"case": case, "namespace": "shop", kind: name, "job": "ksm", "instance": "a"} | labels
    values = [count for count, length in runs for _ in range(length)]
    lines = (line.rpartition(" ") for line in scrapes(metric, labels, values, every=every))
    return [f"{sample} {int(time) - 10}\n" for sample, _, time in lines]


def stateful_set(case, name, *runs, **labels):
    return series(case, name, *runs, kind="statefulset", metric="kube_statefulset_replicas", **labels)


def replica_set(case, name, count, owner, **labels):
    return [
        *series(case, name, (count, 60), kind="replicaset", metric="kube_replicaset_spec_replicas", **labels),
        *series(case, name, (1, 60), kind="replicaset", metric="kube_replicaset_owner", owner_kind=owner, **labels),
    ]


def born(case, created, **labels):
    return series(case, "kube-system", (created, 60), kind="namespace", metric="kube_namespace_created", **labels)


SERIES = [
    series("kinds", "web", (3, 10), (5, 10), (0, 10), (2, 30)),
    series("kinds", "db", (1, 60)),
    stateful_set("kinds", "db", (3, 20), (4, 40)),
    replica_set("kinds", "web-5d4f", 3, "Deployment"),
    replica_set("kinds", "bare.v1", 2, "<none>"),
    replica_set("kinds", "bare.v1", 9, "Deployment", namespace="other"),
    replica_set("kinds", "newer", 4, ""),
    series("gaps", "web", (3, 10), (None, 20), (6, 30)),
    series("gaps", "deleted-unseen", (2, 10)),
    series("gaps", "late", (None, 40), (7, 20)),
    stateful_set("gaps", "deleted", (4, 10), (None, 20), (4, 10)),
    series("shards", "web", (3, 60)),
    series("shards", "api", (2, 10), (None, 20), (2, 30), instance="b"),
    series("doubled", "web", (3, 10), (5, 10), replica="0"),
    series("doubled", "web", (3, 11), (5, 29), (4, 20), replica="1"),
    series("doubled", "web", (3, 10), (5, 30), (4, 20), instance="b", namespace="ksm", exported_namespace="shop"),
    series("doubled", "deleted", (2, 18), replica="0"),
    born("doubled", 100, replica="0"),
    born("doubled", 100, instance="b", namespace="ksm", exported_namespace="kube-system"),
    series("replaced", "web", (3, 20)),
    series("replaced", "deleted", (2, 20)),
    series("replaced", "web", (None, 21), (3, 39), instance="b"),
    series("short", "web", (None, 10), (3, 20)),
    series("labelled", "web", (3, 60), cluster="east"),
    series("labelled", "api", (9, 60), cluster=ODD),
    series("aged", "web", (3, 60), site="east"),
    born("aged", 100, site="east"),
    born("aged", 200, site="west"),
    series("unlike", "web", (3, 60), site="east"),
    series("unlike", "web", (9, 60), site="west"),
    series("long", "web", *[(2, 180), (8, 180)] * 15, every=240),
    *(series("wide", f"web-{index}", (index, 30), (index + 1, 30)) for index in range(1, 400)),
]


@pytest.fixture(scope="module")
def read(tmp_path_factory):
    lines = [line for each in SERIES for line in each]
    with serving(tmp_path_factory.mktemp("prometheus"), lines, "--query.max-samples=40000") as url:

        def read(case, first=0, last=59, **selector):
            settings = Prometheus(url=url, selector={"case": case} | selector)
            return read_history(settings, start=START + first * 60 - 30, end=START + last * 60 + 30, timeout=120)

        yield read


def changes(history):
    """Each workload's counts, by the minute at which they begin."""
    return {
        key: dict(zip(((each.times - START) / 60).tolist(), each.counts.tolist(), strict=True))
        for key, each in history.series.items()
    }


def test_deployments_stateful_sets_and_bare_replica_sets_are_read(read):
    history = read("kinds")

    assert (history.start, history.end) == (START, START + 59 * 60)
    assert changes(history) == {
        "shop/web": {0: 3, 10: 5, 20: 0, 30: 2},
        "shop/db": {0: 4, 20: 5},
        "shop/bare.v1": {0: 2},
        "shop/newer": {0: 4},
    }


def test_a_query_too_long_for_a_url_is_posted(read):
    assert changes(read("kinds", **{f"unset_{index}": "" for index in range(200)})) == changes(read("kinds"))


def test_an_outage_holds_the_counts_and_an_absent_workload_has_none(read):
    assert changes(read("gaps")) == {
        "shop/web": {0: 3, 30: 6},
        "shop/deleted-unseen": {0: 2, 30: 0},
        "shop/late": {0: 0, 40: 7},
        "shop/deleted": {0: 4, 44: 0},
    }


def test_one_shards_outage_is_no_deletion(read):
    assert changes(read("shards")) == {"shop/web": {0: 3}, "shop/api": {0: 2}}


def test_doubled_scrapes_count_once(read):
    assert changes(read("doubled")) == {"shop/web": {0: 3, 10: 5, 40: 4}, "shop/deleted": {0: 2, 22: 0}}


def test_a_workload_that_a_new_exporter_lacks_has_gone(read):
    assert changes(read("replaced")) == {"shop/web": {0: 3}, "shop/deleted": {0: 2, 24: 0}}


def test_the_history_spans_only_the_time_that_has_samples(read):
    history = read("short")

    assert (history.start, history.end, changes(history)) == (START + 600, START + 33 * 60, {"shop/web": {10: 3}})
    with pytest.raises(SlackwaterError, match="does it scrape kube-state-metrics"):
        read("short", 40)


@pytest.mark.parametrize(("case", "label"), [("labelled", "cluster"), ("aged", "site"), ("unlike", "site")])
def test_several_clusters_need_a_selector(read, case, label):
    with pytest.raises(SlackwaterError, match=f'several clusters.*selector.* differ in {label} .*"east"'):
        read(case)
    assert changes(read(case, **{label: "east"})) == {"shop/web": {0: 3}}


def test_a_label_value_stays_text(read):
    assert changes(read("labelled", cluster=ODD)) == {"shop/api": {0: 9}}


@pytest.fixture
def answers(monkeypatch):
    """The number of samples in each answer to a range query."""
    sizes, each_minute = [], Api.each_minute

    def counted(*arguments):
        results = each_minute(*arguments)
        sizes.append(sum(len(each.values) for each in results))
        return results

    monkeypatch.setattr(Api, "each_minute", counted)
    return sizes


def test_fifteen_days_transfer_only_their_changes(read, answers):
    history = read("long", last=FORTNIGHT - 1)

    assert changes(history) == {"shop/web": {half * 720: 8 if half % 2 else 2 for half in range(30)}}
    assert sum(answers) == 29


@pytest.mark.parametrize("most_points", [4000, prometheus._MOST_POINTS], ids=["our limit", "the server's limit"])
def test_many_workloads_are_read_in_shorter_parts(read, answers, monkeypatch, most_points):
    monkeypatch.setattr(prometheus, "_MOST_POINTS", most_points)

    assert changes(read("wide")) == {f"shop/web-{index}": {0: index, 30: index + 1} for index in range(1, 400)}
    assert len(answers) > 2  # one of them is for StatefulSets


@pytest.mark.parametrize(("until", "since"), [(35, 36), (42, 35), (43, 44), (9, 30)])
def test_two_reads_join_into_what_one_would_give(read, until, since):
    joined = extended(read("gaps", 0, until), read("gaps", since), keep=86400)

    assert (joined.start, joined.end, changes(joined)) == (START, START + 59 * 60, changes(read("gaps")))


def test_what_is_older_than_the_horizon_is_dropped(read):
    joined = extended(read("gaps", 0, 50), read("gaps", 50), keep=20 * 60)

    assert joined.start == START + 39 * 60
    assert changes(joined) == {"shop/web": {39: 6}, "shop/late": {39: 0, 40: 7}, "shop/deleted": {39: 4, 44: 0}}
