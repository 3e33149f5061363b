"""Files and marks that are not as Slackwater would have written them."""

import pytest

from slackwater.mid.marks import MARK as MID_MARK
from slackwater.tide.model.marks import FENCE, MARK
from slackwater.tide.model.pool_object import MARK as POOL_MARK
from testkit.objects import node, pod
from testkit.project import pool_manifest
from tests.support.offline import web

DEEP = '{"x": ' + "[" * 100_000 + "]" * 100_000 + "}"


@pytest.mark.parametrize(
    "name", ["Prod.yaml", "prod.yml", "prod.YAML", "prod.yaml.txt", "prod.json", "production.yaml", "prd.yaml"]
)
def test_a_misnamed_policy_file_is_an_error(offline, name):
    offline.write(f"policy/{name}", "maxLentShare: 0%")

    result = offline.on_snapshot("plan")

    assert (result.code, result.err) == (
        1,
        f"error: policy/{name}:1: policy settings are read from prod.yaml; rename the file\n",
    )


def test_another_stacks_policy_is_left_alone_and_validate_names_files_that_nothing_reads(offline):
    offline.write("stacks/prod-eu/fleet.yaml", {"clusters": {"west": {}}})
    offline.write("stacks/test/fleet.yml", {"clusters": {"west": {}}})
    for name in ("prod-eu", "demo"):
        offline.write(f"policy/{name}.yaml", "maxLentShare: 0%")

    result = offline.run("validate")

    assert (result.code, [line.split()[1] for line in result.err.splitlines()]) == (
        0,
        ["stacks/test", "policy/demo.yaml"],
    )


@pytest.mark.parametrize("key", [MARK, FENCE, MID_MARK, POOL_MARK, "node.koordinator.sh/reservation"])
def test_a_deeply_nested_annotation_counts_as_absent(offline, key):
    offline.declare(mid={"degradeTimeMinutes": 15})
    live_pool = pool_manifest()
    live_pool["metadata"]["annotations"] = {key: DEEP}
    offline.snapshot([node("n1", "offline", annotations={key: DEEP}), pod("web-1"), live_pool])

    assert offline.on_snapshot("plan").out.startswith("Stack prod: 1 node reclaimed")


def test_a_snapshot_may_be_a_list_as_the_api_returns_it(offline):
    nodes = [node("n1", "online"), node("n2", "online")]
    offline.snapshot(nodes)
    expected = offline.on_snapshot("plan", "--format", "json")
    bare = [{key: value for key, value in each.items() if key not in ("apiVersion", "kind")} for each in nodes]
    offline.write("snapshot/east.json", {"kind": "NodeList", "apiVersion": "v1", "metadata": {}, "items": bare})
    assert offline.on_snapshot("plan", "--format", "json") == expected

    offline.write("snapshot/east.json", {"kind": "List", "apiVersion": "v1", "items": bare})
    assert "items[0]: Object missing required field" in offline.on_snapshot("plan").err


@pytest.mark.parametrize(
    ("spec", "advice"),
    [
        ({"stickyCluster": False}, "remove it"),
        ({"replicaRescheduling": {"avoidDisruption": True}}, "under `reschedulePolicy`"),
        ({"placement": [{"clusterName": "east"}]}, "rename it to `cluster`"),
    ],
)
def test_a_key_that_kubeadmiral_has_retired_is_named_as_such(offline, spec, advice):
    policy, deployment = web(2)
    policy["spec"] |= spec
    offline.declare(workloads=[policy, deployment])

    result = offline.run("validate")

    assert result.code == 1
    assert all(words in result.err for words in ("web.yaml:", "KubeAdmiral has retired this key", advice))


@pytest.mark.parametrize("name", ["acme/prod", "acme/slackwater/prod"])
def test_a_stack_may_be_named_as_in_pulumi_cloud(offline, name):
    assert offline.run("validate", "--stack", name).out.startswith("Stack prod is valid")
