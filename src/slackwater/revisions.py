"""A stack's declaration as it is at a git revision. Reads the repository, and changes nothing in it."""

import io
import subprocess
import tarfile
import tempfile
from pathlib import Path

from slackwater.declaration.documents import DeclarationError
from slackwater.declaration.model import Declaration
from slackwater.declaration.stacks import fleet_file
from slackwater.errors import SlackwaterError
from slackwater.project import load_declaration


def git(project: Path, *arguments: str) -> bytes:
    result = subprocess.run(["git", *arguments], cwd=project, stdin=subprocess.DEVNULL, capture_output=True)
    if result.returncode:
        raise SlackwaterError(f"git {arguments[0]} failed: {result.stderr.decode(errors='replace').strip()}")
    return result.stdout


def resolve(project: Path, ref: str) -> str:
    try:
        return git(project, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").decode().strip()
    except SlackwaterError as error:
        raise SlackwaterError(f"there is no git revision {ref!r} here; has it been fetched? ({error})") from error


def declaration_at(project: Path, ref: str, *, stack: str) -> Declaration | None:
    """`None` if the stack does not exist at that revision."""
    commit = resolve(project, ref)
    # The whole tree, since a stack may list manifests outside the project's folder.
    top, _, prefix = git(project, "rev-parse", "--show-toplevel", "--show-prefix").decode().partition("\n")
    with tempfile.TemporaryDirectory(prefix="slackwater-") as folder:
        with tarfile.open(fileobj=io.BytesIO(git(Path(top), "archive", commit))) as archive:
            archive.extractall(folder, filter=_inside_only)
        checkout = Path(folder, prefix.strip())
        try:
            return load_declaration(checkout, stack) if fleet_file(checkout, stack).exists() else None
        except DeclarationError as error:
            raise DeclarationError(f"at {ref}: {str(error).rpartition(Path(folder).name + '/')[2]}") from error


def _inside_only(member: tarfile.TarInfo, folder: str) -> tarfile.TarInfo | None:
    try:
        return tarfile.data_filter(member, folder)
    except tarfile.FilterError:
        return None
