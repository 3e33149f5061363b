"""Explains where an object that is not divided goes, and why."""

from collections.abc import Iterator

from slackwater.federation.model.plan import ObjectPlan
from slackwater.report.messages import object_errors, shared_change_lines
from slackwater.text import grouped, indented, listed


def explain_object(plan: ObjectPlan) -> Iterator[str]:
    if not plan.removed:
        yield f"Members: {', '.join(plan.goal.members) or 'none'}"
    yield plan.method[0].upper() + plan.method[1:]
    if plan.leaders:
        yield f"It follows {listed(plan.leaders)}"
    for name, members in grouped((name, member) for member, name in sorted(plan.filtered.items())).items():
        yield f"Left out by {name}: {', '.join(members)}"
    for variant in (variant for variant in plan.goal.variants or () if variant.rules):
        rules = ", ".join(str(rule + 1) for rule in variant.rules)
        yield f"Override rules that apply in {', '.join(variant.members)}: {rules}"
    sections = {"Changes": list(shared_change_lines(plan)), "Warnings": plan.warnings, "Errors": object_errors(plan)}
    for title, lines in sections.items():
        yield from [title, *indented(lines)] if lines else ()
