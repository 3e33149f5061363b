"""The cluster of `fault_cluster` as a Pulumi project behind a proxy, with work for every writer."""

import json
from contextlib import contextmanager

from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.mid.marks import MID_CPU
from slackwater.sandbox import Host, Sandbox
from slackwater.tide.model.marks import NodeRoleMark, is_fenced
from slackwater.tide.model.roles import labelled_role
from testkit.project import NO_GUARD_RAILS, TIDE, Project, pool_manifest
from testkit.proxy import Proxy
from tests.e2e import fault_cluster

_POLICY = {
    "apiVersion": "core.kubeadmiral.io/v1alpha1",
    "kind": "PropagationPolicy",
    "metadata": {"name": "split"},
    "spec": {"schedulingMode": "Divide"},
}


@contextmanager
def fault_project(path, *other_contexts):
    """Not applied yet. Only the cluster `east` is declared, and has pods."""
    clusters = [fault_cluster.cluster(context) for context in ("east", *other_contexts)]
    with Sandbox(clusters, host=Host("east", {"east": "east"})) as sandbox, Proxy(sandbox, "east", path) as proxy:
        fault_cluster.start_web(sandbox)
        yield FaultProject(path, sandbox, proxy)


class FaultProject(Project):
    def __init__(self, path, sandbox, proxy):
        super().__init__(path, sandbox)
        self.proxy, self.client = proxy, sandbox.client("east")
        self.declare(online=2)

    def start(self, *command, env=None, **options):
        return super().start(*command, env={"KUBECONFIG": str(self.proxy.kubeconfig), **(env or {})}, **options)

    def run(self, *command, env=None, **options):
        return super().run(*command, env={"KUBECONFIG": str(self.proxy.kubeconfig), **(env or {})}, **options)

    def declare(self, *, online, pool_labels=None):
        """How many nodes stay online. Mid and the workload's replicas follow it, so that they change too."""
        self.online = online
        fleet = {"host": {"context": "east"}, "clusters": {"east": {"manifests": ["east.yaml"]}}}
        rails = NO_GUARD_RAILS | {"minOnlineNodes": online - 1}
        self.write("fleet.yaml", fleet | {"workloads": ["api.yaml"], "tide": rails})
        mid = {"enable": True, "midReclaimMode": "static", "midStaticCPUReservedPercent": 10 * online}
        colocation = fault_cluster.COLOCATION | {"data": {"colocation-config": json.dumps(mid)}}
        pool = pool_manifest(online=1)
        pool["metadata"]["labels"] = pool_labels
        self.write("east.yaml", [pool, colocation])
        api = fault_cluster.deployment("api", replicas=online)
        api["metadata"]["labels"] = {"kubeadmiral.io/propagation-policy-name": "split"}
        self.write("api.yaml", [_POLICY, api])

    def start_over(self):
        """Back to nodes that have no role, with a pod on each."""
        self.proxy.reset()
        self.declare(online=2)
        for node in self.client.list(NODES):
            labels = dict.fromkeys(key for key in node.metadata.labels if key.startswith(TIDE))
            marks = dict.fromkeys(key for key in node.metadata.annotations if key.startswith("slackwater.dev/"))
            patch = {"metadata": {"labels": labels, "annotations": marks}, "spec": {"taints": None}}
            self.client.merge_patch(NODES.path(node.name), patch)
        self.client.request("DELETE", PODS.path(namespace="default"), query={"labelSelector": "app=web"})
        self.settle()

    def make_every_write_due(self):
        """Start over, with roles, Mid and replicas that all differ from the declared ones, whatever ran before."""
        self.start_over()
        self.declare(online=3)
        self.client.merge_patch(f"{fault_cluster.DEPLOYMENTS}/api", {"spec": {"replicas": 2}})
        old_mid = {"capacity": {MID_CPU: "3200"}, "allocatable": {MID_CPU: "3200"}}
        for name in fault_cluster.NODE_NAMES:
            self.client.merge_patch(NODES.path(name, subresource="status"), {"status": old_mid})
        self.settle()

    def settle(self):
        self.sandbox.settle("east")

    def lent(self):
        """The lent nodes, having checked that no node is fenced or half switched, and that no pod is lost."""
        self.settle()
        lent = set()
        for node in self.client.list(NODES):
            mark, taints = NodeRoleMark.read(node), {taint.key for taint in node.spec.taints}
            role = labelled_role(node.metadata.labels, pool="general", keys=mark.keys) if mark else None
            assert not is_fenced(node), node.name
            assert role == (mark and mark.role), node.name
            assert (role == "offline") == (f"{TIDE}online-not-used" in taints), node.name
            lent |= {node.name} if role == "offline" else set()
        pods = self.client.list(PODS, label_selector="app=web")
        assert [pod.status.phase for pod in pods] == ["Running"] * fault_cluster.REPLICAS
        assert not lent & {pod.spec.node_name for pod in pods}
        return lent

    def assert_converged(self):
        lent = self.lent()
        offers = {node.name: node.status.allocatable.get(MID_CPU) for node in self.client.list(NODES)}
        assert len(lent) == len(fault_cluster.NODE_NAMES) - self.online
        assert offers == {name: None if name in lent else str(1600 * self.online) for name in fault_cluster.NODE_NAMES}
        assert self.client.get_json(f"{fault_cluster.DEPLOYMENTS}/api")["spec"]["replicas"] == self.online
        assert not self.state().get("pending_operations")
