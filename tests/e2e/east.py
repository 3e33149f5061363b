"""The cluster east, with ordinary workloads made by kubectl."""

import json

from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from testkit import objects
from testkit.project import eventually
from testkit.tide_cluster import TideCluster
from tests.support import charts

UP = ("pulumi", "up", "--yes", "--skip-preview", "--non-interactive", "--color=never")
ADMISSION = "/apis/admissionregistration.k8s.io/v1"


class East(TideCluster):
    def __init__(self, project):
        super().__init__(project.sandbox)
        self.project = project

    def create(self, *items):
        listed = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
        self.project.kubectl("east", "apply", "-f", "-", input=listed)

    def deploy(self, app, replicas, *, kind="Deployment", **options):
        self.create(charts.workload(kind, f"default/{app}", replicas, **options))

    def runs(self, app, count):
        eventually(lambda: len(self.running(app)) == count)
        return self.running(app)

    def add(self, name, role="online", **options):
        """With a pod that holds it online, if it is online."""
        self.client.create(NODES.path(), objects.node(name, role, **options))
        if role == "online":
            self.client.create(
                PODS.path(namespace="default"), objects.anchor(name) | {"metadata": {"name": f"anchor{name}"}}
            )

    def deny(self, resource, expression, probe):
        """An admission policy, which answers 403 as a webhook does. `probe` is a dry run that it refuses."""
        rule = {"apiGroups": [""], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": [resource]}
        validation = {"expression": f"!({expression})", "message": "not on this cluster", "reason": "Forbidden"}
        spec = {"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]}
        self.client.create(f"{ADMISSION}/validatingadmissionpolicies", {"metadata": {"name": "no"}, "spec": spec})
        binding = {"metadata": {"name": "no"}, "spec": {"policyName": "no", "validationActions": ["Deny"]}}
        self.client.create(f"{ADMISSION}/validatingadmissionpolicybindings", binding)
        eventually(lambda: "not on this cluster" in probe().output)

    def events(self, node):
        return self.project.kubectl("east", "describe", "node", node).stdout.partition("\nEvents:")[2]


def first_on_n1(east, app, replicas=1, **options):
    """The workload runs on n1, which is to be lent, and `keep` has room for it."""
    east.reset("online")
    east.deploy(app, replicas, **options)
    pods = east.runs(app, replicas)
    east.add("keep")
    return pods
