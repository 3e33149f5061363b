"""`slackwater reclaim --all`"""

from argparse import Namespace

from slackwater.cli.controls import in_each_cluster, pause_as_user
from slackwater.cli.messages import Terminal
from slackwater.kube.client import Client
from slackwater.wording import listed
from slackwater.writers.pause import reclaim_all


def run(arguments: Namespace) -> int:
    def act(client: Client, stack: str | None) -> str:
        pause_as_user(client, arguments.reason or "reclaim --all")
        nodes = reclaim_all(client, Terminal(), stack=stack) if stack else []
        return (
            f"{f'reclaimed {listed(nodes)} for the stack {stack}' if nodes else 'no node was lent'}; lending is paused"
        )

    return in_each_cluster(arguments, act, one_stack=True)
