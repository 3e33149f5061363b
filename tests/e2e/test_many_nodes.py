"""Roles and Mid on a pool that is large enough for its writers to list the nodes, and to share what they have seen."""

import re
from itertools import takewhile

import pytest

from slackwater.kube.api.read import LIST_FROM
from slackwater.kube.nodes import NODES
from slackwater.mid.marks import MID_CPU
from slackwater.sandbox import Cluster, Sandbox, node
from slackwater.tide.model.marks import FENCE, is_fenced
from testkit.project import Project, nodes_of_type
from testkit.proxy import Proxy
from tests.e2e import fault_cluster

NAMES = [f"n{number:02}" for number in range(LIST_FROM + 10)]
THEIRS = {"key": "example.com/maintenance", "effect": "PreferNoSchedule"}


def listing(plural):
    return rf"GET /api/v1/{plural}\?(?!.*watch=true)"


@pytest.fixture(scope="module")
def applied(tmp_path_factory):
    """One update, in which someone changes three fenced nodes just before they would be switched."""
    folder = tmp_path_factory.mktemp("project")
    cluster = Cluster("east", [node(name, labels={"pool": "general"}) for name in NAMES], node_metrics=True)
    with Sandbox([cluster]) as sandbox, Proxy(sandbox, "east", folder) as proxy:
        client, meddled = sandbox.client("east"), {}

        def meddle(exchange):
            tainted, unfenced, deleted = [each.name for each in client.list(NODES) if is_fenced(each)][:3]
            taints = client.get_json(NODES.path(tainted))["spec"]["taints"]
            client.merge_patch(NODES.path(tainted), {"spec": {"taints": [*taints, THEIRS]}})
            client.merge_patch(NODES.path(unfenced), {"spec": {"taints": None}})
            client.delete(NODES.path(deleted))
            meddled.update(tainted=tainted, unfenced=unfenced, deleted=deleted)
            exchange.relay()

        # The plan and the drain's cache have listed the pods; the third list is the last check before the switch.
        proxy.fail(listing("pods"), meddle, after=2, times=1)
        Project(folder, sandbox, fault_cluster.FILES).up(env={"KUBECONFIG": str(proxy.kubeconfig)})
        yield client, proxy, meddled


def test_every_node_gets_its_role_and_the_online_ones_mid(applied):
    client, _, meddled = applied
    nodes = client.list(NODES)

    assert [each.name for each in nodes] == [name for name in NAMES if name != meddled["deleted"]]
    # The plan lent the unfenced node, so only the next run gives it Mid.
    assert [each.name for each in nodes if MID_CPU in each.status.allocatable] == ["n00", "n01"]
    assert not any(is_fenced(each) for each in nodes)
    assert nodes_of_type(client, "online") == ["n00", "n01", meddled["unfenced"]]
    assert len(nodes_of_type(client, "offline")) == len(nodes) - 3


def test_a_taint_that_was_added_under_the_fence_survives_the_switch(applied):
    client, _, meddled = applied
    taints = client.get_json(NODES.path(meddled["tainted"]))["spec"]["taints"]

    assert meddled["tainted"] in nodes_of_type(client, "offline")
    assert THEIRS in taints
    assert FENCE not in {taint["key"] for taint in taints}


def test_a_node_whose_fence_was_taken_off_is_not_switched(applied):
    client, _, meddled = applied

    assert meddled["unfenced"] in nodes_of_type(client, "online")


def test_the_switch_goes_by_the_answers_to_earlier_writes(applied):
    _, proxy, meddled = applied
    last_check = [index for index, asked in enumerate(proxy.requests) if re.match(listing("pods"), asked)][2]
    switch = takewhile(lambda asked: not re.match(listing("nodes"), asked), proxy.requests[last_check:])
    written = {found[1] for asked in switch if (found := re.match(r"PATCH /api/v1/nodes/(\w+)\?", asked))}

    assert written >= {*nodes_of_type(applied[0], "offline"), *meddled.values()}
