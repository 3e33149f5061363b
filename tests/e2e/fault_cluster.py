"""A small cluster in which one run has every kind of work: nodes join, are drained and lent, and get Mid."""

import sys

from slackwater.kube.kinds import BUDGETS
from slackwater.sandbox import Cluster, node
from testkit.project import NO_GUARD_RAILS, TIDE, pool_manifest

NODE_NAMES = ("n1", "n2", "n3", "n4")
REPLICAS = 4
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
COLOCATION = {
    "apiVersion": "v1",
    "kind": "ConfigMap",
    "metadata": {"name": "slo-controller-config", "namespace": "koordinator-system"},
    "data": {"colocation-config": '{"enable": true}'},
}
FILES = {
    "fleet.yaml": {"clusters": {"east": {"manifests": ["east.yaml"]}}, "tide": NO_GUARD_RAILS},
    "east.yaml": [pool_manifest(online=1), COLOCATION],
}


def cluster(context="east"):
    return Cluster(context, [node(name, labels={"pool": "general"}) for name in NODE_NAMES], node_metrics=True)


def deployment(name, *, replicas):
    labels = {"app": name, f"{TIDE}pod-type": "online"}
    tolerations = [{"key": f"{TIDE}offline-not-used", "operator": "Exists"}]
    container = {"name": "main", "image": "example", "resources": {"requests": {"cpu": "1"}}}
    container["env"] = [{"name": "PASSWORD", "value": "a secret in the state"}]
    template = {"metadata": {"labels": labels}, "spec": {"containers": [container], "tolerations": tolerations}}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def start_web(sandbox, context="east"):
    """One online pod on each node, under a budget."""
    client, selector = sandbox.client(context), {"matchLabels": {"app": "web"}}
    client.create(DEPLOYMENTS, deployment("web", replicas=REPLICAS))
    budget = {"metadata": {"name": "web"}, "spec": {"maxUnavailable": REPLICAS - 1, "selector": selector}}
    client.create(BUDGETS.path(namespace="default"), budget)
    sandbox.settle(context)


def credential_program(token_file):
    """A kubeconfig's user, whose program prints what is in the file at the time."""
    version = "client.authentication.k8s.io/v1"
    credential = f"dict(apiVersion={version!r}, kind='ExecCredential', status=dict(token=open(sys.argv[1]).read()))"
    arguments = ["-c", f"import json, sys; print(json.dumps({credential}))", str(token_file)]
    return {"exec": {"apiVersion": version, "command": sys.executable, "args": arguments, "interactiveMode": "Never"}}
