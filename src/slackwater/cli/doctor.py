"""`slackwater doctor`: prints the findings of the preflight checks."""

from argparse import Namespace
from collections.abc import Iterator, Mapping, Sequence

from slackwater.cli import inputs
from slackwater.doctor.findings import Finding, Severity
from slackwater.doctor.run import HOST, examine
from slackwater.report.json import as_json
from slackwater.report.outlook import outlook_lines
from slackwater.text import counted, printable


def run(arguments: Namespace) -> int:
    declaration = inputs.read_declaration(arguments)
    findings, outlooks = examine(declaration, now=inputs.moment(arguments), applying=not arguments.plan_only)
    faults = sum(each.severity is Severity.FAULT for found in findings.values() for each in found)
    if arguments.format == "json":
        print(as_json({"version": 1, "faults": faults, "clusters": findings, "pools": outlooks}))
    else:
        lead = [line for name, each in outlooks.items() for line in (*outlook_lines(name, each), "")]
        print(*map(printable, (*lead, *_lines(findings))), sep="\n")
        print(f"{counted(faults, 'fault')} to fix." if faults else "Nothing must be fixed.")
    return 1 if faults else 0


def _lines(findings: Mapping[str, Sequence[Finding]]) -> Iterator[str]:
    for name, found in findings.items():
        yield ("The host" if name == HOST else f"Cluster {name}") + ("" if found else ": nothing found")
        for each in sorted(found, key=lambda each: each.severity is not Severity.FAULT):
            remedy, *to_copy = each.remedy.split("\n")
            yield f"  {each.severity} [{each.check}] {each.problem}"
            yield f"    remedy: {remedy}"
            yield from (f"      {line}" for line in to_copy)
        yield ""
