import json

import pytest

from slackwater.kube.nodes import RESERVATION
from slackwater.mid.marks import MidValues
from slackwater.mid.overrides import STRATEGY
from tests.mid.builders import GI, metric, node, plan

RATIO = "node.koordinator.sh/mid-static-cpu-reserved-ratio"
STATIC = {
    "midReclaimMode": "static",
    "midStaticCPUReservedPercent": 1,
    "nodeConfigs": [
        {"midStaticCPUReservedPercent": 99},
        {"nodeSelector": {"matchLabels": {"tier": "a"}}, "midStaticCPUReservedPercent": 2},
        {
            "nodeSelector": {"matchExpressions": [{"key": "tier", "operator": "Exists"}]},
            "midStaticCPUReservedPercent": 3,
        },
    ],
}


def strategy(**settings):
    return {STRATEGY: json.dumps(settings)}


@pytest.mark.parametrize(
    ("labels", "annotations", "percent"),
    [
        ({}, {}, 1),
        ({"tier": "a"}, {}, 2),
        ({"tier": "b"}, {}, 3),
        ({"tier": "a"}, strategy(midStaticCPUReservedPercent=4), 4),
        ({"tier": "a"}, strategy(midStaticCPUReservedPercent=None), 2),
        ({"tier": "a", RATIO: "0.055"}, strategy(midStaticCPUReservedPercent=4), 5),
        ({RATIO: "7"}, {}, 100),
    ],
)
def test_later_settings_win(labels, annotations, percent):
    planned = plan(node(labels=labels, annotations=annotations), metric(), **STATIC)
    assert (planned.nodes["n1"].cpu, planned.warnings) == (percent * 1000, ())


def test_a_node_can_opt_out_but_not_in():
    assert plan(node(annotations=strategy(enable=False)), metric()).nodes["n1"] is None
    opted_in = node(annotations=strategy(enable=True))
    assert (
        plan(opted_in, metric(), enable=False, nodeConfigs=[{"nodeSelector": {}, "enable": True}]).nodes["n1"] is None
    )
    assert plan(opted_in, metric(), nodeConfigs=[{"nodeSelector": {}, "enable": False}]).nodes["n1"]


def test_an_opt_out_survives_a_misspelt_key_beside_it():
    planned = plan(node(annotations=strategy(Enable=False, degradeMinutes=3)), metric())
    assert planned.nodes["n1"] is None
    assert "did you mean 'degradeTimeMinutes'" in planned.warnings[0]


@pytest.mark.parametrize(
    ("field", "key", "text"),
    [
        *(("annotations", STRATEGY, text) for text in ("{", "", "[]", '{"enable": "no"}', "[" * 5000)),
        ("annotations", STRATEGY, '{"midCPUThresholdPercent": -1}'),
        *(
            ("annotations", RESERVATION, text)
            for text in ("{", '{"reservedCPUs": "3-1"}', '{"resources": {"cpu": "x"}}')
        ),
        ("annotations", RESERVATION, '{"reservedCPUs": "0-99999999999"}'),
        *(("labels", RATIO, text) for text in ("half", "", "nan", "inf", "-0.5")),
    ],
    ids=lambda value: value[-30:],
)
def test_an_unreadable_annotation_or_label_is_skipped_and_the_plan_says_so(field, key, text):
    planned = plan(node(**{field: {key: text}}), metric(), node("n2"), metric("n2"))
    assert planned.nodes == dict.fromkeys(["n1", "n2"], MidValues(4000, 8 * GI))
    (warning,) = planned.warnings
    assert warning.startswith("node n1: ")
    assert key in warning


@pytest.mark.parametrize(
    "broken",
    [
        metric(cpu="lots"),
        metric(cpu=[]),
        metric(used=("-5", "1Gi")),
        metric(updateTime="yesterday"),
        metric(updateTime="2027-01-15T03:00:00"),
        metric(hostApplicationMetric={}),
        metric() | {"status": "fine"},
    ],
)
def test_an_unreadable_metric_withdraws_only_its_own_node(broken):
    planned = plan(node(live=("4k", "8Gi")), broken, node("n2"), metric("n2"))
    assert planned.nodes == {"n1": None, "n2": MidValues(4000, 8 * GI)}
    assert planned.warnings[0].startswith("node n1: Mid is withdrawn, as its NodeMetric is unreadable")
