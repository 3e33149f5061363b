"""`slackwater apply`"""

import sys
from argparse import Namespace
from pathlib import Path

from slackwater import engine
from slackwater.cli.inputs import read_inputs
from slackwater.cli.messages import tell_faults
from slackwater.errors import SlackwaterError
from slackwater.handoff import Handoff
from slackwater.planning import plan
from slackwater.report.text import render_text


def run(arguments: Namespace) -> int:
    inputs = read_inputs(arguments)
    planned = plan(*inputs, rebalance=arguments.rebalance)
    print(render_text(planned), flush=True)
    if planned.forbidden:
        tell_faults(planned)
        return 1
    if not arguments.yes and not _confirmed():
        raise SlackwaterError("nothing was applied; answer yes, or pass --yes")
    engine.update(Path(), Handoff(inputs.declaration, planned))
    return 1 if tell_faults(planned) else 0


def _confirmed() -> bool:
    print("\nApply this plan? [yes/no] ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip().lower() in ("y", "yes")
