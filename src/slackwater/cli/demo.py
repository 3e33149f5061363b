"""`slackwater demo`"""

from argparse import Namespace

from slackwater.demo import run_demo


def run(_: Namespace) -> int:
    run_demo()
    return 0
