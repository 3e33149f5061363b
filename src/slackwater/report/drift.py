"""A drift check, for people and for programs."""

import msgspec

from slackwater.plan.drift import Drift
from slackwater.report.json import as_json
from slackwater.report.markdown import Block, code, document
from slackwater.text import counted, printable

_NOT_DRIFT = "Demand or metrics have moved (not drift)"


def drift_findings(drift: Drift) -> dict[str, list[str]]:
    sections = {
        "Could not be checked": drift.errors,
        "Changed by someone else (live -> ours)": [each.line() for each in drift.edited],
        "In git but not applied": [each.line() for each in drift.unapplied],
        "More than five minutes overdue": drift.overdue,
        "Online pods that have waited for five minutes": drift.waiting,
        _NOT_DRIFT: [each.line() for each in drift.moved],
    }
    return {title: lines for title, lines in sections.items() if lines}


def drift_text(drift: Drift) -> str:
    lines = [f"Stack {drift.stack}: {_verdict(drift)}"]
    for title, found in drift_findings(drift).items():
        lines += ["", title, *(f"  {line}" for line in found)]
    return "\n".join(map(printable, lines))


def drift_markdown(drift: Drift) -> str:
    blocks = [Block(title, lines, folded=title == _NOT_DRIFT) for title, lines in drift_findings(drift).items()]
    return document(
        [f"### Slackwater drift in {code(drift.stack)}: {_verdict(drift)}"], blocks, command="slackwater drift"
    )


def drift_json(drift: Drift) -> str:
    return as_json({"version": 1, "drifted": drift.drifted, **msgspec.structs.asdict(drift)})


def _verdict(drift: Drift) -> str:
    counts = {
        "hand edit": len(drift.edited),
        "unapplied change": len(drift.unapplied),
        "overdue move": len(drift.overdue),
        "long wait": len(drift.waiting),
    }
    found = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
    if drift.errors:
        return "the check is incomplete" + (f", and found {found}" if found else "")
    return found or "no drift"
