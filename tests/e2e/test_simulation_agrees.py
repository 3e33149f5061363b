"""Holds the simulation's stand-in to the real control plane: after each step of a history, the two are alike."""

import json
import subprocess
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from slackwater.sandbox import Cluster, Sandbox
from testkit.project import Project, eventually
from tests.simulation.agreement import HISTORIES, UP, describe, steps
from tests.simulation.cluster.kubelet import START_AFTER
from tests.simulation.cluster.objects import is_ready, is_unschedulable, name_of, namespace_of, uid_of
from tests.simulation.cluster.store import plural_of
from tests.simulation.histories import manifests
from tests.simulation.histories.model import CLUSTER, STACK
from tests.simulation.histories.project import project_files


@pytest.fixture(scope="module")
def simulated():
    command = [sys.executable, "-m", "tests.simulation.agreement"]
    return json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[2]))


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with Sandbox([Cluster(CLUSTER, pool_crd=True)]) as sandbox:
        yield Project(tmp_path_factory.mktemp("agrees"), sandbox, stack=STACK)


class RealCluster:
    def __init__(self, project, history):
        self._project = project
        self._client = project.sandbox.client(CLUSTER)
        self._workloads = {workload.name: workload for workload in history.workloads}
        self._created = []
        for name, text in project_files(history.commit).items():
            project.write(Path(name).name, text)
        for node in history.nodes:
            self._create(manifests.node_objects(node, has_mid=False))
        for workload in history.workloads:
            self._create(manifests.workload_objects(workload, history.nodes))
            eventually(lambda workload=workload: self._has_started(workload))
        self._first_uids = set(map(uid_of, self._pods()))

    def take(self, step):
        if step.action == UP:
            self._project.up()
            return
        workload = replace(self._workloads[step.arguments["workload"]], replicas=step.arguments["replicas"])
        self._client.merge_patch(_path(manifests.controller(workload)), {"spec": {"replicas": workload.replicas}})

    def describe(self):
        budgets = self._ours("/apis/policy/v1/poddisruptionbudgets")
        return describe(self._client.get_json("/api/v1/nodes")["items"], self._pods(), budgets, self._first_uids)

    def remove(self):
        for manifest in reversed(self._created):
            self._client.delete(_path(manifest))

    def _create(self, objects):
        for manifest in objects:
            self._client.create(_path(manifest).rpartition("/")[0], manifest)
            self._created.append(manifest)

    def _has_started(self, workload):
        """The pods that a history begins with have long been running, however slowly later ones start."""
        pods = [pod for pod in self._pods() if namespace_of(pod) == workload.name]
        for pod in pods:
            path = f"/api/v1/namespaces/{workload.name}/pods/{name_of(pod)}"
            self._client.merge_patch(path, {"metadata": {"annotations": {START_AFTER: "0"}}})
        return sum(is_ready(pod) or is_unschedulable(pod) for pod in pods) == workload.replicas

    def _pods(self):
        return self._ours("/api/v1/pods")

    def _ours(self, path):
        return [item for item in self._client.get_json(path)["items"] if namespace_of(item) in self._workloads]


def _path(manifest):
    root = "apis" if "/" in manifest["apiVersion"] else "api"
    scope = f"/namespaces/{namespace_of(manifest)}" if namespace_of(manifest) else ""
    return f"/{root}/{manifest['apiVersion']}{scope}/{plural_of(manifest['kind'])}/{name_of(manifest)}"


@pytest.mark.parametrize("name", HISTORIES)
def test_a_history_goes_alike_on_the_sandbox(project, simulated, name):
    history = HISTORIES[name]
    real = RealCluster(project, history)
    try:
        for step, expected in zip(steps(history), simulated[name], strict=True):
            real.take(step)
            with suppress(AssertionError):  # the comparison below shows how they differ
                eventually(lambda expected=expected: real.describe() == expected)
            assert real.describe() == expected, f"after {step}"
    finally:
        real.remove()
