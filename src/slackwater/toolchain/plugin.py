"""Pulumi's Kubernetes provider: Pulumi's own download where that works, else a build from source."""

import os
import subprocess
import sys
from pathlib import Path

from slackwater.toolchain import go
from slackwater.toolchain.cache import cache_root, cached, say
from slackwater.toolchain.pins import KUBERNETES_PLUGIN_VERSION

_NAME = f"resource-kubernetes-v{KUBERNETES_PLUGIN_VERSION}"
_PROGRAM = "pulumi-resource-kubernetes"


def plugin_path(pulumi_home: Path) -> Path:
    """Where an engine with this home looks for the provider."""
    return pulumi_home / "plugins" / _NAME / _PROGRAM


def kubernetes_plugin(*, engine: Path, pulumi_home: Path) -> Path:
    """Return the provider's program: the one in `pulumi_home`, or else our build in the cache.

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
    go.build(
        module="kubernetes_provider",
        package=".",
        version_variable="github.com/pulumi/pulumi-kubernetes/provider/v4/pkg/version.Version",
        version=KUBERNETES_PLUGIN_VERSION,
        output=folder / _PROGRAM,
    )
