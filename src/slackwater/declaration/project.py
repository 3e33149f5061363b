"""Loads a stack's declaration from a project: the folder that holds stacks/ and policy/."""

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
    """Return the names of the installed resource plugins, without importing them."""
    # This import is slow, and most stacks do not need it.
    from importlib.metadata import entry_points

    return frozenset(entry_points(group=PLUGIN_ENTRY_POINTS).names)
