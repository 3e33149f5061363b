"""An application as the first release left it, in Pulumi's state and in its members, goes on under this one."""

import json
import shutil
from pathlib import Path

import pytest

from testkit.project import eventually
from tests.e2e.application import MEMBERS, Application, two_members

STORED = Path(__file__).parents[1] / "stored/applications-v1"
LIVE = json.loads((STORED / "objects.json").read_text())
COUNTS = {("east", "web"): 3, ("west", "web"): 3, ("east", "api"): 2, ("west", "api"): 2, ("west", "single"): 1}


@pytest.fixture
def app(tmp_path):
    with two_members() as sandbox:
        shutil.copytree(STORED / "stacks", tmp_path / "stacks")
        app = Application(tmp_path, sandbox, "shop")
        for member in MEMBERS:
            for stored in LIVE[member]:
                restore(app, member, stored)
        state = json.loads(in_this_sandbox(app, "state.json"))
        # Only a stack that has been updated says how it encrypts its secrets.
        app.pulumi("refresh", "--yes")
        state["deployment"]["secrets_providers"] = app.state()["secrets_providers"]
        app.pulumi("stack", "import", input=json.dumps(state))
        for (member, name), count in COUNTS.items():
            app.await_available(member, name, count)
        yield app


def restore(app, member, stored):
    """Only what a server makes up for each new object is left out."""
    kind, metadata = stored["kind"], stored["metadata"]
    kept = {key: metadata[key] for key in ("name", "labels", "annotations") if key in metadata}
    made = json.loads(json.dumps(stored | {"metadata": kept}))
    if kind == "Job":
        del made["spec"]["selector"]
        made["spec"]["template"]["metadata"]["labels"] = {"app": metadata["name"]}
    if kind == "Service":
        del made["spec"]["clusterIP"], made["spec"]["clusterIPs"]
    if metadata["name"] not in ("default", "kube-system"):
        app.on(member, "create", "-f", "-", input=json.dumps(made))
    for patch in (kept, {"managedFields": metadata["managedFields"]}):
        app.on(member, "patch", kind, metadata["name"], "--type=merge", "-p", json.dumps({"metadata": patch}))


def in_this_sandbox(app, name):
    text = (STORED / name).read_text()
    for member in MEMBERS:
        [old] = (each["metadata"]["uid"] for each in LIVE[member] if each["metadata"]["name"] == "kube-system")
        text = text.replace(old[:8], app.get(member, "namespace/kube-system")["metadata"]["uid"][:8])
    return text


def identities(app):
    kinds = "pod,deploy,job,svc,secret,cm"
    return {
        uid
        for member in MEMBERS
        for uid in app.on(member, "get", kinds, "-o", "jsonpath={.items[*].metadata.uid}").split()
    }


def types_in_state(app):
    return [
        each["type"] for each in app.state()["resources"] if each["type"].startswith("slackwater") and each["custom"]
    ]


def test_no_pod_restarts_no_job_runs_again_and_all_of_it_can_still_be_removed(app):
    app.on("east", "delete", "job/seed", "--cascade=foreground")
    before = identities(app)

    assert app.plan()["deletions"] == []
    app.slackwater("apply", "--yes")
    app.up()

    assert identities(app) == before
    assert types_in_state(app) == ["slackwater:index:Applications"]
    app.preview("--expect-no-changes")
    assert app.slackwater("drift").returncode == 0
    assert not app.get("east", "namespace/default")["metadata"].get("annotations")

    app.write("fleet.yaml", {"clusters": {member: {} for member in MEMBERS}, "workloads": ["api.yaml", "web.yaml"]})
    app.write("web.yaml", [each for each in documents("web.yaml") if each["metadata"]["name"] != "web"])
    app.up()
    assert [app.names(member, "deploy") for member in MEMBERS] == [{"api"}, {"api", "single"}]
    app.destroy()
    assert not any(app.names(member) for member in MEMBERS)


def test_a_plan_that_the_first_release_saved_is_applied(app):
    [web, *others] = documents("web.yaml")
    web["spec"]["replicas"] = 8
    app.write("web.yaml", [web, *others])
    (app.path / "plan.json").write_text(in_this_sandbox(app, "plan.json"))
    before = identities(app)

    app.slackwater("apply", "plan.json")

    assert [app.replicas(member, "web") for member in MEMBERS] == [4, 4]
    assert eventually(lambda: len(identities(app) - before) == 2)
    assert before <= identities(app)


def documents(name):
    return [json.loads(text) for text in (STORED / "stacks/shop" / name).read_text().split("\n---\n")]
