"""What a watcher meets in months of running: sick API servers, slow ones, tokens that expire, and its own history."""

import json
import shutil
import time
from base64 import b64decode
from pathlib import Path
from urllib.parse import urlparse

import pytest
from ruamel.yaml import YAML

from slackwater.engine.backend import KEPT
from slackwater.kube.api.client import Client
from slackwater.kube.kinds import LEASES, OUR_NAMESPACE
from slackwater.kube.nodes import NODES
from slackwater.sandbox import Cluster, Sandbox
from slackwater.watch.election import Election
from testkit.project import Project, eventually, pool_manifest
from testkit.proxy import Proxy, hang
from testkit.tide_cluster import TideCluster, fleet
from testkit.watching import Watch

SERVICE_ACCOUNT = "/var/run/secrets/kubernetes.io/serviceaccount"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    with Sandbox([Cluster("east"), Cluster("west")]) as sandbox:
        files = {"fleet.yaml": fleet(cooldown="1h"), "pools.yaml": pool_manifest()}
        project = Project(tmp_path_factory.mktemp("lasting"), sandbox, files)
        project.slackwater("init")
        project.kubectl("east", "apply", "-f", "deploy/rbac.yaml")
        yield project


@pytest.fixture
def east(project):
    east = TideCluster(project.sandbox)
    east.reset("online", "offline", "offline")
    project.up()
    return east


@pytest.fixture
def watch(project, east, tmp_path):
    copies = []

    def start(kubeconfig=None):
        env = {"KUBECONFIG": str(kubeconfig)} if kubeconfig else {}
        copies.append(Watch(project, tmp_path / "watch.log", "--period=2s", env=env))
        return copies[-1]

    yield start
    for copy in copies:
        copy.stop()
        print(copy.log)
    east.client.delete(LEASES.path("slackwater-watch-test", namespace=OUR_NAMESPACE))


@pytest.fixture
def backend(project):
    return Path(urlparse(project.sandbox.environment["PULUMI_BACKEND_URL"]).path) / ".pulumi"


def kms_fails(exchange):
    report = b"[+]ping ok\n[-]kms-providers failed: reason withheld\nhealthz check failed\n"
    exchange.begin(500, {"Content-Length": len(report)})
    exchange.wfile.write(report)


def assert_reclaims(east, pods):
    east.run("web", pods, cpu=8, settle=False)
    eventually(lambda: len(east.running("web")) == pods, seconds=120)


def test_a_failing_health_check_stops_loans_and_no_reclaim(project, east, watch, tmp_path):
    east.reset("online", "online", "offline", "offline")
    with Proxy(project.sandbox, "east", tmp_path) as proxy:
        proxy.fail("GET /healthz", kms_fails)
        env = {"KUBECONFIG": str(proxy.kubeconfig)}
        assert "kms-providers failed" in project.up(env=env).output
        assert (east.lent(), project.plan(env=env)["clusters"]["east"]["ready"]) == (["n3", "n4"], False)

        east.run("web", 3, cpu=8)
        project.up(env=env)
        assert len(east.lent()) == 1

        watcher = watch(proxy.kubeconfig)
        assert_reclaims(east, 4)
        watcher.stop()


def test_the_watchers_own_kubeconfig_uses_the_pods_token_as_it_is_renewed(project, east, watch, tmp_path):
    """The manifest's kubeconfig, with the sandbox's address, and a folder for the one that a kubelet mounts."""

    def issue(pod):
        project.kubectl(
            "east", "-n", "slackwater", "create", "-f", "-", input=json.dumps(template | {"metadata": {"name": pod}})
        )
        bound = ["--bound-object-kind=Pod", f"--bound-object-name={pod}"]
        token = project.kubectl("east", "-n", "slackwater", "create", "token", "slackwater-apply", *bound).stdout
        (tmp_path / "token").write_text(token)

    manifests = {each["kind"]: each for each in YAML(typ="safe").load_all(project.path / "deploy/watch-test.yaml")}
    spec = manifests["Deployment"]["spec"]["template"]["spec"]
    template = {
        "apiVersion": "v1",
        "kind": "Pod",
        "spec": spec | {"priorityClassName": "", "schedulingGates": [{"name": "test"}]},
    }
    real = json.loads(project.sandbox.kubeconfig.read_text())["clusters"][0]["cluster"]
    (tmp_path / "ca.crt").write_bytes(b64decode(real["certificate-authority-data"]))
    own = manifests["ConfigMap"]["data"]["kubeconfig"].replace("https://kubernetes.default.svc", real["server"])
    (tmp_path / "own").write_text(own.replace(SERVICE_ACCOUNT, str(tmp_path)))
    issue("first")
    watcher = watch(f"{tmp_path / 'own'}:{tmp_path / 'absent'}")
    watcher.wait_for_a_reconcile()
    first = (tmp_path / "token").read_text().strip()

    issue("second")
    project.kubectl("east", "-n", "slackwater", "delete", "pod", "first")
    review = {"spec": {"token": first}}
    eventually(lambda: b'"error"' in east.client.create("/apis/authentication.k8s.io/v1/tokenreviews", review))

    assert_reclaims(east, 2)
    assert watcher.metric("slackwater_runs_total", kind="retreat", result="failed") == 0
    assert watcher.metric("slackwater_credential_expiry_timestamp_seconds") == 0
    watcher.stop()
    project.kubectl("east", "-n", "slackwater", "delete", "pod", "second")


def test_doctor_and_a_metric_tell_of_a_token_that_expires(project, east, watch, tmp_path):
    token = project.kubectl("east", "-n", "slackwater", "create", "token", "slackwater-apply", "--duration=24h").stdout
    config = json.loads(project.sandbox.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": token.strip()}
    (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(config))

    assert "in 24 hours, and does not renew" in project.slackwater("doctor", env={"KUBECONFIG": str(kubeconfig)}).stdout
    watcher = watch(kubeconfig)
    expiry = eventually(lambda: watcher.metric("slackwater_credential_expiry_timestamp_seconds", context="east"))
    assert expiry == pytest.approx(time.time() + 86400, abs=600)


def test_the_readmes_token_secret_does_not_expire(project, east, tmp_path):
    commands = (project.path / "README.md").read_text().split("```sh")[-1].partition("```")[0]
    token = project.run("sh", "-ec", commands.replace("kubectl", "kubectl --context east")).stdout.splitlines()[-1]
    config = json.loads(project.sandbox.kubeconfig.read_text())
    config["users"][0]["user"] = {"token": token}
    (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(config))

    client = Client("east", kubeconfig=str(kubeconfig))

    assert (len(client.list(NODES)), client.credential_expiry) == (3, None)


def test_a_leader_is_elected_on_a_slow_api_server_and_past_one_that_hangs(project, tmp_path, monkeypatch):
    def slowly(exchange):
        time.sleep(2.5)
        exchange.relay()

    with Proxy(project.sandbox, "east", tmp_path) as proxy:
        monkeypatch.setenv("KUBECONFIG", str(proxy.kubeconfig))
        proxy.fail(".*leases", slowly)
        slow = Election("slow")
        slow.hold_round(["east"])
        assert slow.is_leader

        proxy.reset()
        proxy.fail(".*leases", hang)
        hung = Election("hung")
        for _ in range(2):
            hung.hold_round(["east", "west"])
            assert hung.is_leader


@pytest.mark.parametrize("runner", ["apply", "watch"])
def test_the_history_stays_bounded_and_keeps_other_peoples_updates(project, east, watch, backend, runner):
    def records():
        return sorted(backend.glob("history/*/test/*.history.json"))

    def ours():
        return [each for each in records() if "Run by Slackwater" in each.read_text()]

    project.slackwater("apply", "--yes")
    by_hand, backups = set(records()) - set(ours()), set(backend.glob("backups/**/*.json"))
    newest = ours()[-1].name.partition(".")[0]
    for number in range(2 * KEPT):
        for file in records()[0].parent.glob(f"{newest}.*"):
            shutil.copy(file, file.with_name(file.name.replace(newest, f"test-{int(newest[5:]) + number + 1}")))

    if runner == "apply":
        project.slackwater("apply", "--yes")
    else:
        watch().wait_for_a_reconcile()

    eventually(
        lambda: len(records()) == KEPT + len(by_hand) == len(list(backend.glob("history/*/test/*.checkpoint.json")))
    )
    assert by_hand
    assert by_hand <= set(records())
    assert set(backend.glob("backups/**/*.json")) == backups
    assert "Run by Slackwater" in project.pulumi("stack", "history").stdout


def test_apply_waits_for_the_lock_and_plans_again_if_it_was_overtaken(project, east, backend):
    (locks,) = backend.glob("locks/*/*/test")
    lock = {"pid": 1, "username": "watch", "hostname": "another-host", "timestamp": "2030-01-01T00:00:00Z"}
    (locks / "held.json").write_text(json.dumps(lock))
    assert "is locked by watch@another-host" in project.slackwater("apply", "--yes", "--wait=0s", check=False).stderr
    east.reset("online", "online", "online")

    applying = project.start("slackwater", "apply", "--yes", "--stack=organization/test")
    assert any("waiting up to" in line for line in applying.stdout)
    east.client.delete(NODES.path("n3"))
    eventually(lambda: "1 node lent" in applying.stdout.readline())
    (locks / "held.json").unlink()

    assert (applying.communicate(timeout=120) and applying.returncode, east.lent()) == (0, ["n2"])


def test_a_reclaim_in_an_observed_pool_leaves_a_state_that_opens(project, east, watch):
    project.write("fleet.yaml", fleet(cooldown="1h") | {"observeOnly": ["tide"]})
    watcher = watch()
    watcher.wait_for_a_reconcile()

    assert_reclaims(east, 2)

    eventually(lambda: watcher.metric("slackwater_runs_total", kind="retreat", result="ok"))
    watcher.stop()
    project.write("fleet.yaml", fleet(cooldown="1h"))
    project.up()
    project.preview("--expect-no-changes")
