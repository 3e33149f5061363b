"""Locates each program, and fetches it if it is missing."""

import os
import platform
import shutil
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from slackwater.errors import SlackwaterError
from slackwater.toolchain import fetch, pins
from slackwater.toolchain.fetch import cache_root, cached, say
from slackwater.toolchain.pins import KUBERNETES_PLUGIN_VERSION

_NAME = f"resource-kubernetes-v{KUBERNETES_PLUGIN_VERSION}"
_PROGRAM = "pulumi-resource-kubernetes"


class PulumiPrograms(NamedTuple):
    engine: Path
    kubernetes_plugin: Path


def engine() -> Path:
    """The user's own `pulumi`, else the pinned one."""
    if shutil.which("pulumi") or not _has_pinned_builds():
        return _on_path(["pulumi"])["pulumi"]
    return pinned_engine()


def pinned_engine() -> Path:
    # The engine looks for its language host in its own folder.
    return fetch.fetch("pulumi", (pins.ENGINE, pins.LANGUAGE_HOST)) / "pulumi"


def control_plane_programs() -> Mapping[str, Path]:
    """etcd, the Kubernetes servers and kubectl, by name. Pinned where possible, as their versions must agree."""
    names = [program for package in pins.CONTROL_PLANE for program in package.programs]
    if not _has_pinned_builds():
        return _on_path(names)
    folder = fetch.fetch("control-plane", pins.CONTROL_PLANE)
    return {name: folder / name for name in names}


def prometheus_program() -> Path:
    """The server that holds a sandbox's history."""
    if not _has_pinned_builds():
        return _on_path(["prometheus"])["prometheus"]
    return fetch.fetch("prometheus", (pins.PROMETHEUS,)) / "prometheus"


def plugin_path(pulumi_home: Path) -> Path:
    """Where an engine with this home looks for the provider."""
    return pulumi_home / "plugins" / _NAME / _PROGRAM


def kubernetes_plugin(*, engine: Path, pulumi_home: Path) -> Path:
    """Return the provider's program: Pulumi's download in `pulumi_home`, or else our build in the cache.

    The build lacks the schema that `pulumi import` reads, so it is never put where other projects would find it.
    """
    released = plugin_path(pulumi_home)
    # Pulumi leaves this marker beside a plugin that it has not finished unpacking.
    if released.exists() and not Path(f"{released.parent}.partial").exists():
        return released
    already_built = (cache_root() / _NAME).is_dir()
    if not already_built and _download(engine, pulumi_home):
        return released
    return cached(_NAME, fill=_build) / _PROGRAM


def engine_environment() -> dict[str, str]:
    """Fetch what applying needs, and return the variables to add so that `pulumi` runs under the user's own login."""
    home = Path(os.environ.get("PULUMI_HOME") or Path.home() / ".pulumi")
    pulumi = engine()
    plugin = kubernetes_plugin(engine=pulumi, pulumi_home=home)
    inherited = os.get_exec_path()
    extra = [pulumi.parent] if plugin == plugin_path(home) else [pulumi.parent, plugin.parent]
    folders = [str(scripts_folder()), *inherited, *map(str, extra)]
    return {"PATH": os.pathsep.join(dict.fromkeys(folders)), "PULUMI_PYTHON_CMD": sys.executable}


def sandbox_pulumi() -> PulumiPrograms:
    """The engine and the provider, fetched without reading the user's Pulumi home."""
    pulumi = engine()
    plugin = kubernetes_plugin(engine=pulumi, pulumi_home=cache_root() / "pulumi-home")
    return PulumiPrograms(engine=pulumi, kubernetes_plugin=plugin)


def scripts_folder() -> Path:
    """The folder with `slackwater`, our Pulumi provider, and the Python that can import them."""
    return Path(sysconfig.get_path("scripts"))


def current_engine_folder() -> Path:
    """A folder for PATH with a current Pulumi, to run the end-to-end tests on what users have."""
    return cached(f"pulumi-v{pins.CURRENT_ENGINE_VERSION}", fill=_build_current_engine)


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


def _download(engine: Path, pulumi_home: Path) -> bool:
    if os.environ.get("PULUMI_DISABLE_AUTOMATIC_PLUGIN_ACQUISITION", "").lower() in ("1", "true"):
        return False
    say(f"Fetching Pulumi's Kubernetes provider {KUBERNETES_PLUGIN_VERSION}")
    result = subprocess.run(
        [engine, "plugin", "install", "resource", "kubernetes", KUBERNETES_PLUGIN_VERSION],
        env={**os.environ, "PULUMI_HOME": str(pulumi_home), "PULUMI_SKIP_UPDATE_CHECK": "true"},
        stdout=sys.__stderr__,
    )
    return result.returncode == 0 and plugin_path(pulumi_home).exists()


def _build(folder: Path) -> None:
    fetch.build(
        module="kubernetes_provider",
        package=".",
        version_variable="github.com/pulumi/pulumi-kubernetes/provider/v4/pkg/version.Version",
        version=KUBERNETES_PLUGIN_VERSION,
        output=folder / _PROGRAM,
    )


def _build_current_engine(folder: Path) -> None:
    for program in pins.LANGUAGE_HOST.programs:
        shutil.copy(pinned_engine().parent / program, folder)
    fetch.build(
        module="current_engine",
        package="github.com/pulumi/pulumi/pkg/v3/cmd/pulumi",
        version_variable="github.com/pulumi/pulumi/sdk/v3/go/common/version.Version",
        version=pins.CURRENT_ENGINE_VERSION,
        output=folder / "pulumi",
    )
