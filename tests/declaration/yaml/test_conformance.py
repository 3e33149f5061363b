"""The quick check against jsonschema, on the example stack's documents with one thing changed."""

import copy
import json
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from slackwater.declaration.yaml.conformance import surely_conforms
from slackwater.declaration.yaml.documents import read_documents
from slackwater.declaration.yaml.validation import SCHEMAS

ROOT = Path(__file__).parents[3]
WINDOW = {"name": "night", "days": ["Mon", "Tue"], "start": "22:00", "timeZone": "UTC", "minOnlineNodes": 3}
STRANGE = [None, True, 1, -1, 1.0, 0.5, 101, "", "x", "Not a name!", "10%", [], ["Mon", "Mon"], [1, True], {}, {"k": 1}]


def example(file, index=0):
    return read_documents(ROOT / file)[index].data


SAMPLES = {
    "fleet": example("stacks/demo/fleet.yaml") | {"tide": {"headroom": "5%", "windows": [WINDOW]}},
    "tide-node-pool": example("stacks/demo/pools.yaml"),
    "slo-controller-config": example("stacks/demo/colocation.yaml"),
    "colocation-config": {"enable": True, "nodeConfigs": [{"name": "a", "midCPUThresholdPercent": 50}]},
    "propagation-policy": example("stacks/demo/shop.yaml"),
    "deployment": example("stacks/demo/shop.yaml", 1),
    "policy-settings": example("policy/demo.yaml"),
}


def mutants(data):
    yield from STRANGE
    if isinstance(data, dict):
        yield data | {"unknown key": "x"}
        yield from ({key: value for key, value in data.items() if key != lost} for lost in data)
    for key in data if isinstance(data, dict) else range(len(data)) if isinstance(data, list) else ():
        for changed in mutants(data[key]):
            mutant = copy.copy(data)
            mutant[key] = changed
            yield mutant


@pytest.mark.parametrize("name", SAMPLES)
def test_it_passes_the_example_and_nothing_that_jsonschema_refuses(name):
    schema = json.loads((SCHEMAS / f"{name}.json").read_bytes())
    reference = Draft202012Validator(schema)

    assert surely_conforms(SAMPLES[name], schema)
    passed = [mutant for mutant in mutants(SAMPLES[name]) if surely_conforms(mutant, schema)]
    assert passed
    assert [mutant for mutant in passed if not reference.is_valid(mutant)] == []


def test_a_keyword_that_it_does_not_know_is_left_to_jsonschema():
    assert not surely_conforms(3, {"if": {"multipleOf": 3}, "then": False})
