"""`slackwater plan`"""

from argparse import Namespace

from slackwater.cli.inputs import read_inputs
from slackwater.cli.messages import tell_faults
from slackwater.planning import plan
from slackwater.report.json import render_json
from slackwater.report.text import render_text

_RENDERERS = {"text": render_text, "json": render_json}


def run(arguments: Namespace) -> int:
    planned = plan(*read_inputs(arguments), rebalance=arguments.rebalance)
    print(_RENDERERS[arguments.format](planned))
    if tell_faults(planned):
        return 1
    return 2 if arguments.detailed_exitcode and planned.changed else 0
