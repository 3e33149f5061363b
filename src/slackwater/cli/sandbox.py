"""`slackwater sandbox up` and `slackwater sandbox down`"""

import os
import shlex
from argparse import Namespace
from pathlib import Path

from slackwater import sandbox
from slackwater.cli.messages import tell
from slackwater.declaration.project import load_declaration


def run(arguments: Namespace) -> int:
    folder: Path = arguments.folder
    if arguments.action == "down":
        tell(f"Removed the sandbox in {folder}" if sandbox.down(folder) else f"There is no sandbox in {folder}")
        return 0
    declaration = load_declaration(Path(), arguments.stack)
    tell(f"Starting the control planes of the stack {declaration.stack}")
    shell_file = sandbox.up(declaration, Path.cwd(), folder)
    tell("The sandbox is running. To point pulumi, kubectl and slackwater at it:")
    print(f". {shlex.quote(os.fspath(shell_file))}")
    return 0
