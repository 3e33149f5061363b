"""The files of a new repository, by their paths in it."""

import json
import re
from collections.abc import Mapping
from pathlib import Path

from slackwater.declaration.yaml.validation import SCHEMAS
from slackwater.scaffold.installation import link_environment
from slackwater.tide.model.leases import watch_lease

EXAMPLE_STACK, EXAMPLE_CONTEXT = "demo", "east"

Files = Mapping[str, str]

# Beside repository/ are links to Slackwater's own example project, which a wheel and an sdist hold as files.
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
    """Never overwrites. Returns the files that were there already with other content."""
    kept = []
    for name, text in files.items():
        path = project / name
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("xb") as file:
                file.write(text.encode())
        except FileExistsError:
            kept += [] if path.is_file() and path.read_bytes() == text.encode() else [name]
    return kept


def program_files() -> Files:
    return {name: _read(_TEMPLATE / source) for name, source in _PROGRAM.items()}


def example_files(stack: str) -> Files:
    manifests = {f"stacks/{stack}/{name}": text for name, text in _tree(_TEMPLATE / "stack").items()}
    return manifests | {f"policy/{stack}.yaml": _read(_TEMPLATE / "limits.yaml")}


def repository_files(stack: str, *, own_context: str) -> Files:
    """Workflows, roles, schemas and what runs `watch` in the cluster `own_context`."""

    def filled(text: str) -> str:
        values = {"WATCH_NAME": watch_lease(stack), "STACK_NAME": stack, "OWN_CONTEXT": json.dumps(own_context)}
        return re.sub("|".join(values), lambda name: values[name[0]], text)

    templates = _tree(_TEMPLATE / "repository").items()
    files = {filled(name.replace("dot-", ".", 1)): filled(text) for name, text in templates}
    return files | {f"schemas/{name}": text for name, text in _tree(SCHEMAS).items()}


def with_schemas(stack_files: Files) -> Files:
    """Each file under the comment by which an editor finds its schema."""

    def comment(name: str) -> str:
        is_fleet = name.endswith("/fleet.yaml")
        schema = "policy-settings" if name.startswith("policy/") else "fleet" if is_fleet else "manifest"
        return f"# yaml-language-server: $schema={'../' * name.count('/')}schemas/{schema}.json\n"

    return {name: comment(name) + text for name, text in stack_files.items()}


def _tree(folder: Path) -> dict[str, str]:
    return {path.relative_to(folder).as_posix(): _read(path) for path in sorted(folder.rglob("*")) if path.is_file()}


def _read(path: Path) -> str:
    return path.read_text(encoding="utf-8")
