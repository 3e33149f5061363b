"""Upgrades of a release, with its hooks and the fields that others set, through the real engine."""

import base64
import json
import os
import signal

import pytest

from slackwater.federation.model.marks import OBJECT_MARK, WORKLOAD_MARK
from slackwater.sandbox import EXIT_CODE, RUN_FOR, UNREADY
from testkit.manifests import hook, manifest, mounts, placed, service, workload
from testkit.project import eventually
from tests.e2e.application import MEMBERS, Application, two_members


@pytest.fixture(scope="module")
def sandbox():
    with two_members() as running:
        yield running


def chart(namespace, version, **pod_annotations):
    hooks = [hook("seed", "post-install"), hook("migrate", "pre-install,pre-upgrade", image=f"web:{version}")]
    hooks[1]["spec"] |= {"backoffLimit": 0, "ttlSecondsAfterFinished": 0}
    hooks[1]["spec"]["template"]["metadata"]["annotations"] = pod_annotations
    for each in hooks:
        each["metadata"]["namespace"] = namespace
    return [*workload(replicas=2, namespace=namespace, image=f"web:{version}"), *hooks]


def images(app):
    return [app.get(member, "deploy/web")["spec"]["template"]["spec"]["containers"][0]["image"] for member in MEMBERS]


def uid(app, name, member="east"):
    return (app.get(member, name) or {}).get("metadata", {}).get("uid")


def test_new_code_goes_out_only_after_its_migration_which_runs_once_across_a_kill(tmp_path, sandbox):
    app = Application(tmp_path, sandbox, "hooks")
    app.declare(*chart("hooks", 1))
    app.up()
    seeded = uid(app, "job/seed")
    migration, web = app.get("east", "job/migrate"), app.get("east", "deploy/web")
    assert migration["status"]["completionTime"] <= web["metadata"]["creationTimestamp"]
    assert app.get("east", "job/seed")["status"]["succeeded"] == 1
    app.preview("--expect-no-changes")

    app.declare(*chart("hooks", 2, **{EXIT_CODE: "1"}))
    failed = app.slackwater("apply", "--yes", check=False)
    assert failed.returncode == 1
    assert "run as a pre-upgrade hook in east, west" in failed.output
    assert "the hook has failed" in failed.output
    assert images(app) == ["web:1", "web:1"]
    assert app.slackwater("drift", check=False).returncode == 2

    app.declare(*chart("hooks", 3, **{RUN_FOR: "never"}))
    killed = app.start("pulumi", "up", "--yes", "--skip-preview")
    for member in MEMBERS:
        eventually(lambda member=member: (app.get(member, "job/migrate") or {}).get("status", {}).get("ready"))
    os.killpg(killed.pid, signal.SIGKILL)
    killed.communicate()
    app.run("pulumi", "cancel", "--yes")
    started = uid(app, "job/migrate")
    assert images(app) == ["web:1", "web:1"]

    for member in MEMBERS:
        app.on(member, "annotate", "--overwrite", "pod", "-l", "job-name=migrate", f"{RUN_FOR}=0")
    app.slackwater("plan", "--out", "plan.json")
    app.slackwater("apply", "plan.json")

    assert images(app) == ["web:3", "web:3"]
    assert (uid(app, "job/migrate"), uid(app, "job/seed")) == (started, seeded)
    assert not app.plan()["changed"]


def test_what_controllers_set_outlasts_an_upgrade(tmp_path, sandbox):
    app = Application(tmp_path, sandbox, "fields")
    resources = "spec.template.spec.containers[main].resources"

    def declare(version, **spec):
        web, rules = workload(replicas=2, namespace="fields", image=f"web:{version}")
        web["spec"] |= spec
        client = {"caBundle": "", "url": "https://checker.invalid"}
        rule = {"name": "check.example.com", "clientConfig": client, "sideEffects": "None"}
        webhook = manifest(
            "ValidatingWebhookConfiguration",
            api_version="admissionregistration.k8s.io/v1",
            namespace="",
            policy="web",
            webhooks=[rule | {"admissionReviewVersions": ["v1"], "timeoutSeconds": version}],
        )
        front = service(namespace="fields", policy="web")
        front["spec"]["ports"][0]["port"] = 80 + version
        empty = manifest("Secret", namespace="fields", policy="web", data={"unset": None})
        app.declare(web, rules, webhook, front, empty, ignoreFields={"Deployment fields/web": [resources]})

    def patch(name, manager, path, value):
        operation = json.dumps([{"op": "add", "path": path, "value": value}])
        app.on("east", "patch", name, "--type=json", f"--field-manager={manager}", "-p", operation)

    declare(1)
    app.up()
    authority = base64.b64encode(b"a certificate").decode()
    patch("validatingwebhookconfiguration/web", "cainjector", "/webhooks/0/clientConfig/caBundle", authority)
    patch("service/web", "rollouts-controller", "/spec/selector/rollouts-pod-template-hash", "abc")
    patch("deploy/web", "resizer", "/spec/template/spec/containers/0/resources/limits/cpu", "300m")
    assert app.slackwater("drift").returncode == 0

    declare(2, strategy={"type": "Recreate"})
    app.up()

    web = app.get("east", "deploy/web")["spec"]
    [container] = web["template"]["spec"]["containers"]
    assert (container["image"], container["resources"]["limits"]["cpu"]) == ("web:2", "300m")
    assert web["strategy"] == {"type": "Recreate"}
    [rule] = app.get("east", "validatingwebhookconfiguration/web")["webhooks"]
    assert (rule["timeoutSeconds"], rule["clientConfig"]["caBundle"]) == (2, authority)
    assert app.get("east", "service/web")["spec"]["selector"] == {"app": "web", "rollouts-pod-template-hash": "abc"}
    assert app.get("east", "secret/web")["data"] == {"unset": ""}
    assert not app.plan()["changed"]


def test_a_renamed_workload_keeps_its_traffic_and_permissions_until_its_successor_is_ready(tmp_path, sandbox):
    app = Application(tmp_path, sandbox, "renamed")

    def declare(name, **annotations):
        web, rules = workload(name, 2, namespace="renamed", serviceAccountName=name, rules=placed(east=None))
        web["spec"]["template"]["metadata"]["annotations"] = annotations
        here = {"namespace": "renamed", "policy": name}
        front = service(**here)
        front["spec"]["selector"] = {"app": name}
        binding = manifest(
            "RoleBinding",
            api_version="rbac.authorization.k8s.io/v1",
            roleRef={"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": "view"},
            subjects=[{"kind": "ServiceAccount", "name": name, "namespace": "renamed"}],
            **here,
        )
        app.declare(web, rules, front, binding, manifest("ServiceAccount", name, namespace="renamed"))

    def routes():
        subjects = app.get("east", "rolebinding/web")["subjects"]
        return app.get("east", "service/web")["spec"]["selector"]["app"], [each["name"] for each in subjects]

    declare("old")
    app.up()
    app.await_available("east", "old", 2)
    declare("new", **{UNREADY: "true"})
    app.up()
    assert (routes(), app.names("east", "deploy")) == (("old", ["new", "old"]), {"old", "new"})

    app.on("east", "annotate", "pod", "-l", "app=new", f"{UNREADY}-")
    app.await_available("east", "new", 2)
    app.up()
    assert (routes(), app.names("east", "deploy")) == (("new", ["new"]), {"new"})
    eventually(lambda: not app.plan()["changed"] or not app.up())  # its account goes after its last pod
    assert app.slackwater("drift").returncode == 0


def test_nothing_that_leaves_the_cluster_depends_on_a_secrets_value(tmp_path, sandbox):
    """Then no guess can be tested against any of it, whatever the digest."""
    app = Application(tmp_path, sandbox, "pins")

    def declare(pin, replicas):
        secret = manifest("Secret", "pin", namespace="pins", stringData={"pin": pin})
        migrate = hook("migrate", "pre-install,pre-upgrade", env={"PIN": pin})
        migrate["metadata"]["namespace"] = "pins"
        web = workload(replicas=replicas, namespace="pins", env={"PIN": pin}, volumes=mounts(secret="pin"))
        app.declare(*web, secret, migrate)

    def outputs(pin):
        declare(pin, 2)
        app.up()
        declare(pin, 4)
        app.slackwater("snapshot", f"snapshot-{pin}")
        app.slackwater("plan", "--out", "plan.json")
        files = [tmp_path / "plan.json", *(tmp_path / f"snapshot-{pin}").iterdir()]
        annotations = [
            app.get("east", name)["metadata"]["annotations"] for name in ("secret/pin", "deploy/web", "job/migrate")
        ]
        marks = [json.loads(each.get(OBJECT_MARK) or each[WORKLOAD_MARK]) for each in annotations]
        digests = {value for mark in marks for value in (mark["digest"], mark.get("template")) if value}
        text = "".join(file.read_text() for file in files) + json.dumps(app.state())
        return text, digests, json.loads(files[0].read_text())["digests"]

    (first, private, public), (second, other_private, other_public) = outputs("482913"), outputs("770154")

    assert private.isdisjoint(other_private)
    assert public == other_public
    assert [value for value in (*private, "482913") if value in first] == []
    assert [value for value in (*other_private, "770154") if value in second] == []
