"""Builds the files of a new repository from template/, as a map of path to text."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from slackwater.declaration.yaml.validation import SCHEMAS
from slackwater.scaffold.installation import link_environment
from slackwater.tide.model.leases import watch_lease

EXAMPLE_STACK, EXAMPLE_CONTEXT = "demo", "east"

Files = Mapping[str, str]

# Except for repository/, these are symlinks to the example project. A wheel or sdist holds real files.
_TEMPLATE = Path(__file__).parent.with_name("template")
_PROGRAM = {
    "Pulumi.yaml": "Pulumi.yaml",
    "__main__.py": "program.py.txt",
    "policy/PulumiPolicy.yaml": "PulumiPolicy.yaml",
    "policy/__main__.py": "pack.py.txt",
}


def write_program(project: Path) -> None:
    (project / "stacks").mkdir(parents=True, exist_ok=True)
    write_missing(project, program_files())
    link_environment(project / ".venv")


def write_example_stack(project: Path) -> None:
    write_missing(project, example_files(EXAMPLE_STACK))


def write_missing(project: Path, files: Files) -> list[str]:
    """Write the files that do not exist. Returns those that exist with different content."""
    kept = []
    for name, text in files.items():
        path = project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("xb") as file:
                file.write(text.encode())
        except FileExistsError:
            if not path.is_file() or path.read_bytes() != text.encode():
                kept.append(name)
    return kept


def program_files() -> Files:
    return {name: _read(_TEMPLATE / source) for name, source in _PROGRAM.items()}


def example_files(stack: str) -> Files:
    manifests = {f"stacks/{stack}/{name}": text for name, text in _tree(_TEMPLATE / "stack").items()}
    return manifests | {f"policy/{stack}.yaml": _read(_TEMPLATE / "limits.yaml")}


def repository_files(stack: str, *, own_context: str) -> Files:
    """Return the workflows, RBAC roles and schemas, and the manifests that run `watch` in `own_context`."""

    def filled(text: str) -> str:
        values = {"WATCH_NAME": watch_lease(stack), "STACK_NAME": stack, "OWN_CONTEXT": json.dumps(own_context)}
        return re.sub("|".join(values), lambda name: values[name[0]], text)

    templates = _tree(_TEMPLATE / "repository").items()
    files = {filled(name.replace("dot-", ".", 1)): filled(text) for name, text in templates}
    return files | {f"schemas/{name}": text for name, text in _tree(SCHEMAS).items()}


def with_schemas(stack_files: Files) -> Files:
    """Prefix each file with the comment that points an editor to its schema."""

    def comment(name: str) -> str:
        is_fleet = name.endswith("/fleet.yaml")
        schema = "policy-settings" if name.startswith("policy/") else "fleet" if is_fleet else "manifest"
        return f"# yaml-language-server: $schema={'../' * name.count('/')}schemas/{schema}.json\n"

    return {name: comment(name) + text for name, text in stack_files.items()}


def _tree(folder: Path) -> dict[str, str]:
    return {path.relative_to(folder).as_posix(): _read(path) for path in sorted(folder.rglob("*")) if path.is_file()}


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")
