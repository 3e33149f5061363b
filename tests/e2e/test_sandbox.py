"""The sandbox itself, on real control planes."""

import base64
import json
import shlex
import shutil
import signal
import ssl
import subprocess
import sys
import time
import urllib.error
import urllib.request
from collections.abc import Callable, Iterator
from pathlib import Path

import psutil
import pytest

from slackwater import sandbox as sandboxes
from slackwater.declaration import model
from slackwater.errors import SlackwaterError
from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.sandbox import KOORDLET, START_AFTER, STOP_AFTER, UNREADY, Cluster, Host, Sandbox, node, processes
from slackwater.sandbox.objects import CNRS, CRDS, FEDERATED_CLUSTERS, NODE_METRICS
from slackwater.toolchain import control_plane_programs
from slackwater.toolchain.fetch import cache_root
from tests.e2e.sandbox_pods import create_pod, phase, pod_spec
from tests.support.upstream import needs_shared, validate_upstream

RECLAIMED_CPU = "resource.katalyst.kubewharf.io/reclaimed_millicpu"
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"


def eventually(condition: Callable[[], object]) -> None:
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.1)


def cpu_usage(client: Client, name: str) -> str:
    return client.get_json(NODE_METRICS.path(name))["status"]["nodeMetric"]["nodeUsage"]["resources"]["cpu"]


class TestRunningClusters:
    @pytest.fixture(scope="class")
    @staticmethod
    def sandbox() -> Iterator[Sandbox]:
        nodes = [node("n1"), node("n2"), node("n3"), node("quiet", annotations={KOORDLET: "false"})]
        east = Cluster("east", nodes=nodes, cnrs=True, node_metrics=True, pool_crd=True)
        with Sandbox([east], host=Host("arn:aws:eks:eu-west-1:1:cluster/hub", {"member": "east"})) as running:
            yield running

    @pytest.fixture
    def east(self, sandbox: Sandbox) -> Client:
        return sandbox.client("east")

    @pytest.fixture
    def hub(self, sandbox: Sandbox) -> Client:
        return sandbox.client("arn:aws:eks:eu-west-1:1:cluster/hub")

    def test_reports_exist_from_the_start_except_on_nodes_that_opt_out(self, east: Client) -> None:
        assert [metric.name for metric in east.list(NODE_METRICS)] == ["n1", "n2", "n3"]
        assert [cnr.name for cnr in east.list(CNRS)] == ["n1", "n2", "n3", "quiet"]

    def test_the_host_holds_its_members_and_no_other_crd(self, hub: Client) -> None:
        assert [(each.name, each.metadata.annotations) for each in hub.list(FEDERATED_CLUSTERS)] == [("member", {})]
        assert [crd.name for crd in hub.list(CRDS)] == ["federatedclusters.core.kubeadmiral.io"]

    @needs_shared
    def test_upstream_accepts_what_was_written(self, east: Client, hub: Client) -> None:
        validate_upstream(east.get_json(NODE_METRICS.path("n1")))
        validate_upstream(east.get_json(CNRS.path("n1")))
        validate_upstream(hub.get_json(FEDERATED_CLUSTERS.path("member")))

    def test_a_deployment_becomes_available_is_measured_and_is_collected(self, sandbox: Sandbox, east: Client) -> None:
        labels = {"app": "web"}
        template = {"metadata": {"labels": labels}, "spec": pod_spec(on="n2", limits={"cpu": "2"})}
        spec = {"replicas": 3, "selector": {"matchLabels": labels}, "template": template}
        east.create(DEPLOYMENTS, {"metadata": {"name": "web"}, "spec": spec})
        sandbox.settle()
        assert cpu_usage(east, "n2") == "3250m"
        eventually(lambda: east.get_json(f"{DEPLOYMENTS}/web")["status"].get("availableReplicas") == 3)

        east.delete(f"{DEPLOYMENTS}/web")
        eventually(lambda: cpu_usage(east, "n2") == "250m")

    def test_a_pod_that_asks_for_reclaimed_cpu_runs(self, sandbox: Sandbox, east: Client) -> None:
        create_pod(east, "reclaimed", on="n1", limits={RECLAIMED_CPU: "1000"})
        sandbox.settle()
        assert phase(east, "reclaimed") == "Running"

    def test_a_later_node_runs_pods_and_a_no_execute_taint_removes_them(self, sandbox: Sandbox, east: Client) -> None:
        east.create(NODES.path(), node("late"))
        create_pod(east, "guest", on="late")
        eventually(lambda: phase(east, "guest") == "Running")

        east.merge_patch(NODES.path("late"), {"spec": {"taints": [{"key": "out", "effect": "NoExecute"}]}})
        eventually(lambda: phase(east, "guest") is None)

    def test_annotations_hold_a_pod_until_they_are_removed(self, sandbox: Sandbox, east: Client) -> None:
        path = PODS.path("slow", namespace="default")
        create_pod(east, "slow", on="n1", annotations={START_AFTER: "never", STOP_AFTER: "never"})
        sandbox.settle()
        assert phase(east, "slow") == "Pending"

        east.merge_patch(path, {"metadata": {"annotations": {START_AFTER: "0.5"}}})
        sandbox.settle()
        east.delete(path)
        sandbox.settle()
        assert phase(east, "slow") == "Running"

        east.merge_patch(path, {"metadata": {"annotations": {STOP_AFTER: None}}})
        sandbox.settle()
        assert phase(east, "slow") is None

    def test_a_services_endpoints_follow_its_pod_from_start_to_end(self, sandbox: Sandbox, east: Client) -> None:
        path = PODS.path("served", namespace="default")
        service = {"metadata": {"name": "served"}, "spec": {"selector": {"app": "served"}, "ports": [{"port": 80}]}}
        east.create("/api/v1/namespaces/default/services", service)
        create_pod(east, "served", on="n1", annotations={STOP_AFTER: "never"})
        east.merge_patch(path, {"metadata": {"labels": {"app": "served"}, "finalizers": ["example.com/kept"]}})

        def endpoints() -> list[set[str]]:
            slices = east.get_json("/apis/discovery.k8s.io/v1/namespaces/default/endpointslices")["items"]
            found = [endpoint["conditions"] for piece in slices for endpoint in piece["endpoints"] or ()]
            return [{name for name, holds in conditions.items() if holds} for conditions in found]

        eventually(lambda: endpoints() == [{"ready", "serving"}])
        east.merge_patch(path, {"metadata": {"annotations": {UNREADY: "true"}}})
        eventually(lambda: endpoints() == [set()])
        sandbox.settle()
        assert phase(east, "served") == "Running"
        east.merge_patch(path, {"metadata": {"annotations": {UNREADY: None}}})
        eventually(lambda: endpoints() == [{"ready", "serving"}])

        east.delete(path)
        eventually(lambda: endpoints() == [{"serving", "terminating"}])
        east.merge_patch(path, {"metadata": {"annotations": {STOP_AFTER: None}}})
        eventually(lambda: endpoints() == [])
        ended = east.get(PODS, "served", namespace="default")
        assert (ended.status.phase, ended.ready) == ("Failed", False)
        east.merge_patch(path, {"metadata": {"finalizers": None}})

    def test_a_node_metric_is_left_alone_once_its_annotation_is_removed(self, sandbox: Sandbox, east: Client) -> None:
        east.merge_patch(NODES.path("n3"), {"metadata": {"annotations": {KOORDLET: None}}})
        create_pod(east, "unmeasured", on="n3", limits={"cpu": "4"})
        sandbox.settle()
        assert (phase(east, "unmeasured"), cpu_usage(east, "n3")) == ("Running", "250m")

    def test_only_the_api_servers_and_the_metrics_api_listen_and_only_on_loopback(self, sandbox: Sandbox) -> None:
        listening = [
            (process.name(), connection.laddr.ip)
            for process in processes.running(sandbox.directory / "run")
            for connection in process.net_connections()
            if connection.status == psutil.CONN_LISTEN
        ]
        names = ["kube-apiserver", "kube-apiserver", Path(sys.executable).name]
        assert sorted(listening) == [(name, "127.0.0.1") for name in names]
        assert sandbox.directory.stat().st_mode & 0o077 == 0

    def test_a_request_needs_a_token_and_a_role(self, sandbox: Sandbox, east: Client) -> None:
        cluster = json.loads(sandbox.kubeconfig.read_text())["clusters"][0]["cluster"]
        authority = base64.b64decode(cluster["certificate-authority-data"]).decode()
        tls = urllib.request.HTTPSHandler(context=ssl.create_default_context(cadata=authority))
        opener = urllib.request.build_opener(tls, urllib.request.ProxyHandler({}))
        accounts = "/api/v1/namespaces/default/serviceaccounts"
        east.create(accounts, {"metadata": {"name": "nobody"}})
        token = json.loads(east.create(f"{accounts}/nobody/token", {"spec": {}}))["status"]["token"]

        for headers, status in (({}, "401"), ({"Authorization": f"Bearer {token}"}, "403")):
            with pytest.raises(urllib.error.HTTPError, match=status):
                opener.open(urllib.request.Request(cluster["server"] + NODES.path(), headers=headers))

    def test_everything_works_again_after_an_api_server_restarts(self, sandbox: Sandbox, east: Client) -> None:
        sandbox.stop_api_server("east")
        with pytest.raises(ClusterError, match="no answer"):
            east.list(NODES)

        sandbox.start_api_server("east")
        create_pod(east, "after-restart", on="n1")
        sandbox.settle()
        assert phase(east, "after-restart") == "Running"
        eventually(lambda: east.get_json("/apis/metrics.k8s.io/v1beta1/namespaces/default/pods/after-restart"))


def working_in(directory: Path) -> list[psutil.Process]:
    """Found without the pid files, so that a process that they missed shows too."""
    return [each for each in psutil.process_iter(["cwd"]) if (each.info["cwd"] or "").startswith(str(directory))]


def owner_of_a_sandbox(directory: Path, *, then: str) -> subprocess.Popen[str]:
    script = (
        "import pathlib, signal, sys; from slackwater.sandbox import Cluster, Sandbox\n"
        "signal.signal(signal.SIGINT, signal.default_int_handler)\n"
        f"sandbox = Sandbox([Cluster('east')], directory=pathlib.Path(sys.argv[1])); {then}"
    )
    return subprocess.Popen([sys.executable, "-c", script, directory], stderr=subprocess.DEVNULL, text=True)


class TestNothingIsLeftBehind:
    @pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGKILL])
    def test_when_the_starter_is_ended(self, tmp_path: Path, ending: signal.Signals) -> None:
        directory = tmp_path / "sandbox"
        with owner_of_a_sandbox(directory, then="signal.pause()") as owner:
            eventually(lambda: len(working_in(directory)) >= 3)
            owner.send_signal(ending)
        eventually(lambda: not working_in(directory) and not directory.exists())

    def test_when_a_server_fails_to_start(self, tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
        broken = tmp_path / "kube-apiserver"
        broken.write_text("#!/bin/sh\necho out of memory; exit 3\n")
        broken.chmod(0o755)
        programs = {**control_plane_programs(), "kube-apiserver": broken}
        monkeypatch.setattr("slackwater.sandbox.sandbox.control_plane_programs", lambda: programs)

        with pytest.raises(SlackwaterError, match="kube-apiserver exited with status 3:\nout of memory"):
            Sandbox([Cluster("east")], directory=tmp_path / "sandbox")
        assert not working_in(tmp_path)
        assert not (tmp_path / "sandbox").exists()

    def test_when_the_folder_of_one_left_running_is_deleted(self, tmp_path: Path) -> None:
        directory = tmp_path / "sandbox"
        assert owner_of_a_sandbox(directory, then="sandbox.leave_running()").wait() == 0
        assert len(working_in(directory)) == 5

        shutil.rmtree(directory)
        eventually(lambda: not working_in(directory))


def files_under(folder: Path) -> dict[Path, bytes]:
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


PROGRAM = """
import pulumi, pulumi_kubernetes as kubernetes
kubernetes.core.v1.ConfigMap("made", metadata={"name": "made"}, data={"colour": pulumi.Config().require("colour")})
"""
REAL_SETTINGS = """
secretsprovider: base64key://
encryptedkey: bm90IGEga2V5
config:
  shop:colour: green
  shop:password: {secure: bm90IGEgc2VjcmV0}
"""


def test_up_gives_a_shell_in_which_pulumi_works_and_nothing_of_the_users_is_touched(
    tmp_path: Path, monkeypatch: pytest.MonkeyPatch, request: pytest.FixtureRequest
) -> None:
    users = tmp_path / "users"
    project, directory = users / "shop", tmp_path / "it's a 100% sandbox"
    (project / "stacks").mkdir(parents=True)
    (project / "Pulumi.yaml").write_text("name: shop\nruntime: python\nstackConfigDir: stacks\n")
    (project / "__main__.py").write_text(PROGRAM)
    (project / "stacks/Pulumi.prod.yaml").write_text(REAL_SETTINGS)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")  # or Python itself adds __pycache__ to the project
    monkeypatch.setenv("SLACKWATER_CACHE", str(cache_root()))
    for name in ("HOME", "PULUMI_HOME", "KUBECONFIG", "PULUMI_CONFIG_PASSPHRASE_FILE", "PULUMI_STACK"):
        monkeypatch.setenv(name, str(users / name))
    before = files_under(users)
    declaration = model.Declaration(stack="prod", clusters=(model.Cluster(name="east", context="east-1"),))

    request.addfinalizer(lambda: sandboxes.down(directory))
    env_file = sandboxes.up(declaration, project, directory)
    with pytest.raises(SlackwaterError, match="already up"):
        sandboxes.up(declaration, project, directory)
    script = (
        f". {shlex.quote(str(env_file))} && pulumi -C {shlex.quote(str(project))} up --yes --skip-preview >&2"
        " && kubectl get configmap made -o 'jsonpath={.data.colour}' && command -v slackwater >&2"
        f" && cd {shlex.quote(str(project))} && pulumi --non-interactive stack history --show-secrets >&2"
    )
    result = subprocess.run(["sh", "-c", script], capture_output=True, text=True, stdin=subprocess.DEVNULL)

    assert result.stdout == "green", result.stderr
    assert result.returncode == 0
    assert "warning" not in result.stderr
    assert files_under(users) == before
    assert sandboxes.down(directory)
    assert not working_in(directory)
    assert not directory.exists()
