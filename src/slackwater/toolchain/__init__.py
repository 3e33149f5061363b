"""Finds or fetches the programs that Slackwater runs: Pulumi, its Kubernetes provider, a control plane and Prometheus.

`programs` decides where each one comes from: the user's PATH, Pulumi's plugin folder, or the per-user cache.
`fetch` fills that cache from the conda packages in `pins`, or by building one of the Go modules in this folder.
"""

from slackwater.toolchain.programs import (
    control_plane_programs,
    engine_environment,
    plugin_path,
    prometheus_program,
    sandbox_pulumi,
    scripts_folder,
)

__all__ = [
    "control_plane_programs",
    "engine_environment",
    "plugin_path",
    "prometheus_program",
    "sandbox_pulumi",
    "scripts_folder",
]
