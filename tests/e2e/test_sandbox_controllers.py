"""The real autoscaler and quota controllers, and the simulated metrics that the first one reads."""

import ssl
import subprocess
import urllib.request
from collections.abc import Iterator
from typing import Any

import pytest

from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import NAMESPACES
from slackwater.kube.pods import PODS
from slackwater.sandbox import LOAD, START_AFTER, UNREADY, USAGE, Cluster, Sandbox, node
from testkit.project import eventually
from tests.e2e.sandbox_pods import create_pod, pod_spec

METRICS = "/apis/metrics.k8s.io/v1beta1"


@pytest.fixture(scope="module")
def sandbox() -> Iterator[Sandbox]:
    with Sandbox([Cluster("east", nodes=[node("n1")])]) as running:
        yield running


@pytest.fixture
def east(sandbox: Sandbox) -> Client:
    return sandbox.client("east")


def create_workload(client: Client, name: str, *, replicas: int, plural: str = "deployments") -> str:
    """Create it in a namespace of its own, and return its path."""
    client.create(NAMESPACES.path(), {"metadata": {"name": name}})
    template = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(on="n1", limits={"cpu": "1", "memory": "1Gi"})}
    spec = {"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": template}
    client.create(path := f"/apis/apps/v1/namespaces/{name}/{plural}", {"metadata": {"name": name}, "spec": spec})
    return f"{path}/{name}"


def annotate(client: Client, path: str, key: str, value: str) -> None:
    client.merge_patch(path, {"metadata": {"annotations": {key: value}}})


def kubectl(sandbox: Sandbox, *arguments: str) -> list[list[str]]:
    options = [f"--kubeconfig={sandbox.kubeconfig}", f"--cache-dir={sandbox.directory / 'kubectl-cache'}"]
    result = subprocess.run([sandbox.directory / "bin/kubectl", *options, *arguments], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return [line.split() for line in result.stdout.splitlines()]


def test_an_autoscaler_follows_a_deployments_load_up_and_down(sandbox: Sandbox, east: Client) -> None:
    path = create_workload(east, "elastic", replicas=2)
    kubectl(sandbox, "-n", "elastic", "autoscale", "deployment/elastic", "--max=10", "--cpu=50%")

    def is_at_its_target_with(replicas: int) -> bool:
        status = east.get_json("/apis/autoscaling/v1/namespaces/elastic/horizontalpodautoscalers/elastic")["status"]
        counts = {status["currentReplicas"], status["desiredReplicas"], east.get_json(path)["spec"]["replicas"]}
        return counts == {replicas} and status.get("currentCPUUtilizationPercentage") == 50

    annotate(east, path, LOAD["cpu"], "2")
    eventually(lambda: is_at_its_target_with(4), seconds=120)
    annotate(east, path, LOAD["cpu"], "500m")
    eventually(lambda: is_at_its_target_with(1), seconds=120)


def test_ready_pods_share_a_load_unless_they_have_their_own_usage(sandbox: Sandbox, east: Client) -> None:
    path = create_workload(east, "db", replicas=3, plural="statefulsets")

    def used(resource: str) -> list[str]:
        items = east.get_json(f"{METRICS}/namespaces/db/pods")["items"]
        return [each["containers"][0]["usage"][resource] for each in sorted(items, key=lambda x: x["metadata"]["name"])]

    eventually(lambda: used("cpu") == ["500m"] * 3)
    annotate(east, path, LOAD["cpu"], "900m")
    eventually(lambda: used("cpu") == ["300m"] * 3)
    annotate(east, PODS.path("db-0", namespace="db"), UNREADY, "true")
    eventually(lambda: used("cpu") == ["0", "450m", "450m"])
    annotate(east, PODS.path("db-1", namespace="db"), USAGE["cpu"], "10m")
    eventually(lambda: used("cpu") == ["0", "10m", "450m"])
    annotate(east, path, LOAD["cpu"], "a lot")
    eventually(lambda: used("cpu") == ["500m", "10m", "500m"])
    assert used("memory") == ["512Mi"] * 3


def test_kubectl_top_shows_containers_and_nodes(sandbox: Sandbox, east: Client) -> None:
    def container(name: str, cpu: str, **more: str) -> dict[str, Any]:
        return {"name": name, "image": name, "resources": {"requests": {"cpu": cpu}}, **more}

    east.create(NODES.path(), node("measured"))
    first = [container("setup", "1"), container("proxy", "1", restartPolicy="Always")]
    spec = {"nodeName": "measured", "containers": [container("app", "3")], "initContainers": first}
    metadata = {"name": "pair", "labels": {"app": "pair"}, "annotations": {USAGE["cpu"]: "1", USAGE["memory"]: "1Gi"}}
    east.create(PODS.path(namespace="default"), {"metadata": metadata, "spec": spec})
    create_pod(east, "other", on="n1")
    eventually(lambda: east.get_json(f"{METRICS}/namespaces/default/pods/pair"))

    pods = kubectl(sandbox, "top", "pods", "--containers", "--no-headers", "--selector=app in (pair)")
    assert pods == [["pair", "app", "750m", "1024Mi"], ["pair", "proxy", "250m", "0Mi"]]
    assert kubectl(sandbox, "top", "node", "measured", "--no-headers") == [["measured", "1250m", "7%", "2048Mi", "3%"]]


def test_the_metrics_api_refuses_what_it_cannot_answer(east: Client) -> None:
    create_pod(east, "waiting", on="n1", annotations={START_AFTER: "never"})
    assert east.get_json(f"{METRICS}/namespaces/default/pods/waiting") is None
    for query, status in (({"labelSelector": "app in ("}, 400), ({"watch": "true"}, 405)):
        with pytest.raises(ClusterError) as refusal:
            east.request("GET", f"{METRICS}/pods", query=query)
        assert refusal.value.status == status


def test_the_metrics_port_needs_a_certificate(east: Client) -> None:
    service = east.get_json("/apis/apiregistration.k8s.io/v1/apiservices/v1beta1.metrics.k8s.io")["spec"]["service"]
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
    opener = urllib.request.build_opener(urllib.request.HTTPSHandler(context=tls), urllib.request.ProxyHandler({}))
    # The server's alert races with its closing of the connection.
    with pytest.raises(OSError, match=r"certificate required|EOF|reset|Broken pipe|closed"):
        opener.open(f"https://127.0.0.1:{service['port']}{METRICS}")


def test_a_quota_is_counted_and_enforced_and_goes_with_its_namespace(sandbox: Sandbox, east: Client) -> None:
    path, quotas = create_workload(east, "capped", replicas=1), "/api/v1/namespaces/capped/resourcequotas"
    sandbox.settle()
    east.create(quotas, {"metadata": {"name": "cpu"}, "spec": {"hard": {"requests.cpu": "2"}}})
    sandbox.settle()
    assert east.get_json(f"{quotas}/cpu")["status"]["used"] == {"requests.cpu": "1"}

    east.merge_patch(path, {"spec": {"replicas": 4}})
    sandbox.settle()
    assert len(east.list(PODS, namespace="capped")) == 2
    extra = {"metadata": {"name": "extra"}, "spec": pod_spec(on="n1", limits={"cpu": "1"})}
    with pytest.raises(ClusterError, match="exceeded quota"):
        east.create(PODS.path(namespace="capped"), extra)

    east.merge_patch(path, {"spec": {"replicas": 0}})
    eventually(lambda: east.get_json(f"{quotas}/cpu")["status"]["used"] == {"requests.cpu": "0"})
    # One aggregated API that does not answer would keep every namespace from being deleted.
    east.delete(NAMESPACES.path("capped"))
    eventually(lambda: not east.get(NAMESPACES, "capped"))
