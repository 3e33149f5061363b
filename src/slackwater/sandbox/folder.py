"""Creates and removes the private folder that holds all of a sandbox's files."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from slackwater.errors import SlackwaterError
from slackwater.sandbox import processes

_MARKER = ".slackwater-sandbox"


@dataclass(frozen=True)
class Folder:
    root: Path

    @property
    def kubeconfig(self) -> Path:
        return self.root / "kubeconfig"

    @property
    def bin(self) -> Path:
        return self.root / "bin"

    @property
    def run(self) -> Path:
        """Every process's working folder, with its pid file, log, socket and keys."""
        return self.root / "run"

    @property
    def is_sandbox(self) -> bool:
        return (self.root / _MARKER).is_file()


def create(directory: Path) -> Folder:
    """Claim a new or empty folder, or that of a sandbox whose processes have all ended."""
    folder = Folder(directory.resolve())
    taken = SlackwaterError(
        f"a sandbox is already up in {directory}; end it with `slackwater sandbox down {directory}`"
    )
    if folder.is_sandbox:
        # A sandbox with no pid file belongs to another `up` that has only just begun.
        if processes.running(folder.run) or not any(folder.run.glob("*.pid")):
            raise taken
        remove(folder.root)
    try:
        folder.root.mkdir(parents=True, exist_ok=True)
        if any(folder.root.iterdir()):
            raise SlackwaterError(f"{directory} is not empty and is not a sandbox; choose another folder")
        folder.root.chmod(0o700)
        (folder.root / _MARKER).touch(exist_ok=False)
    except OSError as error:
        if folder.is_sandbox:
            raise taken from error
        raise SlackwaterError(f"cannot make a sandbox in {directory}: {error.strerror}") from error
    (folder.root / ".gitignore").write_text("*\n")
    folder.run.mkdir()
    folder.bin.mkdir()
    return folder


def remove(directory: Path) -> bool:
    """End the sandbox's processes and delete its folder. Return whether there was one."""
    folder = Folder(directory.resolve())
    if not folder.root.exists():
        return False
    if not folder.is_sandbox:
        raise SlackwaterError(f"{directory} is not a sandbox, so it was left as it is")
    processes.end_all(folder.run)
    # The marker goes last, so that a removal that is interrupted can be repeated.
    for child in folder.root.iterdir():
        if child.is_dir() and not child.is_symlink():
            shutil.rmtree(child)
        elif child.name != _MARKER:
            child.unlink()
    shutil.rmtree(folder.root)
    return True
