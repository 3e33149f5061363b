"""`slackwater pause`"""

from argparse import Namespace

from slackwater.cli.controls import in_each_cluster, pause_as_user
from slackwater.kube.client import Client


def run(arguments: Namespace) -> int:
    def act(client: Client, _: str | None) -> str:
        pause_as_user(client, arguments.reason)
        return "lending is paused; reclaims go on"

    return in_each_cluster(arguments, act)
