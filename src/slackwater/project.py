"""A project folder: the one that holds stacks/."""

from collections.abc import Collection
from functools import cache
from pathlib import Path

import msgspec

from slackwater.declaration.fleet import read_fleet
from slackwater.declaration.limits import read_limits
from slackwater.declaration.model import Declaration
from slackwater.declaration.stacks import choose_stack, fleet_file


def load_declaration(project: Path, stack: str | None) -> Declaration:
    stack = choose_stack(project, stack)
    declaration = read_fleet(fleet_file(project, stack), stack=stack, plugin_names=_plugin_names)
    return msgspec.structs.replace(declaration, limits=read_limits(project / "policy", stack))


@cache
def _plugin_names() -> Collection[str]:
    # Imported only for a stack that names a plugin, to keep `validate` quick.
    from slackwater.federation.plugins import plugin_names

    return plugin_names()
