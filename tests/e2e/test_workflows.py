"""The daily workflows on a live cluster, under the roles that `init` writes."""

import json
import os
import subprocess

import pytest
from ruamel.yaml import YAML

from slackwater.cli import main
from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.sandbox import Cluster, Host, Sandbox, node
from testkit.project import NO_GUARD_RAILS, TIDE, eventually, nodes_of_type, pool_manifest
from testkit.watching import Watch
from tests.e2e.with_roles import WithRoles
from tests.support.github import TOKEN, GitHub
from tests.support.offline import SECRET, colocation, commit, web

CUSTOM_RULE = """
from pulumi_policy import EnforcementLevel, PolicyPack, ResourceValidationPolicy

def refuse(resource, report):
    if resource.resource_type.endswith(":Applications"):
        report("no workloads here", None)

PolicyPack("own", policies=[ResourceValidationPolicy("own-rule", "Ours.", refuse, EnforcementLevel.MANDATORY)])
"""


def fleet(*, region="eu", **rails):
    cluster = {
        "manifests": ["east.yaml"],
        "labels": {"region": region},
        "resourcePlugins": ["node.katalyst.kubewharf.io"],
    }
    tide = NO_GUARD_RAILS | rails
    return {"host": {"context": "east"}, "clusters": {"east": cluster}, "workloads": ["web.yaml"], "tide": tide}


@pytest.fixture
def project(tmp_path_factory):
    path = tmp_path_factory.mktemp("workflows") / "project"
    assert main(["init", "--stack", "test", str(path)]) == 0
    (path / "policy/test.yaml").unlink()
    nodes = [node(f"n{number}", labels={"pool": "general"}) for number in range(4)]
    files = {"fleet.yaml": fleet(minOnlineNodes=4), "east.yaml": [pool_manifest(), colocation({})], "web.yaml": web(1)}
    east = Cluster("east", nodes=nodes, node_metrics=True, cnrs=True)
    with Sandbox([east], host=Host("east", members={"east": "east"})) as sandbox:
        project = WithRoles(path, sandbox, files)
        project.make_roles()
        yield project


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

    assert all(run.returncode and "online-reserve-floor" in run.output for run in runs)
    assert "online-reserve-floor (mandatory)" in json.loads(runs[0].stdout)["preview"]["violations"][0]
    assert node_versions(east) == before


def test_a_rule_added_to_the_pack_stops_an_apply_before_any_write(project, east):
    pack, before = project.path / "policy/__main__.py", node_versions(east)
    pack.write_text(CUSTOM_RULE)

    run = project.slackwater("apply", "--yes", check=False)

    assert (run.returncode, node_versions(east)) == (1, before)
    assert run.stderr.splitlines() == [
        "error: policy own-rule (mandatory): Ours. no workloads here",
        "Nothing was applied.",
    ]


def check_no_environment_value_or_credential_is_written_in_the_clear(project, east, tmp_path):
    project.write("web.yaml", web(1, env=[{"name": "PASSWORD", "value": f"{SECRET}-old"}]))
    outputs = [project.slackwater("plan", "--format", "markdown", "--out", tmp_path / "plan.json").output]
    outputs += [project.slackwater("plan", "--format", form, "--no-preview").output for form in ("json", "html")]
    outputs += [project.slackwater("apply", tmp_path / "plan.json").output]
    project.write("web.yaml", web(1))
    outputs += [project.pulumi("up", "--yes", "--diff", "--skip-preview").output]
    assert "[secret]" in outputs[-1]
    outputs += [project.slackwater("snapshot", tmp_path).output]

    assert SECRET in project.kubectl("east", "get", "deployment", "web", "-o", "json").stdout
    files = [*tmp_path.iterdir(), *(project.sandbox.directory / "state").rglob("*.json*")]
    assert {"plan.json", "east.json", "test.json"} <= {file.name for file in files}
    for text in [*outputs, *(file.read_text() for file in files)]:
        assert not any(secret in text for secret in (SECRET, *project.tokens))


def check_drift_tells_demand_from_edits_and_from_git(project, east):
    def drift():
        run = project.slackwater("drift", "--format", "json", check=False)
        report = json.loads(run.stdout)
        return run.returncode, {key: report[key] for key in ("edited", "unapplied", "moved") if report[key]}

    run_pod(east, "busy", nodeName="n0")
    project.sandbox.settle()
    code, found = drift()
    assert (code, list(found)) == (0, ["moved"])

    before = node_versions(east)
    project.write("web.yaml", web(2))
    code, found = drift()
    assert (code, list(found), node_versions(east)) == (2, ["unapplied", "moved"], before)

    project.write("web.yaml", web(1))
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

    project.kubectl("east", "set", "env", "deployment/web", f"PASSWORD={SECRET}-by-hand")
    code, found = drift()
    assert (code, [(edit["name"], edit["manager"]) for edit in found["edited"]]) == (
        2,
        [("default/web", "kubectl-set")],
    )
    assert SECRET not in str(found)


def check_a_saved_plan_outlives_churn_but_not_a_protected_pod_or_a_changed_role(project, east):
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


def check_a_live_plan_shows_what_pulumi_would_delete_and_a_saved_plan_deletes_nothing_else(project):
    def state():
        return {file: file.read_bytes() for file in (project.sandbox.directory / "state").rglob("*.json*")}

    project.write("east.yaml", pool_manifest(online=1))
    project.write("fleet.yaml", fleet(minOnlineNodes=3, region="us"))
    before = state()
    project.plan("--out", "blind.json")

    report = project.slackwater("plan", "--format", "markdown", "--out", "plan.json").stdout

    assert "2 to delete" in report
    assert "MidResources east" in report.partition("Pulumi deletes")[2]
    assert "it would delete MidResources east" in project.slackwater("apply", "blind.json", check=False).stderr
    assert state() == before
    project.slackwater("apply", "plan.json")


def test_plans_applies_and_drift_checks(project, east, tmp_path):
    check_no_environment_value_or_credential_is_written_in_the_clear(project, east, tmp_path)
    check_drift_tells_demand_from_edits_and_from_git(project, east)
    check_a_saved_plan_outlives_churn_but_not_a_protected_pod_or_a_changed_role(project, east)
    check_a_live_plan_shows_what_pulumi_would_delete_and_a_saved_plan_deletes_nothing_else(project)


def check_the_watcher_runs_as_its_manifests_say_and_drains(project, east, tmp_path):
    east.create(NODES.path(), node("new", labels={"pool": "general"}))
    project.write("east.yaml", pool_manifest(online=1))
    project.write("fleet.yaml", fleet(minOnlineNodes=3))
    project.up()
    project.write("web.yaml", web(8))
    assert "Apply this plan?" in project.slackwater("apply", input="yes\n").stderr
    project.kubectl("east", "apply", "--validate=strict", "--warnings-as-errors", "-f", "deploy/watch-test.yaml")
    project.kubectl("east", "-n", "slackwater", "rollout", "status", "deployment/slackwater-watch-test")
    homes = {each.spec.node_name for each in east.list(PODS, namespace="slackwater")}
    assert len(homes - set(nodes_of_type(east, "offline"))) == 2
    project.write("fleet.yaml", fleet(minOnlineNodes=0))
    commit(project.path)

    _, _, deployment, _ = YAML(typ="safe").load_all(project.path / "deploy/watch-test.yaml")
    (clone,), (container,) = (deployment["spec"]["template"]["spec"][key] for key in ("initContainers", "containers"))
    subprocess.run(clone["args"], cwd=tmp_path, env=os.environ | {"GIT_URL": project.path.as_uri()}, check=True)
    arguments = [word.replace(":9464", "127.0.0.1:0") for word in container["args"][2:]]
    role = {"KUBECONFIG": str(project.path.parent / "apply")}
    watch = Watch(project, tmp_path / "log", *arguments, "-C", tmp_path / "repository", env=role)
    try:
        eventually(lambda: watch.metric("slackwater_last_success_timestamp_seconds"), seconds=240)
        assert watch.get(container["livenessProbe"]["httpGet"]["path"]) == "ok"
    finally:
        assert watch.stop() == 0

    assert " evicted" in watch.log
    assert homes <= set(nodes_of_type(east, "online"))
    assert len(nodes_of_type(east, "offline")) >= 2
    assert not any(text in watch.log for text in ("error", SECRET, *project.tokens)), watch.log


def check_the_scripts_of_the_github_workflows_comment_check_and_hand_forks_a_snapshot(project, tmp_path):
    def run_job(workflow, job, **variables):
        summary = tmp_path / job
        variables |= {"STACK": "test", "GITHUB_STEP_SUMMARY": str(summary)}
        jobs = YAML(typ="safe").load(project.path / f".github/workflows/slackwater-{workflow}.yml")["jobs"]
        for script in (step["run"] for step in jobs[job]["steps"] if "run" in step):
            project.run("bash", "-eo", "pipefail", "-c", script, env=variables)
        return summary.read_text()

    assert "`test`: no drift" in run_job("drift", "drift")
    project.write("web.yaml", web(9))
    commit(project.path)
    (tmp_path / "event.json").write_text('{"pull_request": {"number": 7}}')
    with GitHub() as github:
        event = str(tmp_path / "event.json")
        summary = run_job("preview", "live", **github.variables, GITHUB_TOKEN=TOKEN, GITHUB_EVENT_PATH=event)

    (comment,) = github.comments
    assert summary.strip() in comment["body"]
    assert "Caused by this change: Workloads: 1 replica added" in summary
    assert "Caused by this change: Workloads: 1 replica added" in run_job("preview", "snapshot", KUBECONFIG="none")


def check_the_apply_role_can_take_over_and_undo_everything_and_the_other_can_write_nothing(project, east):
    assert "may not" not in project.slackwater("doctor", check=False).output
    project.slackwater("reclaim", "--all")
    assert nodes_of_type(east, "offline") == []
    project.slackwater("resume")
    assert "imported 1 pool" in project.slackwater("init", "--from-cluster", "east").stderr

    project.destroy()

    assert east.list(TIDE_POOLS) == []
    assert project.kubectl("east", "get", "deployments", "-o", "name").stdout == ""
    reader = f"--kubeconfig={project.path.parent / 'read'}"
    allowed = project.kubectl("east", "auth", "can-i", "--list", "-n", "kube-system", reader).stdout.splitlines()
    own = "\n".join(line for line in allowed if not line.startswith("selfsubject"))
    assert "nodes" in own
    assert not any(word in own for word in ("create", "patch", "update", "delete", "secrets", "[*]"))


def test_the_watcher_the_github_workflows_and_destroy(project, east, tmp_path):
    check_the_watcher_runs_as_its_manifests_say_and_drains(project, east, tmp_path)
    check_the_scripts_of_the_github_workflows_comment_check_and_hand_forks_a_snapshot(project, tmp_path)
    check_the_apply_role_can_take_over_and_undo_everything_and_the_other_can_write_nothing(project, east)
