"""Reads the planner's inputs as the command's options direct."""

from argparse import Namespace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from slackwater.cli.messages import tell
from slackwater.declaration.git import declaration_at
from slackwater.declaration.model import Declaration
from slackwater.declaration.project import load_declaration
from slackwater.declaration.yaml.documents import DeclarationError
from slackwater.errors import SlackwaterError
from slackwater.kube.quantity import QuantityError
from slackwater.kube.state import Snapshot
from slackwater.observe.snapshot import load_snapshot, locate, read_live
from slackwater.plan.baseline import with_base_connections
from slackwater.plan.model import Plan
from slackwater.plan.planner import plan
from slackwater.plan.reclaim_only import is_reclaim_due

_OVERRIDES = ("enable_katalyst_support", "cluster_health_check_period")


class Inputs(NamedTuple):
    declaration: Declaration
    snapshot: Snapshot
    now: datetime


class Comparison(NamedTuple):
    head: Declaration
    """With `--base`, it has the base's Prometheus connections."""
    base: Declaration | None
    warnings: dict[str, str]
    """By cluster."""


def read_inputs(arguments: Namespace) -> Inputs:
    declaration = read_declaration(arguments)
    snapshot = read_snapshot(arguments, declaration)
    return Inputs(declaration, snapshot, moment(arguments, snapshot))


def make_plan(arguments: Namespace, inputs: Inputs) -> Plan:
    options = vars(arguments)
    try:
        return plan(*inputs, rebalance=options.get("rebalance", False))
    except QuantityError as error:
        if folder := options.get("snapshot"):
            raise SlackwaterError(f"{locate(error.quantity, folder)}: {error}") from error
        raise


def read_declaration(arguments: Namespace) -> Declaration:
    return msgspec.structs.replace(load_declaration(Path(), arguments.stack), **overrides(arguments))


def overrides(arguments: Namespace) -> dict[str, Any]:
    return {name: value for name in _OVERRIDES if (value := vars(arguments).get(name)) is not None}


def read_snapshot(arguments: Namespace, declaration: Declaration, base: Declaration | None = None) -> Snapshot:
    folder = vars(arguments).get("snapshot")
    if folder:
        return load_snapshot(declaration, folder, base=base)
    return read_live(declaration, is_reclaim_due=is_reclaim_due)


def compare_with_base(arguments: Namespace, head: Declaration, *, without: str) -> Comparison:
    """Load the stack at `--base`, if that is given. `without` says what follows if it is broken."""
    # An empty value, as from a variable that is not set, must not pass for no `--base`.
    if arguments.base is None:
        return Comparison(head, None, {})
    base = _base_declaration(arguments, head, without=without)
    head, warnings = with_base_connections(head, base)
    return Comparison(head, base, warnings)


def _base_declaration(arguments: Namespace, head: Declaration, *, without: str) -> Declaration | None:
    try:
        base = declaration_at(Path(), arguments.base, stack=head.stack)
    except DeclarationError as error:
        # The change under review may be the one that fixes it.
        tell(f"warning: the base cannot be planned, {without}: {error}")
        return None
    return msgspec.structs.replace(base, **overrides(arguments)) if base else Declaration(stack=head.stack, clusters=())


def moment(arguments: Namespace, snapshot: Snapshot | None = None) -> datetime:
    return vars(arguments).get("now") or (snapshot and snapshot.taken_at) or datetime.now(UTC)
