"""`slackwater demo`"""

from argparse import Namespace

from slackwater.demo.story import run_demo


def run(_: Namespace) -> int:
    run_demo()
    return 0
