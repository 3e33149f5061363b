"""Finds a stack's files in a project."""

from collections.abc import Iterator
from pathlib import Path

from slackwater.declaration.yaml.documents import DeclarationError
from slackwater.declaration.yaml.validation import suggestion


def stack_names(project: Path) -> list[str]:
    return sorted(fleet.parent.name for fleet in project.glob("stacks/*/fleet.yaml"))


def choose_stack(project: Path, asked: str | None) -> str:
    """Return the requested stack, or else the only one."""
    names = stack_names(project)
    if not names:
        raise DeclarationError(
            f"no stacks/<stack>/fleet.yaml in {project.resolve()}; run in the folder that holds stacks/"
        )
    if asked is None and len(names) > 1:
        raise DeclarationError(f"there are several stacks ({', '.join(names)}); choose one with --stack")
    if asked is not None and asked not in names:
        raise DeclarationError(f"stacks/{asked}/fleet.yaml does not exist; {suggestion(asked, names)}")
    return asked or names[0]


def fleet_file(project: Path, stack: str) -> Path:
    return project / "stacks" / stack / "fleet.yaml"


def unread_files(project: Path) -> Iterator[str]:
    """Yield a warning for each file or folder that seems meant for a stack but is never read."""
    names = stack_names(project)
    for folder in sorted(project.glob("stacks/*/")):
        if folder.name not in names and any(folder.glob("[Ff]leet.*")):
            yield f"{folder} is no stack, since it has no file named fleet.yaml"
    for file in sorted(project.glob("policy/*.y*ml")):
        if file.stem not in (*names, "PulumiPolicy"):
            yield f"{file} is not read, since there is no stack {file.stem!r}"
