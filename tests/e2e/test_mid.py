"""Mid through `pulumi up`. Each node is one case, so that a run covers several."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.mid.marks import KOORDINATOR, MAPS, MARK, MID_CPU, MID_MEMORY
from slackwater.mid.node_metrics import NODE_METRICS
from slackwater.sandbox import Cluster, Sandbox, node
from testkit.project import Project, eventually

OURS = ("steady", "moved", "stale", "unmeasured", "restarted", "edited", "garbled", "gone")
DONGLE = "example.com/dongle"
PUBLISHED = ("4k", "8589934592")
CONFIG_MAP = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": "slo-controller-config"},
    "data": {"colocation-config": json.dumps({"enable": True})},
}


def fleet(**settings):
    return {"clusters": {"east": {"manifests": ["colocation.yaml"], **settings}}}


@pytest.fixture
def project(tmp_path):
    names = (*OURS, "theirs")
    with Sandbox([Cluster("east", nodes=[node(name) for name in names], node_metrics=True)]) as sandbox:
        east = sandbox.client("east")
        for name in names:
            east.merge_patch(NODES.path(name), {"metadata": {"annotations": {"sandbox.slackwater.dev/koordlet": None}}})
        sandbox.settle()
        for name in names:
            report(east, name)
            set_status(east, name, {DONGLE: "2"}, manager="device-plugin")
        set_status(east, "theirs", {MID_CPU: "1k", MID_MEMORY: "8589934592"}, manager=KOORDINATOR)
        yield Project(tmp_path, sandbox, {"fleet.yaml": fleet(), "colocation.yaml": CONFIG_MAP})


@pytest.fixture
def east(project):
    return project.sandbox.client("east")


def report(client, name, *, cpu="4", minutes_ago=0):
    status = {
        "updateTime": (datetime.now(UTC) - timedelta(minutes=minutes_ago)).strftime("%Y-%m-%dT%H:%M:%SZ"),
        "nodeMetric": {"nodeUsage": {"resources": {"cpu": "1", "memory": "1Gi"}}},
        "prodReclaimableMetric": {"resource": {"resources": {"cpu": cpu, "memory": "8Gi"}}},
    }
    assert client.merge_patch(NODE_METRICS.path(name, subresource="status"), {"status": status}, manager="koordlet")


def set_status(client, name, values, *, manager):
    client.merge_patch(NODES.path(name, subresource="status"), {"status": dict.fromkeys(MAPS, values)}, manager=manager)


def advertised(client):
    found = {}
    for each in client.list(NODES):
        assert each.status.capacity[DONGLE] == each.status.allocatable[DONGLE] == "2"
        capacity, allocatable = (
            tuple(values[key] for key in (MID_CPU, MID_MEMORY) if key in values)
            for values in (each.status.capacity, each.status.allocatable)
        )
        assert capacity == allocatable
        found[each.name] = capacity
    return found


def version(client, name):
    return client.get(NODES, name).metadata.resource_version


def check_values_appear_in_both_maps_a_pod_can_use_them_and_koordinator_is_not_fought(project, east):
    theirs = version(east, "theirs")

    output = project.up().output

    assert advertised(east) == dict.fromkeys(OURS, PUBLISHED) | {"theirs": ("1k", "8589934592")}
    assert version(east, "theirs") == theirs
    assert "--noderesource-plugins=*,-MidResource" in output
    container = {"name": "job", "image": "pause", "resources": {"limits": {MID_CPU: "3k"}}}
    spec = {"nodeSelector": {"kubernetes.io/hostname": "stale"}, "containers": [container]}
    east.create(PODS.path(namespace="default"), {"metadata": {"name": "consumer"}, "spec": spec})
    assert eventually(lambda: east.get(PODS, "consumer", namespace="default").spec.node_name) == "stale"


def check_each_node_is_kept_rewritten_repaired_or_withdrawn_by_its_own_facts(project, east):
    report(east, "steady", cpu="4300m")
    report(east, "moved", cpu="6")
    report(east, "stale", minutes_ago=16)
    east.delete(NODE_METRICS.path("unmeasured"))
    report(east, "garbled", cpu="1e99999")
    set_status(east, "restarted", {MID_CPU: "0", MID_MEMORY: "0"}, manager="kubelet")
    set_status(east, "edited", {MID_CPU: "4001"}, manager="kubectl-edit")
    steady = version(east, "steady")

    assert "4001 -> 4000 (edited by kubectl-edit)" in project.preview().output
    output = project.up().output

    withdrawn = dict.fromkeys(("stale", "unmeasured", "garbled"), ())
    others = {"moved": ("6k", "8589934592"), "theirs": ("1k", "8589934592")}
    assert advertised(east) == dict.fromkeys(OURS, PUBLISHED) | withdrawn | others
    assert version(east, "steady") == steady
    assert "default/consumer" in output
    project.preview("--expect-no-changes")


def check_koordinators_keys_are_taken_over_once_and_never_again(project, east):
    project.write("fleet.yaml", fleet(takeOverMid=True))
    project.up()
    assert advertised(east)["theirs"] == PUBLISHED
    assert not project.plan()["changed"]

    set_status(east, "theirs", {MID_CPU: "2k"}, manager=KOORDINATOR)

    assert "again after the take-over" in project.up().output
    assert advertised(east)["theirs"][0] == "2k"


def check_settings_that_leave_git_take_the_values_along(project, east):
    project.write("fleet.yaml", {"clusters": {"east": {}}})

    project.up()

    assert advertised(east) == dict.fromkeys(OURS, ()) | {"theirs": ("2k", "8589934592")}
    assert not any(MARK in each.metadata.annotations for each in east.list(NODES))


def check_destroy_removes_our_keys_only_and_brings_back_no_node(project, east):
    project.write("fleet.yaml", fleet())
    project.up()
    assert advertised(east)["gone"] == PUBLISHED
    east.delete(NODES.path("gone"))

    project.destroy()

    assert advertised(east) == dict.fromkeys(set(OURS) - {"gone"}, ()) | {"theirs": ("2k", "8589934592")}
    assert not any(MARK in each.metadata.annotations for each in east.list(NODES))


def test_mid_from_the_first_update_to_destroy(project, east):
    check_values_appear_in_both_maps_a_pod_can_use_them_and_koordinator_is_not_fought(project, east)
    check_each_node_is_kept_rewritten_repaired_or_withdrawn_by_its_own_facts(project, east)
    check_koordinators_keys_are_taken_over_once_and_never_again(project, east)
    check_settings_that_leave_git_take_the_values_along(project, east)
    check_destroy_removes_our_keys_only_and_brings_back_no_node(project, east)
