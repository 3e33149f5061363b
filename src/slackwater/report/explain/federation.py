"""Explains a workload's split: each filter's verdict, the weights and the rounding."""

from collections.abc import Iterable, Iterator

from slackwater.federation.model.plan import ObjectPlan
from slackwater.federation.placement.filters import FILTERS
from slackwater.federation.placement.weights import CEILING, SCALE, starting_terms
from slackwater.report.messages import change_lines, object_errors
from slackwater.text import indented


def explain_workload(plan: ObjectPlan) -> list[str]:
    sections: dict[str, Iterable[str]] = {
        "Filters": _verdicts(plan),
        "Weights, from the policy" if plan.split_by == "weight" else f"Weights, by {plan.split_by}": _weights(plan),
        "Replicas": _replicas(plan),
        "Changes": change_lines(plan.changes),
        "Warnings": plan.warnings,
        "Errors": object_errors(plan),
    }
    removal = "Git no longer declares it. What we created is deleted; what we adopted is released."
    lines = [removal] if plan.removed else []
    for title, section in sections.items():
        if body := list(indented(section)):
            lines += [title, *body]
    return lines


def _verdicts(plan: ObjectPlan) -> Iterator[str]:
    for member in sorted({*plan.weights, *plan.filtered}):
        objections = plan.reasoning.objections.get(member, ())
        if member in plan.filtered:
            yield f"{member}: removed by {plan.filtered[member]}"
        elif objections:
            yield f"{member}: runs it already, so keeps what it has and gets no more"
        else:
            yield f"{member}: chosen"
        yield from (f"  fails {each.filter}: {each.reason}" for each in objections)
        failed = {each.filter for each in objections}
        yield "  passes " + ", ".join(name for name in FILTERS if name not in failed)


def _weights(plan: ObjectPlan) -> Iterator[str]:
    figures = plan.reasoning.figures
    if not figures:
        yield from (f"{member}: {weight}" for member, weight in plan.weights.items())
        return
    terms = starting_terms(figures)
    starts = sum(min(pair) for pair in terms.values())
    all_available, all_allocatable = (sum(column) for column in zip(*figures.values(), strict=True))
    if not starts:
        yield f"nothing is available anywhere, so each is {SCALE} / {len(figures)}, rounded"
    for member, (available, allocatable) in figures.items():
        yield f"{member}: {plan.weights[member]}"
        if starts:
            start = min(terms[member])
            yield (
                f"  min({SCALE} x {available}/{all_available} available, {CEILING} x {allocatable}/{all_allocatable} "
                f"allocatable) = min{terms[member]} = {start}"
            )
            scaled = SCALE * start / starts
            error = plan.weights[member] - int(scaled + 0.5)
            taken = f", and as the largest takes the rounding error of {error:+}" if error else ""
            yield f"  scaled by {SCALE}/{starts} to {scaled:.2f}, rounded{taken}"


def _replicas(plan: ObjectPlan) -> Iterator[str]:
    reasoning, all_weight = plan.reasoning, sum(plan.weights.values())
    if plan.removed:
        return
    yield f"{reasoning.total} declared; " + ("it keeps what it has" if plan.is_left_alone else plan.method)
    for member in sorted({*plan.weights, *plan.replicas, *reasoning.current}):
        facts = []
        if reasoning.divided and all_weight and member in plan.weights:
            facts.append(f"exact share {reasoning.total * plan.weights[member] / all_weight:.2f}")
        if member in reasoning.current:
            facts.append(f"had {reasoning.current[member]}")
        least, most = reasoning.bounds.get(member, (0, None))
        facts += [f"minimum {least}"] if least else []
        facts += [f"maximum {most}"] if most is not None else []
        if member in reasoning.room:
            facts.append(f"its nodes hold {reasoning.room[member]}")
        if member in reasoning.autoscaled:
            facts.append("the count is an autoscaler's")
        yield f"{member}: {plan.replicas.get(member, 0)}" + (f" ({', '.join(facts)})" if facts else "")
