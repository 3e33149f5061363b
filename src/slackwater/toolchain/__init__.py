"""Finds or fetches the programs that Slackwater runs: Pulumi, its Kubernetes provider and a control plane."""

from slackwater.toolchain.programs import (
    PulumiPrograms,
    control_plane_programs,
    engine_environment,
    plugin_path,
    sandbox_pulumi,
    scripts_folder,
)

__all__ = [
    "PulumiPrograms",
    "control_plane_programs",
    "engine_environment",
    "plugin_path",
    "sandbox_pulumi",
    "scripts_folder",
]
