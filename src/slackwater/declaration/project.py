"""A project folder: the one that holds stacks/."""

from functools import cache
from pathlib import Path

import msgspec

from slackwater.declaration.fleet import read_fleet
from slackwater.declaration.model import Declaration
from slackwater.declaration.policy_settings import read_policy_settings
from slackwater.declaration.stacks import choose_stack, fleet_file

PLUGIN_ENTRY_POINTS = "slackwater.resource_plugins"


def load_declaration(project: Path, stack: str | None) -> Declaration:
    stack = choose_stack(project, stack)
    declaration = read_fleet(fleet_file(project, stack), stack=stack, plugin_names=plugin_names)
    return msgspec.structs.replace(declaration, policy=read_policy_settings(project / "policy", stack))


@cache
def plugin_names() -> frozenset[str]:
    """The names of the installed resource plugins. None of them is imported."""
    # Only a stack that names a plugin pays for this import.
    from importlib.metadata import entry_points

    return frozenset(entry_points(group=PLUGIN_ENTRY_POINTS).names)
