"""The policy rules as CrossGuard policies."""

from datetime import UTC, datetime
from functools import cache
from pathlib import Path

import msgspec
from pulumi_policy import EnforcementLevel, Policy, ReportViolation, ResourceValidationArgs, ResourceValidationPolicy

from pulumi_slackwater.protocol import FACTS
from slackwater.declaration.policy_settings import read_policy_settings
from slackwater.policy.facts import Facts
from slackwater.policy.rules import RULES, Rule, judge
from slackwater.report.messages import violation_message

_settings = cache(read_policy_settings)


def slackwater_policies(settings: Path) -> list[Policy]:
    """Return every rule as a policy, configured by `<stack>.yaml` in the folder `settings`.

    A policy's level is fixed before the stack is known, so each rule is there twice and the settings choose one.
    """
    return [_policy(rule, settings, mandatory=mandatory) for rule in RULES for mandatory in (True, False)]


def _policy(rule: Rule, settings: Path, *, mandatory: bool) -> Policy:
    def validate(resource: ResourceValidationArgs, report: ReportViolation) -> None:
        if resource.resource_type.startswith("slackwater:") and FACTS in resource.props:
            stack = resource.urn.split("::")[0].removeprefix("urn:pulumi:")
            facts = msgspec.json.decode(resource.props[FACTS], type=Facts | list[Facts])
            for violation in judge(
                facts if isinstance(facts, list) else [facts], _settings(settings, stack), datetime.now(UTC)
            ):
                if (violation.rule, violation.mandatory) == (rule.name, mandatory):
                    report(violation_message(violation), None)

    return ResourceValidationPolicy(
        name=rule.name if mandatory else f"{rule.name}-advisory",
        description=rule.description,
        validate=validate,
        enforcement_level=EnforcementLevel.MANDATORY if mandatory else EnforcementLevel.ADVISORY,
    )
