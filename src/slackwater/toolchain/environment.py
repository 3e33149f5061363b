"""The programs of a real run and of a sandbox, ready to use."""

import os
import sys
import sysconfig
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from slackwater.toolchain.cache import cache_root
from slackwater.toolchain.plugin import kubernetes_plugin, plugin_path
from slackwater.toolchain.programs import control_plane_programs, engine


@dataclass(frozen=True, kw_only=True)
class PulumiPrograms:
    engine: Path
    kubernetes_plugin: Path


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
    """The engine and the provider, fetched without a look at the user's Pulumi home."""
    pulumi = engine()
    plugin = kubernetes_plugin(engine=pulumi, pulumi_home=cache_root() / "pulumi-home")
    return PulumiPrograms(engine=pulumi, kubernetes_plugin=plugin)


def fetch_all() -> Mapping[str, Path]:
    programs = control_plane_programs()
    pulumi = sandbox_pulumi()
    return {**programs, "pulumi": pulumi.engine, pulumi.kubernetes_plugin.name: pulumi.kubernetes_plugin}


def scripts_folder() -> Path:
    """Holds `slackwater`, our Pulumi provider, and the Python that can import them."""
    return Path(sysconfig.get_path("scripts"))
