from typing import Any

import msgspec

from slackwater.kube.nodes import Node
from slackwater.kube.pods import Pod
from slackwater.sandbox import KATALYST_AGENT, KOORDLET, node
from slackwater.sandbox.agents.metrics import reports


def pod(*, cpu: str, on: str = "n1", phase: str = "Running") -> Pod:
    spec = {"nodeName": on, "containers": [{"resources": {"requests": {"cpu": cpu}}}]}
    return msgspec.convert({"metadata": {"name": "pod"}, "spec": spec, "status": {"phase": phase}}, Pod)


def status(agent: str, *pods: Pod) -> dict[str, Any]:
    (report,) = reports([msgspec.convert(node("n1", annotations={agent: "true"}), Node)], pods)
    return report.status


def test_an_empty_node_has_something_to_reclaim() -> None:
    assert status(KOORDLET)["prodReclaimableMetric"]["resource"]["resources"] == {"cpu": "2", "memory": "8Gi"}


def test_only_the_nodes_own_running_pods_use_it() -> None:
    metric = status(KOORDLET, pod(cpu="4"), pod(cpu="8", on="n2"), pod(cpu="8", phase="Succeeded"))
    assert metric["nodeMetric"]["nodeUsage"]["resources"]["cpu"] == "2250m"
    assert metric["prodReclaimableMetric"]["resource"]["resources"]["cpu"] == "3"


def test_a_cnr_offers_half_of_what_is_unused_and_never_less_than_nothing() -> None:
    key = "resource.katalyst.kubewharf.io/reclaimed_millicpu"
    offers = [status(KATALYST_AGENT, pod(cpu=cpu))["resources"]["allocatable"][key] for cpu in ("0", "4", "64")]
    assert offers == ["7875", "6875", "0"]


def test_a_node_without_an_annotation_gets_no_report() -> None:
    assert reports([msgspec.convert(node("n1"), Node)], []) == []
