"""`slackwater resume`"""

from argparse import Namespace

from slackwater.cli.controls import in_each_cluster
from slackwater.writers.pause import resume


def run(arguments: Namespace) -> int:
    return in_each_cluster(arguments, lambda client, _: "lending is resumed" if resume(client) else "it was not paused")
