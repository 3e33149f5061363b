"""A drift check as text, Markdown or JSON."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import asdict

from slackwater.plan.drift import Drift, Finding
from slackwater.report.json import as_json, change_json
from slackwater.report.markdown import Block, code, document
from slackwater.report.messages import describe_change, plan_errors
from slackwater.text import counted, indented, printable

_NOT_DRIFT = "Demand or metrics have moved (not drift)"


def drift_findings(drift: Drift) -> dict[str, list[str]]:
    sections = {
        "Could not be checked": drift_errors(drift),
        "Changed by someone else (live -> ours)": list(map(_line, drift.edited)),
        "In git but not applied": list(map(_line, drift.unapplied)),
        "More than five minutes overdue": drift.overdue,
        "Online pods that have waited for five minutes": drift.waiting,
        _NOT_DRIFT: list(map(_line, drift.moved)),
    }
    return {title: lines for title, lines in sections.items() if lines}


def drift_text(drift: Drift) -> str:
    lines = [f"Stack {drift.plan.stack}: {_verdict(drift)}"]
    for title, found in drift_findings(drift).items():
        lines += ["", title, *indented(found)]
    return "\n".join(map(printable, lines))


def drift_markdown(drift: Drift) -> str:
    blocks = [Block(title, lines, folded=title == _NOT_DRIFT) for title, lines in drift_findings(drift).items()]
    heading = f"### Slackwater drift in {code(drift.plan.stack)}: {_verdict(drift)}"
    return document([heading], blocks, command="slackwater drift")


def drift_json(drift: Drift) -> str:
    def changes(findings: Iterable[Finding]) -> list[dict[str, Any]]:
        return [asdict(change_json(change)) | {"cluster": cluster} for cluster, change in findings]

    return as_json(
        {
            "version": 1,
            "drifted": drift.drifted,
            "stack": drift.plan.stack,
            "edited": changes(drift.edited),
            "unapplied": changes(drift.unapplied),
            "overdue": drift.overdue,
            "waiting": drift.waiting,
            "moved": changes(drift.moved),
            "errors": drift_errors(drift),
        }
    )


def drift_errors(drift: Drift) -> list[str]:
    return [*drift.unchecked, *plan_errors(drift.plan)]


def _line(finding: Finding) -> str:
    return f"{finding.cluster}: {finding.change.kind} {finding.change.name}: {describe_change(finding.change)}"


def _verdict(drift: Drift) -> str:
    counts = {
        "hand edit": len(drift.edited),
        "unapplied change": len(drift.unapplied),
        "overdue move": len(drift.overdue),
        "long wait": len(drift.waiting),
    }
    found = ", ".join(counted(count, noun) for noun, count in counts.items() if count)
    if drift_errors(drift):
        return "the check is incomplete" + (f", and found {found}" if found else "")
    return found or "no drift"
