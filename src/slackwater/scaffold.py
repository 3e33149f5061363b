"""Writes a Pulumi project that runs on this installation of Slackwater."""

import shutil
import sys
from pathlib import Path

EXAMPLE_STACK = "demo"

# Links to the repository's own project, which a wheel holds as files.
_TEMPLATE = Path(__file__).with_name("template")


def write_program(project: Path) -> None:
    (project / "stacks").mkdir(parents=True, exist_ok=True)
    shutil.copyfile(_TEMPLATE / "Pulumi.yaml", project / "Pulumi.yaml")
    shutil.copyfile(_TEMPLATE / "program.py.txt", project / "__main__.py")
    (project / "policy").mkdir(exist_ok=True)
    for name in ("PulumiPolicy.yaml", "__main__.py"):
        shutil.copyfile(_TEMPLATE / "policy" / name, project / "policy" / name)
    # Pulumi.yaml looks here for Python and for our provider.
    (project / ".venv").symlink_to(sys.prefix)


def write_example_stack(project: Path) -> None:
    shutil.copytree(_TEMPLATE / "stacks" / EXAMPLE_STACK, project / "stacks" / EXAMPLE_STACK)
    shutil.copy(_TEMPLATE / "policy" / f"{EXAMPLE_STACK}.yaml", project / "policy")
