"""What `pause`, `resume` and `reclaim` share: they act on each cluster, whatever happens in the others."""

import getpass
import socket
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from slackwater.cli.messages import tell
from slackwater.declaration.fleet import read_contexts
from slackwater.declaration.stacks import choose_stack, fleet_file
from slackwater.errors import SlackwaterError
from slackwater.kube.client import Client
from slackwater.wording import printable
from slackwater.writers.pause import pause


def in_each_cluster(arguments: Namespace, act: Callable[[Client], str]) -> int:
    contexts, failed = arguments.context or _declared_contexts(arguments.stack), False
    with ThreadPoolExecutor(len(contexts)) as threads:
        acts = {threads.submit(lambda each: act(Client(each)), context): context for context in dict.fromkeys(contexts)}
        for done in as_completed(acts):
            try:
                print(printable(f"{acts[done]}: {done.result()}"), flush=True)
            except SlackwaterError as error:
                tell(f"error: {error}")
                failed = True
    return int(failed)


def pause_as_user(client: Client, reason: str) -> None:
    pause(client, by=f"{getpass.getuser()}@{socket.gethostname()}", reason=reason)


def _declared_contexts(stack: str | None) -> list[str]:
    try:
        return read_contexts(fleet_file(Path(), choose_stack(Path(), stack)))
    except SlackwaterError as error:
        raise SlackwaterError(f"{error}\nOr name the clusters with --context, which needs no files.") from error
