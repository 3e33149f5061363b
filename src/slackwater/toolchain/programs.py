"""Where each program is: on the user's PATH, or in the cache."""

import platform
import shutil
from collections.abc import Mapping
from pathlib import Path

from slackwater.errors import SlackwaterError
from slackwater.toolchain import conda, pins


def engine() -> Path:
    """The user's own `pulumi`, else the pinned one."""
    if shutil.which("pulumi") or not _has_pinned_builds():
        return _on_path(["pulumi"])["pulumi"]
    return pinned_engine()


def pinned_engine() -> Path:
    # The engine looks for its language host in its own folder.
    return conda.fetch("pulumi", (pins.ENGINE, pins.LANGUAGE_HOST)) / "pulumi"


def control_plane_programs() -> Mapping[str, Path]:
    """etcd, the Kubernetes servers and kubectl, by name. Pinned where possible, as their versions must agree."""
    names = [program for package in pins.CONTROL_PLANE for program in package.programs]
    if not _has_pinned_builds():
        return _on_path(names)
    folder = conda.fetch("control-plane", pins.CONTROL_PLANE)
    return {name: folder / name for name in names}


def _has_pinned_builds() -> bool:
    return (platform.system(), platform.machine()) == ("Linux", "x86_64")


def _on_path(names: list[str]) -> dict[str, Path]:
    found = {name: Path(path).absolute() for name in names if (path := shutil.which(name))}
    if missing := [name for name in names if name not in found]:
        raise SlackwaterError(
            f"not on PATH: {', '.join(missing)}. Slackwater fetches programs only on Linux x86-64, "
            f"and this is {platform.system()} {platform.machine()}"
        )
    return found
