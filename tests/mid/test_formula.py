import json
from datetime import datetime

import pytest

from slackwater.mid.marks import MidValues
from slackwater.report.explain.mid import explain_mid
from tests.mid.builders import GI, NOW, cluster, metric, node, plan, pod, state
from tests.support.offline import colocation
from tests.support.upstream import vectors

CLASS, QOS = "koordinator.sh/priority-class", "koordinator.sh/qosClass"
RESERVATION = "node.koordinator.sh/reservation"


def unallocated_cpu(*objects):
    return plan(*objects, midUnallocatedPercent=100).nodes["n1"].cpu


@pytest.mark.parametrize(
    ("reported", "settings", "cpu", "memory"),
    [
        (metric(cpu="1.5"), {}, 1500, 8 * GI),
        (metric(used=("99", "97Gi")), {}, 1000, 3 * GI),
        (metric(used=("101", "10Gi")), {}, 0, 8 * GI),
        (metric(used=("10",)), {}, 0, 0),
        (metric(prodReclaimableMetric=None), {}, 0, 0),
        (metric(cpu="-1"), {}, 0, 8 * GI),
        (metric(cpu="50"), {"midCPUThresholdPercent": 29, "midMemoryThresholdPercent": 0}, 29000, 0),
        (metric(), {"midReclaimMode": "static", "midStaticCPUReservedPercent": 29}, 29000, 0),
        (metric(), {"midReclaimMode": "other", "midStaticCPUReservedPercent": 29}, 4000, 8 * GI),
    ],
)
def test_the_offer_is_the_least_of_reclaimable_unused_and_the_cap(reported, settings, cpu, memory):
    assert plan(node(), reported, **settings).nodes == {"n1": MidValues(cpu, memory)}


@pytest.mark.parametrize(
    ("fields", "counts"),
    [
        ({}, True),
        ({"phase": "Pending"}, True),
        ({"phase": "Unknown"}, False),
        ({"phase": "Succeeded"}, False),
        ({"priority": 7999}, False),
        ({"priority": 8000}, True),
        ({"priority": 3000}, False),
        ({"priority": 9000, "labels": {CLASS: "koord-free"}}, False),
        ({"priority": 5000, "labels": {CLASS: "misspelt"}}, True),
        ({"priority": 9000, "labels": {QOS: "BE"}}, True),
        ({"labels": {QOS: "BE"}}, False),
        ({"requests": {}, "overhead": {"cpu": "2"}}, False),
        ({"requests": {}, "overhead": {"cpu": "2"}, "labels": {QOS: "LS"}}, True),
    ],
)
def test_only_high_priority_pods_take_from_the_unallocated_share(fields, counts):
    running = pod(**{"requests": {"cpu": "2"}} | fields)
    assert unallocated_cpu(node(), metric(cpu="0"), running) == (98000 if counts else 100000)


def test_a_cpu_set_replaces_the_reserved_cpu_figure():
    reservation = json.dumps({"resources": {"cpu": "20"}, "reservedCPUs": "0-3,2,8"})
    assert unallocated_cpu(node(annotations={RESERVATION: reservation}), metric(cpu="0")) == 95000


def test_only_prod_host_applications_count_as_system_usage():
    applications = [{"priority": each, "usage": {"resources": {"cpu": "3"}}} for each in ("koord-prod", "koord-mid")]
    assert unallocated_cpu(node(), metric(cpu="0", hostApplicationMetric=applications)) == 97000


@pytest.mark.parametrize(
    ("reported", "settings", "numbers", "term"),
    [
        (metric(), {}, "min(prod reclaimable 4000, unused 90000)", "prod reclaimable"),
        (metric(used=("99", "1Gi")), {}, "capacity 100000 - node usage 99000 = 1000", "unused"),
        (metric(), {"midCPUThresholdPercent": 2}, "min(offer 4000, cap 2000)", "the cap, midCPUThresholdPercent"),
        (metric(), {"midReclaimMode": "static"}, "midStaticCPUReservedPercent 0% = 0", "midStaticCPUReservedPercent"),
    ],
)
def test_the_explanation_gives_the_numbers_and_the_term_that_decided(reported, settings, numbers, term):
    lines = explain_mid(cluster(**settings), state(node(), reported), "n1", stack="prod", now=NOW)
    assert numbers in "\n".join(lines)
    assert next(line for line in lines if "decided by" in line) == f"  decided by {term}"


def test_the_explanation_says_why_a_node_offers_nothing():
    assert "No Mid is offered, as it has no NodeMetric." in explain_mid(
        cluster(), state(node()), "n1", stack="prod", now=NOW
    )


def test_every_case_that_koordinator_computed_comes_out_within_one_unit(offline):
    offline.write("stacks/prod/fleet.yaml", {"clusters": {"east": {"manifests": ["mid.yaml"]}}})
    for case in vectors("mid"):
        objects = list(filter(None, [case["node"], case["nodeMetric"], *case["pods"]]))
        offline.write("stacks/prod/mid.yaml", colocation({"enable": False} | case["config"]))
        offline.write("snapshot/east.json", {"apiVersion": "v1", "kind": "List", "items": objects})

        result = offline.on_snapshot("plan", "--format", "json", now=datetime.fromisoformat(case["now"]))

        assert result.code == 0, result.err
        got = result.json["clusters"]["east"]["mid"]["n1"]
        assert (got is None) == (case["want"] is None), case["name"]
        assert {got[key] - case["want"][key] for key in got or ()} <= {0, 1}, case["name"]
