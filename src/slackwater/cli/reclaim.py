"""`slackwater reclaim --all`"""

import threading
from argparse import Namespace

from slackwater.cli.controls import in_each_cluster, pause_as_user
from slackwater.cli.messages import tell
from slackwater.kube.client import Client
from slackwater.wording import listed
from slackwater.writers.pause import reclaim_all


class _Terminal:
    cancelled = threading.Event()

    def progress(self, message: str) -> None:
        tell(message)

    def warn(self, message: str) -> None:
        tell(f"warning: {message}")


def run(arguments: Namespace) -> int:
    def act(client: Client) -> str:
        pause_as_user(client, arguments.reason or "reclaim --all")
        nodes = reclaim_all(client, _Terminal())
        return f"{f'reclaimed {listed(nodes)}' if nodes else 'no node was lent'}; lending is paused"

    return in_each_cluster(arguments, act)
