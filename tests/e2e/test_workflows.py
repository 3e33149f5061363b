"""Reviewed applies, policy and drift checks on a live cluster. The tests share one sandbox and run in order."""

import json

import pytest

from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.sandbox import Cluster, Sandbox, node
from tests.e2e.harness import NO_GUARD_RAILS, TIDE, Project, nodes_of_type, pool_manifest
from tests.support.offline import colocation

SECRET = "hunter2-hunter2"
POLICY = {
    "apiVersion": "core.kubeadmiral.io/v1alpha1",
    "kind": "PropagationPolicy",
    "metadata": {"name": "all"},
    "spec": {"schedulingMode": "Divide"},
}
CUSTOM_RULE = """
from pulumi_policy import EnforcementLevel, PolicyPack, ResourceValidationPolicy

def refuse(resource, report):
    if resource.resource_type.endswith(":Deployments"):
        report("no workloads here", None)

PolicyPack("own", policies=[ResourceValidationPolicy("own-rule", "", refuse, EnforcementLevel.MANDATORY)])
"""


def fleet(**rails):
    cluster = {"manifests": ["east.yaml"]}
    return {"clusters": {"east": cluster}, "workloads": ["web.yaml"], "tide": NO_GUARD_RAILS | rails}


def web(replicas):
    container = {"name": "web", "image": "pause", "env": [{"name": "PASSWORD", "value": SECRET}]}
    pod = {"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [container]}}
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "web", "labels": {"kubeadmiral.io/propagation-policy-name": "all"}},
        "spec": {"replicas": replicas, "selector": {"matchLabels": {"app": "web"}}, "template": pod},
    }


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    nodes = [node(f"n{number}", labels={"pool": "general"}) for number in range(4)]
    files = {
        "fleet.yaml": fleet(minOnlineNodes=4),
        "east.yaml": [pool_manifest(), colocation({})],
        "web.yaml": [POLICY, web(1)],
    }
    with Sandbox([Cluster("east", nodes=nodes, node_metrics=True)]) as sandbox:
        yield Project(tmp_path_factory.mktemp("workflows"), sandbox, files)


@pytest.fixture
def east(project):
    return project.sandbox.client("east")


def node_versions(client):
    return [each.metadata.resource_version for each in client.list(NODES)]


def run_pod(client, name, **spec):
    container = {"name": "main", "image": "pause", "resources": {"requests": {"cpu": "6"}}}
    client.create(
        PODS.path(namespace="default"), {"metadata": {"name": name}, "spec": {"containers": [container], **spec}}
    )


def test_a_mandatory_violation_stops_every_kind_of_run_before_any_write(project, east):
    limits, before = project.path / "policy/test.yaml", node_versions(east)
    limits.write_text("minOnlineReserve: 1\n")

    runs = [
        project.slackwater("plan", "--format", "json", check=False),
        project.slackwater("apply", "--yes", check=False),
        project.up(check=False),
        project.pulumi("up", "--yes", "--policy-pack", "policy", check=False),
    ]
    limits.unlink()

    assert all(run.returncode and "online-reserve-floor" in run.output for run in runs)
    assert "online-reserve-floor (mandatory)" in json.loads(runs[0].stdout)["preview"]["violations"][0]
    assert node_versions(east) == before


def test_a_rule_added_to_the_pack_stops_an_apply_before_any_write(project, east):
    pack, before = project.path / "policy/__main__.py", node_versions(east)
    original = pack.read_text()
    pack.write_text(CUSTOM_RULE)

    run = project.slackwater("apply", "--yes", check=False)
    pack.write_text(original)

    assert (run.returncode, node_versions(east)) == (1, before)
    assert "no workloads here" in run.stderr


def test_no_environment_value_or_credential_is_written_in_the_clear(project, east, tmp_path):
    outputs = [project.slackwater("plan", "--format", "markdown", "--out", tmp_path / "plan.json").output]
    outputs += [project.preview().output, project.slackwater("apply", tmp_path / "plan.json").output]
    project.slackwater("snapshot", tmp_path)

    assert SECRET in project.kubectl("east", "get", "deployment", "web", "-o", "json").stdout
    files = [*tmp_path.iterdir(), *(project.sandbox.directory / "state").rglob("*.json")]
    user = json.loads(project.kubectl("east", "config", "view", "--raw", "-o", "json").stdout)["users"][0]["user"]
    for text in [*outputs, *(file.read_text() for file in files)]:
        assert not any(secret in text for secret in (SECRET, *user.values()))


def test_drift_tells_demand_from_edits_and_from_git(project, east):
    def drift():
        run = project.slackwater("drift", "--format", "json", check=False)
        report = json.loads(run.stdout)
        return run.returncode, {key: report[key] for key in ("edited", "unapplied", "moved") if report[key]}

    run_pod(east, "busy", nodeName="n0")
    project.sandbox.settle()
    code, found = drift()
    assert (code, list(found)) == (0, ["moved"])

    before = node_versions(east)
    project.write("web.yaml", [POLICY, web(2)])
    code, found = drift()
    assert (code, list(found), node_versions(east)) == (2, ["unapplied", "moved"], before)

    project.write("web.yaml", [POLICY, web(1)])
    project.kubectl("east", "label", "node", "n1", f"{TIDE}reserve=true", "--overwrite")
    code, found = drift()
    (edit,) = found["edited"]
    assert (code, edit["name"], edit["old"], edit["new"], edit["manager"]) == (
        2,
        "n1",
        "true",
        "false",
        "kubectl-label",
    )
    assert f"{TIDE}reserve" in edit["field"]
    project.kubectl("east", "label", "node", "n1", f"{TIDE}reserve=false", "--overwrite")


def test_a_saved_plan_outlives_churn_but_not_a_protected_pod_or_a_changed_role(project, east):
    project.write("fleet.yaml", fleet(minOnlineNodes=3))
    (move,) = project.plan("--out", "plan.json")["clusters"]["east"]["pools"]["general"]["moves"]
    run_pod(east, "protected", nodeName=move["node"])
    before = node_versions(east)

    refused = project.slackwater("apply", "plan.json", check=False)
    assert (refused.returncode, node_versions(east)) == (1, before)
    assert "default/protected" in refused.stderr

    east.delete(PODS.path("protected", namespace="default"))
    east.delete(PODS.path("busy", namespace="default"))
    east.create(NODES.path(), node("new", labels={"pool": "general"}))
    project.sandbox.settle()
    project.slackwater("apply", "plan.json")
    assert nodes_of_type(east, "offline") == [move["node"]]
    assert f"{TIDE}node-pool" not in east.get(NODES, "new").metadata.labels

    again = project.slackwater("apply", "plan.json", check=False)
    assert again.returncode == 1
    assert f"{move['node']} is now offline" in again.stderr


def test_a_live_plan_shows_what_pulumi_would_delete(project):
    project.write("east.yaml", pool_manifest())

    report = project.slackwater("plan", "--format", "markdown").stdout

    assert "1 to delete" in report
    assert "MidResources east" in report.partition("Pulumi deletes")[2]
