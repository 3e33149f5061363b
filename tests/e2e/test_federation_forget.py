"""Letting go of a member, whose address is then a socket that shows any attempt to reach it."""

import json
import select
import socket

import pytest

from slackwater.federation.model.kinds import FEDERATED_CLUSTERS
from slackwater.federation.model.marks import MEMBER_MARK
from slackwater.kube.workloads import DEPLOYMENTS
from slackwater.sandbox import Cluster, Host, Sandbox, node
from testkit.manifests import placed, workload
from testkit.project import Project, pool_manifest
from tests.support.offline import colocation

SECRET = "hunter2-hunter2"
WEST = {"context": "us", "manifests": ["west.yaml"]}


def declare(project, *, west):
    def weights(**members):
        return placed(**{name: weight for name, weight in members.items() if west or name != "west"})

    clusters = {"east": {}} | ({"west": WEST} if west else {})
    project.write("fleet.yaml", {"host": {"context": "east"}, "clusters": clusters, "workloads": ["shop.yaml"]})
    workloads = [
        *workload("web", 4, rules=weights(east=1, west=1), env={"TOKEN": SECRET}),
        *workload("far", 2, rules=weights(east=1, west=1000)),
        *workload("near", 1, rules=weights(east=1)),
    ]
    project.write("shop.yaml", workloads + (workload("retired", 1, rules=weights(west=1)) if west else []))


def counts(client):
    return {live.name: live.spec.replicas for live in client.list(DEPLOYMENTS)}


@pytest.mark.parametrize("has_left_git", [False, True], ids=["still declared", "out of git"])
def test_a_forgotten_member_is_never_contacted_again_and_its_replicas_go_where_the_preview_said(tmp_path, has_left_git):
    clusters = [Cluster("east", nodes=[node("e1")]), Cluster("us", nodes=[node("w1", labels={"pool": "general"})])]
    with (
        Sandbox(clusters, host=Host("east", {"east": "east", "west": "us"})) as sandbox,
        socket.create_server(("127.0.0.1", 0)) as grave,
    ):
        project, east = (
            Project(tmp_path, sandbox, {"west.yaml": [pool_manifest(), colocation({})]}),
            sandbox.client("east"),
        )
        declare(project, west=True)
        project.up()
        assert counts(east) == {"web": 2, "near": 1}
        config = json.loads(sandbox.kubeconfig.read_text())
        (dead,) = (each["cluster"] for each in config["clusters"] if each["name"] == "us")
        dead["server"] = f"https://127.0.0.1:{grave.getsockname()[1]}"
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        env, before = {"KUBECONFIG": str(tmp_path / "kubeconfig")}, project.state()["resources"]
        declare(project, west=not has_left_git)

        declined = project.slackwater("forget", "west", env=env, input="no\n", check=False)

        assert (declined.returncode, project.state()["resources"]) == (1, before)
        assert "shop/web: 2 replicas in west; east 2 -> 4" in declined.stdout
        assert "shop/far: 2 replicas in west; east 0 -> 2" in declined.stdout
        fate = "git no longer declares it" if has_left_git else "not replaced"
        assert f"shop/retired: 1 replica in west; {fate}" in declined.stdout
        assert "shop/near" not in declined.stdout

        forgotten = project.slackwater("forget", "west", "--yes", env=env)
        next_step = (
            "The next apply" if has_left_git else "`clusters` and the placement of shop/far, shop/retired, shop/web"
        )
        assert next_step in forgotten.stderr
        declare(project, west=False)
        output = project.up(env=env).output

        assert counts(east) == {"web": 4, "far": 2, "near": 1}
        assert "warning" not in output.replace("warning: using pulumi-", "")
        assert MEMBER_MARK not in east.get(FEDERATED_CLUSTERS, "west").metadata.annotations
        state = json.dumps(project.state()["resources"])
        assert not any(word in state for word in ("::west", '"us"', SECRET))
        assert not any(each["changes"] for each in project.plan(env=env)["workloads"].values())
        project.destroy(env=env)
        assert select.select([grave], [], [], 0)[0] == []
        assert counts(sandbox.client("us")) == {"web": 2, "far": 2, "retired": 1}
