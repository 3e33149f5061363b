"""A project and a snapshot in a folder, for running the commands with no cluster."""

import json
import subprocess
from datetime import timedelta
from typing import NamedTuple

import msgspec

from slackwater.changes import digest
from slackwater.cli import main
from slackwater.declaration.colocation import read_colocation
from slackwater.declaration.guard_rails import GuardRails
from slackwater.declaration.pools import read_pool
from slackwater.declaration.yaml.documents import Document
from slackwater.kube.nodes import Node
from slackwater.mid.marks import MARK as MID_MARK
from slackwater.mid.marks import MidMark as MidMark
from slackwater.mid.marks import Published
from slackwater.tide.model.marks import current_role
from slackwater.tide.model.node_patch import role_patch
from testkit.objects import NOW
from testkit.project import NO_GUARD_RAILS, pool_manifest

SECRET = "hunter2-hunter2"
NOTHING = "# This file declares nothing.\n"


class Result(NamedTuple):
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


class Offline:
    """The stack `prod`: one cluster, `east`, with the pool `general`."""

    def __init__(self, path, capsys):
        self.path, self._capsys = path, capsys
        self.declare()
        self.snapshot([])

    def write(self, name, content):
        (self.path / name).parent.mkdir(parents=True, exist_ok=True)
        (self.path / name).write_text(content if isinstance(content, str) else json.dumps(content, indent=1))

    def declare(self, *, pool=True, mid=None, rails=None, workloads=(), **reserve):
        manifests = [pool_manifest(**reserve)] * pool + ([colocation(mid)] if mid else [])
        self.write("stacks/prod/east.yaml", {"kind": "List", "items": manifests} if manifests else NOTHING)
        fleet = {"clusters": {"east": {"manifests": ["east.yaml"]}}, "tide": NO_GUARD_RAILS | (rails or {})}
        self.write("stacks/prod/web.yaml", {"kind": "List", "items": workloads} if workloads else NOTHING)
        self.write("stacks/prod/fleet.yaml", fleet | {"workloads": ["web.yaml"]})

    def snapshot(self, items):
        self.write("snapshot/east.json", {"apiVersion": "v1", "kind": "List", "items": items})

    def commit(self):
        commit(self.path)

    def run(self, *arguments):
        try:
            code = main(["-C", str(self.path), *map(str, arguments)])
        except SystemExit as stop:
            code = stop.code
        return Result(code, *self._capsys.readouterr())

    def on_snapshot(self, command, *arguments, now=NOW):
        return self.run(command, "--snapshot", "snapshot", "--now", now.isoformat(), *arguments)


def commit(folder):
    identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
    for arguments in (["init"], ["add", "-A"], [*identity, "commit", "-m", "change"]):
        subprocess.run(["git", *arguments], cwd=folder, check=True, capture_output=True)


def colocation(settings):
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "slo-controller-config"},
        "data": {"colocation-config": json.dumps({"enable": True} | settings)},
    }


def node_metric(name, *, reclaimable_cpu="2", minutes_old=0):
    status = {
        "updateTime": (NOW - timedelta(minutes=minutes_old)).isoformat(),
        "nodeMetric": {"nodeUsage": {"resources": {"cpu": "0", "memory": "0"}}},
        "prodReclaimableMetric": {"resource": {"resources": {"cpu": reclaimable_cpu, "memory": "4Gi"}}},
    }
    return {
        "apiVersion": "slo.koordinator.sh/v1alpha1",
        "kind": "NodeMetric",
        "metadata": {"name": name},
        "status": status,
    }


def web(replicas, *, env=({"name": "PASSWORD", "value": SECRET},)):
    """The manifests of a workload, default/web."""
    policy = {
        "apiVersion": "core.kubeadmiral.io/v1alpha1",
        "kind": "PropagationPolicy",
        "metadata": {"name": "all"},
        "spec": {"schedulingMode": "Divide"},
    }
    container = {"name": "web", "image": "pause", "env": env}
    pod = {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container]}}
    deployment = {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web", "labels": {"kubeadmiral.io/propagation-policy-name": "all"}},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}, "template": pod},
    }
    return [policy, deployment]


def marked(item, *, stack="prod", mid=None):
    """A node as an apply leaves it: with the mark of its role, or else of the Mid values that it has under `mid`."""
    view = msgspec.convert(item, Node)
    if mid:
        settings = read_colocation(Document(colocation(mid), "test"))
        values = Published.on(view).values
        mark = MidMark(version=1, stack=stack, digest=digest(settings), settings=settings.strategy, values=values)
        item["metadata"]["annotations"][MID_MARK] = mark.encode()
    else:
        pool = read_pool(Document(pool_manifest(view.metadata.labels["pool"]), "test"), rails=GuardRails())
        role = current_role(view, pool)
        edit = role_patch(view, role, tainted=bool(view.spec.taints), stack=stack, pool=pool, now=NOW)
        item["metadata"]["annotations"] |= edit.annotations
    return item
