"""A project whose stack is one application on two members."""

import json

from slackwater.kube.workloads import DEPLOYMENTS
from slackwater.sandbox import Cluster, Sandbox, node
from testkit.project import Project, eventually

MEMBERS = ("east", "west")
KINDS = "deploy,sts,ds,job,cronjob,svc,cm,secret,sa,pvc,hpa,pdb,rolebinding"


def two_members():
    return Sandbox([Cluster(member, nodes=[node(f"{member}-1", cpu="64")]) for member in MEMBERS])


class Application(Project):
    """A stack whose objects are in a namespace of the same name."""

    def __init__(self, path, sandbox, name):
        super().__init__(path, sandbox, stack=name)

    def declare(self, *documents, clusters=None, **fleet):
        self.write("app.yaml", list(documents) or "# nothing")
        clusters = clusters or {member: {} for member in MEMBERS}
        self.write("fleet.yaml", {"clusters": clusters, "workloads": ["app.yaml"], **fleet})

    def on(self, member, *arguments, **options):
        return self.kubectl(member, "-n", self.stack, *arguments, **options).stdout

    def get(self, member, name):
        return json.loads(self.on(member, "get", name, "-o", "json", "--ignore-not-found") or "null")

    def names(self, member, kinds=KINDS):
        return {line.rpartition("/")[2] for line in self.on(member, "get", kinds, "-o", "name").split()}

    def replicas(self, member, name):
        live = self.sandbox.client(member).get(DEPLOYMENTS, name, namespace=self.stack)
        return live and live.spec.replicas

    def await_available(self, member, name, count):
        client = self.sandbox.client(member)
        eventually(
            lambda: client.get(DEPLOYMENTS, name, namespace=self.stack).status.available_replicas == count, seconds=120
        )
