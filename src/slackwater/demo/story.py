"""The demo's steps. Each one checks its claims against the cluster, and fails if they are false."""

import re
import tempfile
from pathlib import Path
from typing import Any

from slackwater import sandbox, scaffold
from slackwater.declaration.pools import TIDE
from slackwater.declaration.project import load_declaration
from slackwater.demo.stage import Stage, role_of
from slackwater.kube.state import ClusterState

_NIGHT_REPLICAS = 5
_MORNING_REPLICAS = 15


def run_demo() -> None:
    print("Starting real Kubernetes control planes for the example stack: two members and their host.", flush=True)
    with tempfile.TemporaryDirectory(prefix="slackwater-demo-") as folder:
        project = Path(folder)
        scaffold.write_program(project)
        scaffold.write_example_stack(project)
        with sandbox.start(load_declaration(project, None), project) as running:
            stage = Stage(running, project, "east")
            night = _night(stage)
            morning = _morning(stage, night)
            _hand_edit(stage, morning)
    print("\nEvery step held, and the sandbox is gone. To keep one and try it yourself: slackwater sandbox up")


def _night(stage: Stage) -> ClusterState:
    stage.heading(
        "22:00, nodes are lent", "Checkout traffic is low, and its few pods are spread thinly over east's pool."
    )
    stage.sandbox.client(stage.context).create("/apis/apps/v1/namespaces/default/deployments", _checkout())
    stage.show_nodes(stage.settled())
    stage.show(stage.run("slackwater plan --no-preview"))
    stage.up()
    stage.show(stage.run("kubectl --context east create -f stacks/demo/report-job.yaml"))
    state = stage.settled()
    stage.show_nodes(state)
    lent = _lent(state)
    stage.expect(bool(lent), f"east has lent {', '.join(lent)}")
    stage.expect(_running(state, "checkout") == _NIGHT_REPLICAS, "every checkout pod is still running")
    stage.expect(_running(state, "report") > 0 < _running(state, "transcode"), "batch work runs on the offline nodes")
    return state


def _morning(stage: Stage, night: ClusterState) -> ClusterState:
    stage.heading(
        "08:00, nodes are reclaimed", "Checkout scales up for the morning peak, beyond what its nodes can hold."
    )
    stage.show(stage.run(f"kubectl --context east scale deployment checkout --replicas {_MORNING_REPLICAS}"))
    waiting = sum(pod.metadata.labels.get("app") == "checkout" for pod in stage.settled().pods_on(""))
    stage.expect(waiting > 0, f"{waiting} pods are waiting for a node")
    stage.show(stage.run("slackwater plan --no-preview"))
    stage.up()
    state = stage.settled()
    stage.show_nodes(state)
    reclaimed = [node for node in _lent(night) if node not in _lent(state)]
    stage.expect(bool(reclaimed), f"east has reclaimed {', '.join(reclaimed)}")
    stage.expect(_running(state, "checkout") == _MORNING_REPLICAS, f"all {_MORNING_REPLICAS} checkout pods are running")
    failed = stage.run("kubectl --context east get job report -o jsonpath={.status.failed}")
    stage.expect(not failed, "the Job has lost pods to the reclaim, and counts none as failed")
    return state


def _hand_edit(stage: Stage, morning: ClusterState) -> None:
    stage.heading("11:00, a hand edit is caught", "Someone relabels the offline reserve.")
    node = next(node.name for node in morning.nodes if role_of(node) == "reserve-offline")
    stage.show(stage.run(f"kubectl --context east label node {node} {TIDE}node-type=online --overwrite"))
    found = re.findall(rf"^.*{node}\b.*edited by.*$", stage.run("pulumi preview --diff"), re.MULTILINE)
    stage.show("\n".join(line.strip() for line in found))
    stage.expect(bool(found), "the preview names the node, the label and who changed it")
    stage.up()
    roles = {each.name: role_of(each) for each in stage.settled().nodes}
    stage.expect(roles[node] == "reserve-offline", f"{node} is the offline reserve again")


def _lent(state: ClusterState) -> list[str]:
    return [node.name for node in state.nodes if role_of(node) == "offline"]


def _running(state: ClusterState, app: str) -> int:
    return sum(pod.metadata.labels.get("app") == app and pod.status.phase == "Running" for pod in state.pods)


def _checkout() -> dict[str, Any]:
    """An ordinary service that is not in the stack: Slackwater only sees its demand."""
    resources = {"requests": {"cpu": "4", "memory": "8Gi"}}
    pod = {"containers": [{"name": "checkout", "image": "registry.k8s.io/pause:3.10", "resources": resources}]}
    return {
        "metadata": {"name": "checkout"},
        "spec": {
            "replicas": _NIGHT_REPLICAS,
            "selector": {"matchLabels": {"app": "checkout"}},
            "template": {"metadata": {"labels": {"app": "checkout"}}, "spec": pod},
        },
    }
