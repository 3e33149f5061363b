"""Finds or fetches the programs that Slackwater runs: Pulumi, its Kubernetes provider and a control plane."""

from slackwater.toolchain.environment import PulumiPrograms, engine_environment, sandbox_pulumi, scripts_folder
from slackwater.toolchain.plugin import plugin_path
from slackwater.toolchain.programs import control_plane_programs

__all__ = [
    "PulumiPrograms",
    "control_plane_programs",
    "engine_environment",
    "plugin_path",
    "sandbox_pulumi",
    "scripts_folder",
]
