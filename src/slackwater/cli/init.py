"""`slackwater init`: writes a new repository, with the example stack or an imported one."""

import os
import re
import shlex
from argparse import Namespace
from datetime import UTC, datetime
from pathlib import Path

from slackwater.cli.messages import tell, tell_all
from slackwater.declaration.fleet import read_contexts
from slackwater.declaration.stacks import fleet_file, stack_names
from slackwater.errors import SlackwaterError
from slackwater.scaffold import files, installation

_IMPORTED_STACK = "prod"
_NO_LIMITS = """\
# This stack has no limits yet. For example:
# minOnlineReserve: 10%
# maxLentShare: 80%
# maxMidPercent: 60
"""


def run(arguments: Namespace) -> int:
    project: Path = arguments.folder
    contexts, origin = arguments.from_cluster, installation.origin()
    existing = stack_names(project)
    stack = arguments.stack or (_IMPORTED_STACK if contexts else next(iter(existing), files.EXAMPLE_STACK))
    # The name becomes part of a label value.
    if not re.fullmatch(r"[A-Za-z0-9]([-\w.]{0,38}[A-Za-z0-9])?", stack, re.ASCII):
        raise SlackwaterError(f"a stack's name is up to 40 letters, digits, '-', '_' and '.', not {stack!r}")
    _refuse_another_program(project)
    notes: list[str] = []
    if contexts:
        stack_files, notes = _import(contexts, project, stack, was_named=bool(arguments.stack))
        own_context = contexts[0]
    elif stack in existing:
        stack_files, own_context = {}, read_contexts(fleet_file(project, stack))[0]
    else:
        stack_files, own_context = files.example_files(stack), files.EXAMPLE_CONTEXT
    wanted = {
        **files.program_files(),
        **files.repository_files(stack, own_context=own_context),
        **files.with_schemas(stack_files),
    }
    wanted["requirements.txt"] = installation.requirements(origin)
    _refuse_files_in_the_way(project, wanted)

    kept = files.write_missing(project, wanted)
    installation.link_environment(project / ".venv")
    tell_all("note", [*notes, *(f"kept your {name}" for name in kept)])
    if not (project / ".venv/bin/pulumi-resource-slackwater").exists():
        tell("warning: Pulumi needs Slackwater in your .venv; install requirements.txt there")
    if "requirements.txt" not in kept and (origin is None or origin.is_local):
        tell("warning: requirements.txt has no address that CI can install Slackwater from; put a git URL there")
    tell(f"The stack {stack} is ready, and README.md says how to connect it. Next:")
    option = f" --stack {stack}" if set(existing) - {stack} else ""
    if not project.samefile(Path()):
        print(f"cd {shlex.quote(os.fspath(project))}")
    if contexts:
        print(f"slackwater plan{option} --no-preview")
    else:
        print(f"slackwater sandbox up{option}", ". .sandbox/env", "pulumi up", sep="\n")
    return 0


def _import(contexts: list[str], project: Path, stack: str, *, was_named: bool) -> tuple[files.Files, list[str]]:
    from slackwater.scaffold.importer import has_stack, import_clusters

    if any((project / "stacks" / stack).glob("*")):
        raise SlackwaterError(f"{project / 'stacks' / stack} exists; import into another stack with --stack")
    for context in contexts:
        if not was_named and has_stack(context, stack):
            raise SlackwaterError(
                f"cluster {context} already has a stack named {stack}, and two of one name would take each other's "
                f"nodes; name this one with --stack, or pass --stack {stack} if it is that stack"
            )
    imported = import_clusters(contexts, stack=stack, now=datetime.now(UTC))
    return imported.files | {f"policy/{stack}.yaml": _NO_LIMITS}, imported.notes


def _refuse_another_program(project: Path) -> None:
    """`init` never overwrites these files, so `pulumi up` would run the other program."""
    for path in (project / "Pulumi.yaml", project / "Pulumi.yml", project / "__main__.py"):
        if path.is_file() and b"slackwater" not in path.read_bytes():
            raise SlackwaterError(f"{path} belongs to another program, so nothing was written; name an empty folder")


def _refuse_files_in_the_way(project: Path, wanted: files.Files) -> None:
    for folder in sorted({project / parent for name in wanted for parent in Path(name).parents}):
        if os.path.lexists(folder) and not folder.is_dir():
            raise SlackwaterError(f"{folder} is not a folder, so nothing was written")
