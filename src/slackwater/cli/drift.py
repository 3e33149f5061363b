"""`slackwater drift`: reports how the clusters differ from git and the last apply."""

from argparse import Namespace

from slackwater.cli.inputs import make_plan, read_inputs
from slackwater.cli.messages import tell_all
from slackwater.plan.drift import find_drift
from slackwater.report.drift import drift_errors, drift_findings, drift_json, drift_markdown, drift_text
from slackwater.report.review import Review


def run(arguments: Namespace) -> int:
    declaration, snapshot, _ = inputs = read_inputs(arguments)
    planned = make_plan(arguments, inputs)
    drift = find_drift(planned, declaration, snapshot)
    if arguments.format == "html":
        from slackwater.report.html import render_html

        print(render_html(Review(planned), snapshot, findings=drift_findings(drift)))
    else:
        print({"text": drift_text, "json": drift_json, "markdown": drift_markdown}[arguments.format](drift))
    if tell_all("error", drift_errors(drift)):
        return 1
    return 2 if drift.drifted else 0
