"""A project folder: the one that holds stacks/."""

from collections.abc import Collection
from functools import cache
from pathlib import Path

from slackwater.declaration.fleet import read_fleet
from slackwater.declaration.model import Declaration
from slackwater.declaration.stacks import choose_stack, fleet_file


def load_declaration(project: Path, stack: str | None) -> Declaration:
    stack = choose_stack(project, stack)
    return read_fleet(fleet_file(project, stack), stack=stack, plugin_names=_plugin_names)


@cache
def _plugin_names() -> Collection[str]:
    # Imported only for a stack that names a plugin, to keep `validate` quick.
    from slackwater.federation.plugins import plugin_names

    return plugin_names()
