"""`slackwater pause`, `resume` and `reclaim --all`. A failure in one cluster does not stop the others."""

import getpass
import socket
from argparse import Namespace
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from pathlib import Path

from slackwater.cli.messages import Terminal, tell
from slackwater.declaration.fleet import read_contexts
from slackwater.declaration.stacks import choose_stack, fleet_file, stack_names
from slackwater.errors import SlackwaterError
from slackwater.kube.api.client import Client
from slackwater.kube.api.read import read_state
from slackwater.kube.nodes import NODES
from slackwater.plan.reclaim_only import marked_stacks
from slackwater.text import listed, printable
from slackwater.writers.controls import end_surges, pause, reclaim_all, resume


def run_pause(arguments: Namespace) -> int:
    def act(client: Client, _: str | None) -> str:
        _pause_as_user(client, arguments.reason)
        end_surges(client)
        return "lending is paused; reclaims go on"

    return _in_each_cluster(arguments, act)


def run_resume(arguments: Namespace) -> int:
    return _in_each_cluster(
        arguments, lambda client, _: "lending is resumed" if resume(client) else "it was not paused"
    )


def run_reclaim(arguments: Namespace) -> int:
    def act(client: Client, stack: str | None) -> str:
        _pause_as_user(client, arguments.reason or "reclaim --all")
        try:
            nodes = reclaim_all(client, Terminal(), stack=stack) if stack else []
        finally:
            end_surges(client)
        outcome = f"reclaimed {listed(nodes)} for the stack {stack}" if nodes else "no node was lent"
        return f"{outcome}; lending is paused"

    return _in_each_cluster(arguments, act, one_stack=True)


def _in_each_cluster(arguments: Namespace, act: Callable[[Client, str | None], str], *, one_stack: bool = False) -> int:
    """Run `act(client, stack)` in all clusters at once. With `one_stack`, an ambiguous stack is an error."""
    if contexts := arguments.context:
        stack = arguments.stack or _only(stack_names(Path()))
    else:
        stack, contexts = _declared_contexts(arguments.stack)
    failed = False

    def checked(context: str) -> str:
        client = Client(context)
        return act(client, _check_stack(client, stack, one_stack=one_stack))

    with ThreadPoolExecutor(len(contexts)) as threads:
        futures = {threads.submit(checked, context): context for context in dict.fromkeys(contexts)}
        for done in as_completed(futures):
            try:
                print(printable(f"{futures[done]}: {done.result()}"), flush=True)
            except SlackwaterError as error:
                tell(f"error: {error}")
                failed = True
    return int(failed)


def _pause_as_user(client: Client, reason: str) -> None:
    pause(client, by=f"{getpass.getuser()}@{socket.gethostname()}", reason=reason)


def _check_stack(client: Client, stack: str | None, *, one_stack: bool) -> str | None:
    """Check the nodes' marks. Without Pulumi's state, only they show that the cluster is another stack's."""
    found = sorted(marked_stacks(read_state(client, [NODES])))
    if stack and found and stack not in found:
        raise SlackwaterError(
            f"cluster {client.context}: its nodes belong to the stack {listed(found)}, and none to {stack}, so nothing "
            f"was done there; check the kubeconfig, or name that stack with --context {client.context} --stack"
        )
    if one_stack and not stack and len(found) > 1:
        raise SlackwaterError(
            f"cluster {client.context}: the stacks {listed(found)} have nodes here; choose one with --stack"
        )
    return stack or _only(found)


def _only(names: Sequence[str]) -> str | None:
    return names[0] if len(names) == 1 else None


def _declared_contexts(asked: str | None) -> tuple[str, list[str]]:
    try:
        stack = choose_stack(Path(), asked)
        return stack, read_contexts(fleet_file(Path(), stack))
    except SlackwaterError as error:
        raise SlackwaterError(f"{error}\nOr name the clusters with --context, which needs no files.") from error
