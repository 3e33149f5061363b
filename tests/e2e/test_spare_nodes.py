"""A node that is kept empty for `surviveNodeLoss`, with the real scheduler, which prefers just that node."""

from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.sandbox import Cluster, Sandbox, node
from testkit.project import Project, eventually, pool_manifest
from tests.e2e.day import Day
from tests.e2e.witness import Witness
from tests.support import charts


def test_a_pod_that_fills_a_node_has_a_place_when_that_node_is_lost(tmp_path):
    nodes = [node(f"n{number}", cpu="8", labels={"pool": "general"}) for number in range(6)]
    with Sandbox([Cluster("east", nodes=nodes)]) as sandbox:
        day = Day(Project(tmp_path, sandbox, {"pools.yaml": pool_manifest()}))
        day.create([charts.workload("Deployment", "default/big", 1, cpu="8")])
        day.create([charts.workload("Deployment", "default/web", 5, cpu="1", start=1)])
        day.declare(maxDrainsPerRun=2)
        at_first = {pod.metadata.uid for pod in day.client.list(PODS)}
        witness = Witness(day.client)

        for _ in range(2):
            day.project.up()
            sandbox.settle()

        pods = day.client.list(PODS)
        (spare,) = {f"n{number}" for number in range(6)} - {*day.lent(), *(pod.spec.node_name for pod in pods)}
        assert len(day.lent()) == 3
        assert not day.client.get(NODES, spare).spec.taints
        assert witness.caught_up().ended.keys() <= at_first
        assert not day.project.plan()["clusters"]["east"]["pools"]["general"]["moves"]

        (big,) = (pod for pod in pods if pod.name.startswith("big"))
        day.client.delete(NODES.path(big.spec.node_name))
        day.client.delete(PODS.path(big.name, namespace="default"))
        eventually(lambda: [pod.spec.node_name for pod in day.client.list(PODS, label_selector="app=big")] == [spare])
