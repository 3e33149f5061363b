"""`slackwater explain`: shows the reasoning for one node or workload."""

from argparse import Namespace

from slackwater.cli.inputs import make_plan, read_inputs
from slackwater.report.explain.subject import explain


def run(arguments: Namespace) -> int:
    declaration, snapshot, _ = inputs = read_inputs(arguments)
    print(explain(arguments.subject, make_plan(arguments, inputs), declaration=declaration, snapshot=snapshot))
    return 0
