"""`slackwater explain`"""

from argparse import Namespace

from slackwater.cli.inputs import make_plan, read_inputs
from slackwater.report.explain.subject import explain


def run(arguments: Namespace) -> int:
    inputs = read_inputs(arguments)
    print(
        explain(
            arguments.subject, make_plan(arguments, inputs), declaration=inputs.declaration, snapshot=inputs.snapshot
        )
    )
    return 0
