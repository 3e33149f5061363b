"""`slackwater explain`"""

from argparse import Namespace

from slackwater.cli.inputs import read_inputs
from slackwater.planning import plan
from slackwater.report.explanation import explain


def run(arguments: Namespace) -> int:
    inputs = read_inputs(arguments)
    print(explain(arguments.subject, plan(*inputs), declaration=inputs.declaration, snapshot=inputs.snapshot))
    return 0
