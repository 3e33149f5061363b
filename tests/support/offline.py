"""A project and a snapshot in a folder, for running the commands with no cluster."""

import json
import subprocess
from datetime import timedelta
from typing import NamedTuple

from slackwater.cli import main
from tests.e2e.harness import NO_GUARD_RAILS, pool_manifest
from tests.support.objects import NOW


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

    def declare(self, *, pool=True, mid=None, rails=None, **reserve):
        manifests = [pool_manifest(**reserve)] * pool + ([colocation(mid)] if mid else [])
        self.write("stacks/prod/east.yaml", {"kind": "List", "items": manifests})
        fleet = {"clusters": {"east": {"manifests": ["east.yaml"]}}, "tide": NO_GUARD_RAILS | (rails or {})}
        self.write("stacks/prod/fleet.yaml", fleet)

    def snapshot(self, items):
        self.write("snapshot/east.json", {"apiVersion": "v1", "kind": "List", "items": items})

    def commit(self):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false"]
        for arguments in (["init"], ["add", "-A"], [*identity, "commit", "-m", "change"]):
            subprocess.run(["git", *arguments], cwd=self.path, check=True, capture_output=True)

    def run(self, *arguments):
        try:
            code = main(["-C", str(self.path), *map(str, arguments)])
        except SystemExit as stop:
            code = stop.code
        return Result(code, *self._capsys.readouterr())

    def on_snapshot(self, command, *arguments, now=NOW):
        return self.run(command, "--snapshot", "snapshot", "--now", now.isoformat(), *arguments)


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
