import json

import pytest

from slackwater.report.preview import read_events


def error(message):
    return json.dumps({"diagnosticEvent": {"severity": "error", "message": message}})


def test_an_error_keeps_its_words_and_loses_a_urls_password():
    message = "<{%fg 1%}>error: <{%reset%}>cannot open postgres://me:hunter@2@db.example/state\n"

    preview = read_events([error(message), error("preview failed"), "not an event"])

    assert preview.faults == ["cannot open postgres://db.example/state"]


def test_a_failure_with_no_other_cause_is_still_a_fault():
    assert read_events([error("preview failed")]).faults == ["preview failed"]


@pytest.mark.parametrize(("level", "expected"), [("mandatory", True), ("advisory", False)])
def test_only_the_level_makes_a_violation_mandatory(level, expected):
    policy = {"policyName": "owner", "enforcementLevel": level, "message": "add a team (mandatory): from May on"}

    (violation,) = read_events([json.dumps({"policyEvent": policy})]).violations

    assert violation.mandatory is expected


def test_an_object_that_leaves_the_shared_resource_counts_as_a_deletion():
    diff = {'objects["Service shop/web"]': "delete", 'workloads["shop/api"]': "update", 'contexts["west"]': "delete"}
    step = {"op": "update", "type": "slackwater:index:Applications", "urn": "urn:pulumi:a::b::c::applications"}
    step["detailedDiff"] = {path: {"diffKind": kind} for path, kind in diff.items()}
    assert read_events([json.dumps({"resourcePreEvent": {"metadata": step}})]).deletions == [
        "Propagated Service shop/web"
    ]
