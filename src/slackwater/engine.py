"""Runs Pulumi on a plan that is already made."""

import os
import subprocess
import sys
from pathlib import Path

from slackwater import toolchain
from slackwater.errors import SlackwaterError
from slackwater.handoff import Handoff, offer


def update(project: Path, handoff: Handoff) -> None:
    """`pulumi up`, showing its progress on standard error."""
    if not (project / "Pulumi.yaml").is_file():
        raise SlackwaterError(f"applying needs a Pulumi project, and {project.resolve()} has no Pulumi.yaml")
    command = ["pulumi", "up", "--stack", handoff.plan.stack, "--yes", "--skip-preview"]
    if (project / "policy" / "PulumiPolicy.yaml").is_file():
        command += ["--policy-pack", "policy"]
    with offer(handoff) as variables:
        environment = os.environ | toolchain.engine_environment() | variables
        with subprocess.Popen(command, cwd=project, env=environment, stdout=sys.stderr) as pulumi:
            try:
                pulumi.wait()
            except KeyboardInterrupt:
                # Pulumi had the same Ctrl-C, and needs time to take its fences off and release its lock.
                pulumi.wait()
                raise
    if pulumi.returncode:
        raise SlackwaterError("the update failed; Pulumi's messages above say why")
