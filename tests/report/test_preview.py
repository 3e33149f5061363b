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


@pytest.mark.parametrize(("outputs", "deletions"), [({"released": True}, []), ({}, ["Deployments shop/web"])])
def test_dropping_a_resource_that_was_handed_over_is_no_deletion(outputs, deletions):
    step = {"op": "delete", "type": "slackwater:index:Deployments", "urn": "urn:pulumi:a::b::c::shop/web"}
    step["old"] = {"outputs": outputs}

    assert read_events([json.dumps({"resourcePreEvent": {"metadata": step}})]).deletions == deletions
