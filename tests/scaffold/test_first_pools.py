import pytest

from slackwater.declaration.guard_rails import GuardRails
from slackwater.declaration.pools import read_pool
from slackwater.declaration.yaml.documents import Document
from slackwater.scaffold.first_pools import keeping_offline_work, starter_pools
from testkit.objects import NO_EXECUTE, NO_EXECUTE_TAINT, node, pod, state_of
from testkit.project import pool_manifest

EKS, TYPE = "eks.amazonaws.com/nodegroup", "node.kubernetes.io/instance-type"
CONTROL_PLANE = {"node-role.kubernetes.io/control-plane": ""}


def read(manifest):
    return read_pool(Document(manifest, "pools.yaml"), rails=GuardRails())


@pytest.mark.parametrize(
    ("labels", "pools"),
    [
        ([{EKS: "Web_A"}] * 2 + [{EKS: "gpu"}] * 2 + [{EKS: "one"}], {"web-a": {EKS: "Web_A"}, "gpu": {EKS: "gpu"}}),
        ([{EKS: "a.b"}] * 2 + [{EKS: "a_b"}] * 2, {"a-b": {EKS: "a.b"}, "a-b-1": {EKS: "a_b"}}),
        ([{TYPE: "m5.large"}] * 2, {"m5-large": {TYPE: "m5.large"}}),
        (
            [{"node-role.kubernetes.io/worker": ""}] * 2 + [CONTROL_PLANE],
            {"workers": {"node-role.kubernetes.io/worker": ""}},
        ),
        ([{TYPE: "m5"}] * 2 + [{TYPE: "m5", **CONTROL_PLANE}], {}),
        ([], {}),
    ],
)
def test_each_node_group_of_two_or_more_workers_gets_a_starter_pool(labels, pools):
    nodes = state_of(node(f"n{number}", pool=None, labels=own) for number, own in enumerate(labels)).nodes

    assert {pool.name: pool.node_selector for pool in map(read, starter_pools(nodes))} == pools


def test_a_pool_names_no_execute_where_an_offline_pod_tolerates_nothing_else():
    pool = read(pool_manifest())
    kept = keeping_offline_work(pool, state_of([pod("job-1", side="offline", tolerations=[NO_EXECUTE_TAINT])]))

    assert read(kept.manifest) == kept
    assert kept.keys.taints == (NO_EXECUTE.evict_online_taint,)
    assert keeping_offline_work(pool, state_of([pod("job-1", side="offline"), pod("web-1")])) is None


def test_a_pool_is_applied_with_its_defaults_written_out():
    manifest = pool_manifest()
    manifest["spec"]["evictStrategy"] = {
        "type": "watermark",
        "watermark": {"evictOnlinePodTaint": {"key": "a", "value": "b"}},
    }
    spec = read(manifest).manifest_with_defaults()["spec"]

    assert spec["nodeConfigs"]["reserve"] == {"online": 0, "offline": 0}
    assert spec["evictStrategy"]["watermark"]["evictOnlinePodTaint"]["effect"] == "NoExecute"
