"""Loads a declaration from a git revision, and orders commits. Never modifies the repository."""

import os
import re
import subprocess
import tempfile
from pathlib import Path

import msgspec

from slackwater.declaration.model import Declaration
from slackwater.declaration.project import load_declaration
from slackwater.declaration.stacks import fleet_file
from slackwater.declaration.yaml.documents import DeclarationError
from slackwater.errors import SlackwaterError


class Commit(msgspec.Struct, frozen=True):
    sha: str
    time: int
    """Committer time, in seconds since the epoch."""


def git(project: Path, *arguments: str, timeout: float | None = None, **variables: str) -> bytes:
    try:
        result = subprocess.run(
            ["git", *arguments],
            cwd=project,
            env=os.environ | variables,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout,
        )
    except subprocess.TimeoutExpired as error:
        raise SlackwaterError(f"git {arguments[0]} did not end within {timeout}s") from error
    if result.returncode:
        raise SlackwaterError(f"git {arguments[0]} failed: {result.stderr.decode(errors='replace').strip()}")
    return result.stdout


def resolve(project: Path, ref: str) -> str:
    try:
        return git(project, "rev-parse", "--verify", "--end-of-options", f"{ref}^{{commit}}").decode().strip()
    except SlackwaterError as error:
        raise SlackwaterError(f"there is no git revision {ref!r} here; has it been fetched? ({error})") from error


def check_out(project: Path, commit: str, folder: Path) -> Path:
    """Copy the whole tree, since a stack may list manifests outside its project. Returns the project's folder."""
    top, _, prefix = git(project, "rev-parse", "--show-toplevel", "--show-prefix").decode().partition("\n")
    folder.mkdir(exist_ok=True)
    # `git archive` would omit the files that .gitattributes marks export-ignore.
    tree, index = f"{folder}/tree/", f"{folder}/index"
    git(Path(top), "read-tree", commit, GIT_INDEX_FILE=index)
    git(Path(top), "checkout-index", "--all", "--force", f"--prefix={tree}", GIT_INDEX_FILE=index)
    return Path(tree, prefix.strip())


def declaration_at(project: Path, ref: str, *, stack: str) -> Declaration | None:
    """Return None if the stack does not exist at that revision."""
    with tempfile.TemporaryDirectory(prefix="slackwater-") as folder:
        checkout = check_out(project, resolve(project, ref), Path(folder))
        try:
            return load_declaration(checkout, stack) if fleet_file(checkout, stack).exists() else None
        except DeclarationError as error:
            raise DeclarationError(f"at {ref}: {as_in_repository(error, Path(folder))}") from error


def as_in_repository(error: SlackwaterError, folder: Path) -> str:
    """Return the error's message without the path of the checkout in `folder`."""
    return re.sub(rf"[^\s(]*{re.escape(folder.name)}/tree/", "", str(error))


def commit_of(project: Path, ref: str) -> Commit:
    sha = resolve(project, ref)
    return Commit(sha, int(git(project, "show", "--no-patch", "--no-show-signature", "--format=%ct", sha)))


def is_older(project: Path, commit: Commit, *, than: Commit) -> bool:
    """Compare by ancestry, or by time if the other commit is not in this repository."""
    try:
        known = resolve(project, than.sha)
    except SlackwaterError:
        return commit.time < than.time
    return commit.sha != known and not git(project, "rev-list", "-1", commit.sha, f"^{known}")
