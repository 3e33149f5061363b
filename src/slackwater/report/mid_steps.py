"""Mid values before and after a plan."""

from slackwater.kube.quantity import Amounts, whole
from slackwater.mid import MID_CPU, MID_MEMORY, MidPlan


def mid_steps(plan: MidPlan) -> dict[str, tuple[Amounts, Amounts]]:
    """What each node whose values change advertises before and after."""
    after, before = plan.amounts(), dict[str, Amounts]()
    for change in plan.changes:
        key = change.field.removesuffix(" in allocatable")
        if key in (MID_CPU, MID_MEMORY):
            values = before.setdefault(change.name, dict(after[change.name]))
            values.pop(key, None)
            values |= {} if change.old is None else {key: whole(change.old)}
    return {node: (values, after[node]) for node, values in before.items()}


def mid_words(millicores: int, memory: int, *, sign: str = "") -> str:
    return f"{millicores / 1000:{sign},.1f} CPU, {memory / 2**30:{sign},.1f} GiB"


def advertised_words(values: Amounts) -> str:
    return mid_words(values.get(MID_CPU, 0), values.get(MID_MEMORY, 0)) if values else "none"
