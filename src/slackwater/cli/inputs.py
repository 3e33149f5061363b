"""What the planning commands start from, as their options say."""

from argparse import Namespace
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import msgspec

from slackwater.declaration.model import Declaration
from slackwater.kube.state import Snapshot
from slackwater.project import load_declaration
from slackwater.reading import load_snapshot, read_live

_OVERRIDES = ("enable_katalyst_support", "cluster_health_check_period")


class Inputs(NamedTuple):
    declaration: Declaration
    snapshot: Snapshot
    now: datetime


def read_inputs(arguments: Namespace) -> Inputs:
    options = vars(arguments)
    overrides = {name: options[name] for name in _OVERRIDES if options.get(name) is not None}
    declaration = msgspec.structs.replace(load_declaration(Path(), arguments.stack), **overrides)
    folder = options.get("snapshot")
    snapshot = load_snapshot(declaration, folder) if folder else read_live(declaration)
    return Inputs(declaration, snapshot, options.get("now") or datetime.now(UTC))
