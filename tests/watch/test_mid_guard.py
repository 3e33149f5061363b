"""The watcher's evictions of Mid pods, on a fake clock and cluster, with usage that the test dictates."""

import json

import pytest
from prometheus_client import REGISTRY

from slackwater.history.reader import UsageReader
from slackwater.kube.api.client import ClusterError
from slackwater.kube.kinds import LEASES
from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.kube.usage import Usage
from slackwater.mid.marks import MID_CPU, MID_MEMORY
from testkit.objects import ago
from tests.support.offline import colocation, marked
from tests.support.usage import hours, mid_pod, node, production, usage
from tests.watch.harness import Harness

WEB = production("web-1", 80)
CALM = {"web-1": 20, "a-1": 10, "b-1": 10, "c-1": 10, "": 55}
FULL = CALM | {"": 88}


class Prometheus(UsageReader):
    used, peak, stuck_at, fault = CALM, 20, None, None

    def start(self, cluster):
        pass

    def latest(self, cluster):
        if self.fault:
            return Usage(fault=self.fault, reading_since=self.began)
        now = self.clock.now()
        age = 0 if self.stuck_at is None else self.clock.elapsed - self.stuck_at
        return usage(self.used, [(WEB, hours(self.peak))], now=now, age=age, reading_since=self.began)


@pytest.fixture
def start(offline):
    def start(*, is_marked=True, **fleet):
        offline.write("stacks/prod/mid.yaml", colocation({}))
        east = {"manifests": ["mid.yaml"], "midSource": "prometheus", "prometheus": {"url": "http://p.invalid"}}
        offline.write("stacks/prod/fleet.yaml", {"clusters": {"east": east}, **fleet})
        watch = Harness(offline.path, usage=lambda: prometheus)
        for name in ("n1", "n2", "n3"):
            watch.cluster.delete(NODES.path(name))
        n1 = node(resources={MID_CPU: "59000", MID_MEMORY: "59Gi"})
        pods = (mid_pod(f"{name}-1", 10, priority=-n) for n, name in enumerate("cba"))
        watch.cluster.add(marked(n1, mid={"enable": True}) if is_marked else n1, WEB, *pods)
        watch.prometheus, prometheus.clock, prometheus.began = prometheus, watch.clock, watch.clock.now()
        return watch

    prometheus = Prometheus(lasting=True)
    return start


def offered(watch):
    return watch.cluster.get(NODES, "n1").status.allocatable.get(MID_MEMORY)


def metric(name, **labels):
    return REGISTRY.get_sample_value(f"slackwater_mid_{name}", {"cluster": "east", **labels}) or 0


def hold_the_lease(watch):
    spec = {"holderIdentity": "another", "leaseDurationSeconds": 9999, "renewTime": ago(0)}
    watch.cluster.create(
        LEASES.path(namespace="kube-system"), {"metadata": {"name": "slackwater-watch-prod"}, "spec": spec}
    )


def test_a_full_node_loses_its_offer_and_then_one_pod_and_the_reason_is_told(start, capsys):
    watch, before = start(), metric("evictions_total", reason="memory")
    watch.run(60)
    assert watch.cluster.evicted == []
    watch.cluster.on_evicted = lambda _: offers.append(offered(watch))
    watch.prometheus.used, offers = FULL, []

    watch.run(90)

    why = "shop/a-1 from n1: it uses 88% of its memory, above the threshold of 85%"
    assert (watch.cluster.evicted, offers) == (["a-1"], ["0"])
    assert f"east: evict the Mid pod {why}" in capsys.readouterr().err
    events = {(each["involvedObject"]["name"], each["message"]) for each in watch.cluster.all("events")}
    assert events == {(name, f"Slackwater evicted {why}") for name in ("n1", "a-1")}
    assert metric("evictions_total", reason="memory") == before + 1


def test_no_more_pods_go_until_the_node_has_been_measured_again(start):
    watch = start()
    watch.prometheus.used, watch.prometheus.stuck_at = {name: n for name, n in FULL.items() if name != "a-1"}, 0

    watch.run(120)
    assert watch.cluster.evicted == ["a-1"]

    watch.prometheus.stuck_at = None
    watch.run(30)
    assert watch.cluster.evicted == ["a-1", "b-1"]


def test_another_replicas_eviction_counts_too(start):
    watch = start()
    watch.run(30)
    watch.prometheus.used, watch.prometheus.stuck_at = {name: n for name, n in FULL.items() if name != "a-1"}, 30
    watch.cluster.delete(PODS.path("a-1", namespace="shop"))

    watch.run(120)

    assert (watch.cluster.evicted, metric("short_nodes", reason="memory")) == ([], 1)


@pytest.mark.parametrize(
    ("status", "cause", "evicted"),
    [
        (429, "Cannot evict pod as it would violate the pod's disruption budget.", ["b-1"]),
        (500, 'admission webhook "drain.example.com" denied the request: not now', ["b-1"]),
        (500, "This pod has more than one PodDisruptionBudget", ["b-1"]),
        (429, "Too Many Requests", []),
        (504, "Timeout", []),
    ],
)
def test_a_refused_pod_is_passed_over_but_not_one_that_the_server_has_not_judged(start, status, cause, evicted):
    def refuse(method, path, query):
        if path.endswith("a-1/eviction"):
            raise ClusterError("east", cause, status)

    watch = start()
    watch.prometheus.used, watch.cluster.before_request = FULL, refuse

    watch.run(60)

    assert watch.cluster.evicted == evicted


def test_a_fall_of_the_offer_evicts_only_if_it_lasts(start):
    watch = start()
    watch.prometheus.peak = 72
    watch.run(10)
    watch.prometheus.peak = 20
    watch.run(60)
    assert watch.cluster.evicted == []

    watch.prometheus.peak = 72
    watch.run(180)

    assert (watch.cluster.evicted, int(offered(watch)) < 25 * 2**30) == (["a-1"], True)


def test_a_standby_leaves_a_full_node_to_the_leader_for_one_read_and_all_else_for_good(start):
    hold_the_lease(watch := start())
    watch.prometheus.peak = 70
    watch.run(120)
    watch.prometheus.fault = "it is down"
    watch.run(1200)
    assert (watch.cluster.evicted, offered(watch)) == ([], "59Gi")
    watch.prometheus.used, watch.prometheus.fault = FULL, None

    watch.run(60)
    assert watch.cluster.evicted == []

    watch.run(30)
    assert watch.cluster.evicted == ["a-1"]


@pytest.mark.parametrize(("is_marked", "evicted"), [(False, []), (True, ["a-1"])])
def test_under_observe_only_just_the_nodes_that_the_stack_has_written_are_guarded(start, is_marked, evicted):
    watch = start(is_marked=is_marked, observeOnly=["mid"])
    watch.prometheus.used = FULL

    watch.run(60)

    assert (watch.cluster.evicted, offered(watch)) == (evicted, "0" if is_marked else "59Gi")


def test_nothing_is_evicted_in_another_cluster_or_from_another_stacks_node(start):
    watch = start()
    watch.prometheus.used, watch.engine.cluster_id = FULL, "0ther000"
    watch.run(60)
    watch.engine.cluster_id = "c1a5b0de"
    mark = json.dumps({"version": 1, "stack": "other", "digest": ""})
    watch.cluster.edit(NODES, "n1", {"metadata": {"annotations": {"slackwater.dev/mid": mark}}})

    watch.run(60)

    assert (watch.cluster.evicted, offered(watch)) == ([], "59Gi")


def test_an_outage_withdraws_mid_and_a_blip_does_not(start, capsys):
    watch = start()
    watch.prometheus.fault = "it is down"

    watch.run(14 * 60)
    assert (offered(watch), metric("unmeasured_nodes")) == ("59Gi", 1)

    watch.run(2 * 60)
    assert (offered(watch), watch.cluster.evicted) == (None, [])
    assert capsys.readouterr().err.count("warning: east: it is down") == 1
