"""Loads a declaration from a git revision, and orders commits. Never modifies the repository."""

import os
import re
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import msgspec

from slackwater.declaration.fleet import MISSING_SUBMODULE
from slackwater.declaration.model import Declaration
from slackwater.declaration.project import load_declaration
from slackwater.declaration.stacks import fleet_file
from slackwater.declaration.yaml.documents import DeclarationError
from slackwater.errors import SlackwaterError

_SUBMODULE_MODE = "160000"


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
    tree = folder.absolute() / "tree"
    tree.mkdir(parents=True, exist_ok=True)
    variables = {"GIT_INDEX_FILE": str(tree.with_name("index"))}
    _copy_commit(Path(top), commit, tree, variables)
    _copy_submodules(Path(top), tree, variables, working_folder=Path(top))
    return tree / prefix.strip()


def _copy_commit(folder: Path, commit: str, tree: Path, variables: dict[str, str]) -> None:
    """Run git in `folder`, and leave the commit's entries in the index that `variables` name."""
    # `git archive` would omit the files that .gitattributes marks export-ignore.
    git(folder, "read-tree", "--no-recurse-submodules", commit, timeout=None, **variables)
    git(folder, "checkout-index", "--all", "--force", f"--prefix={tree}/", timeout=None, **variables)


def _copy_submodules(folder: Path, tree: Path, variables: dict[str, str], *, working_folder: Path) -> None:
    """Fill in the submodules of the commit that was just copied, and mark each whose commit is not at hand."""
    if not (commits := dict(_submodule_commits(folder, variables))):
        return
    names = _submodule_names(tree)
    # A linked worktree may have its own clones of submodules, and can read those of the main one.
    git_folders = git(folder, "rev-parse", "--git-dir", "--git-common-dir", timeout=None, **variables)
    stores = [folder / line / "modules" for line in os.fsdecode(git_folders).splitlines()]
    for path, commit in commits.items():
        clones = [working_folder / path / ".git"]
        if path in names:
            clones += [store / names[path] for store in stores]
        _copy_submodule(clones, commit, tree / path, variables, working_folder=working_folder / path)


def _copy_submodule(
    clones: Sequence[Path], commit: str, tree: Path, outer: dict[str, str], *, working_folder: Path
) -> None:
    tree.mkdir(parents=True, exist_ok=True)
    for clone in clones:
        variables = outer | {"GIT_DIR": str(clone), "GIT_WORK_TREE": str(tree), "GIT_NO_LAZY_FETCH": "1"}
        try:
            _copy_commit(tree, commit, tree, variables)
        except SlackwaterError:
            continue
        _copy_submodules(tree, tree, variables, working_folder=working_folder)
        return
    # This is an error only for a stack that reads the folder.
    (tree / MISSING_SUBMODULE).touch()


def _submodule_commits(folder: Path, variables: dict[str, str]) -> Iterator[tuple[str, str]]:
    entries = git(folder, "ls-files", "--stage", "-z", timeout=None, **variables)
    for entry in os.fsdecode(entries).split("\0"):
        if entry.startswith(_SUBMODULE_MODE):
            fields, _, path = entry.partition("\t")
            yield path, fields.split()[1]


def _submodule_names(tree: Path) -> dict[str, str]:
    """Return each submodule's name by its path. Git keeps its clone under that name, even after a move."""
    names: dict[str, str] = {}
    # It fails if there is no such file or key.
    with suppress(SlackwaterError):
        entries = git(tree, "config", "--file", ".gitmodules", "-z", "--get-regexp", r"^submodule\..*\.path$")
        for entry in filter(None, os.fsdecode(entries).split("\0")):
            key, _, path = entry.partition("\n")
            name = key.removeprefix("submodule.").removesuffix(".path")
            # A commit must not point git at a folder of its own making, whose settings could run a program.
            if not Path(name).is_absolute() and ".." not in Path(name).parts:
                names[path] = name
    return names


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
