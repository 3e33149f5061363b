"""One cluster with a pool, and the online work that the tests of drains and of `watch` put on it."""

import contextlib
import json
import threading

import psutil

from slackwater.kube.kinds import BUDGETS
from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.sandbox.description import START_AFTER
from slackwater.tide.model.marks import is_fenced
from testkit import objects
from testkit.project import NO_GUARD_RAILS, TIDE, eventually, nodes_of_type

REPLICA_SETS = "/apis/apps/v1/namespaces/default/replicasets"


def fleet(*clusters, **rails):
    declared = {name: {"manifests": ["pools.yaml"]} for name in clusters or ["east"]}
    return {"clusters": declared, "tide": NO_GUARD_RAILS | rails}


class TideCluster:
    def __init__(self, sandbox, context="east"):
        self.sandbox, self.context, self.client = sandbox, context, sandbox.client(context)

    def reset(self, *roles):
        """Nodes n1, n2 and so on, of 8 CPUs each and labelled as Katalyst labels them, and nothing on them."""
        for path in (REPLICA_SETS, BUDGETS.path(namespace="default"), NODES.path()):
            self.client.request("DELETE", path)
        eventually(self._pods_are_gone)
        for number, role in enumerate(roles, 1):
            self.client.create(NODES.path(), objects.node(f"n{number}", role))

    def run(self, app, replicas, *, cpu=1, side="online", start_after=0, settle=True, **spec):
        """A ReplicaSet, since a change to its template then shows in replacements alone."""
        pod = objects.pod(f"{app}-0", side=side, cpu=cpu, annotations={START_AFTER: str(start_after)}, **spec)
        template = {"metadata": {key: pod["metadata"][key] for key in ("labels", "annotations")}, "spec": pod["spec"]}
        spec = {"replicas": replicas, "selector": {"matchLabels": {"app": app}}, "template": template}
        replica_set = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "metadata": {"name": app}, "spec": spec}
        self.client.apply(f"{REPLICA_SETS}/{app}", replica_set, manager="test")
        if settle:
            self.sandbox.settle(self.context)

    def protect(self, app):
        """A budget that lets one pod go at a time."""
        spec = {"maxUnavailable": 1, "selector": {"matchLabels": {"app": app}}}
        self.client.create(BUDGETS.path(namespace="default"), {"metadata": {"name": app}, "spec": spec})
        eventually(lambda: self.client.get(BUDGETS, app, namespace="default").status.disruptions_allowed)

    def lent(self):
        return nodes_of_type(self.client, "offline")

    def fenced(self):
        return [node.name for node in self.client.list(NODES) if is_fenced(node)]

    def pods(self, app):
        return [
            pod for pod in self.client.list(PODS, label_selector=f"app={app}") if not pod.metadata.deletion_timestamp
        ]

    def running(self, app):
        return [pod for pod in self.pods(app) if pod.status.phase == "Running"]

    def starting(self, app):
        return [pod for pod in self.pods(app) if pod.status.phase == "Pending"]

    def assert_whole(self):
        """No node is fenced, and each has the taint that its label calls for."""
        assert not self.fenced()
        for node in self.client.list(NODES):
            is_lent = node.metadata.labels[f"{TIDE}node-type"] == "offline"
            assert is_lent == any(taint.key == f"{TIDE}online-not-used" for taint in node.spec.taints)

    @contextlib.contextmanager
    def counting_ready(self, app):
        """Yields a list that gets the number of ready pods after every change to one of them."""
        listed = self.client.get_json(f"{PODS.path()}?labelSelector=app={app}")
        ready, counts = {pod["metadata"]["uid"] for pod in listed["items"] if _is_ready(pod)}, []
        query = {"labelSelector": f"app={app}", "resourceVersion": listed["metadata"]["resourceVersion"]}

        def follow():
            with contextlib.suppress(Exception):  # the sandbox ends the watch when it goes
                for event in map(json.loads, self.client.watch(PODS.path(), query=query)):
                    pod = event["object"]
                    (ready.add if _is_ready(pod) else ready.discard)(pod["metadata"]["uid"])
                    counts.append(len(ready))

        threading.Thread(target=follow, daemon=True).start()
        yield counts

    def _pods_are_gone(self):
        self.client.request("DELETE", PODS.path(namespace="default"), body={"gracePeriodSeconds": 0})
        return not self.client.list(PODS)


def _is_ready(pod):
    return pod["status"].get("phase") == "Running" and "deletionTimestamp" not in pod["metadata"]


def kill_with_children(process):
    """As when a machine is lost: nothing gets to tidy up."""
    root = psutil.Process(process.pid)
    tree = [root, *root.children(recursive=True)]
    for signal in (psutil.Process.suspend, psutil.Process.kill):
        for member in tree:
            with contextlib.suppress(psutil.NoSuchProcess):
                signal(member)
    process.communicate()
