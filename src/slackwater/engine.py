"""Runs Pulumi on a plan that is already made."""

import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import msgspec

from slackwater import toolchain
from slackwater.errors import SlackwaterError
from slackwater.handoff import Handoff, offer
from slackwater.report.preview import Preview, read_events


def is_pulumi_project(project: Path) -> bool:
    return (project / "Pulumi.yaml").is_file()


def preview(project: Path, handoff: Handoff) -> Preview:
    """`pulumi preview` with the policy pack. Writes nothing, and needs only read access to the clusters."""
    # The program would stop at a violation, before Pulumi had seen the deletions. The pack reports it instead.
    handoff = handoff._replace(plan=msgspec.structs.replace(handoff.plan, violations=()))
    output = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
    with _pulumi(project, handoff, "preview", "--json", "--non-interactive", **output) as pulumi:
        events, messages = pulumi.communicate()
    found = read_events(events.split("\n"))
    if pulumi.returncode and not found.errors:
        return replace(found, errors=(" ".join(messages.split()) or "the preview failed",))
    return found


def update(project: Path, handoff: Handoff) -> None:
    """`pulumi up` with the policy pack, showing its progress on standard error."""
    with _pulumi(project, handoff, "up", "--yes", "--skip-preview", stdout=sys.stderr) as pulumi:
        pulumi.wait()
    if pulumi.returncode:
        raise SlackwaterError("the update failed; Pulumi's messages above say why")


@contextmanager
def _pulumi(project: Path, handoff: Handoff, *arguments: str, **options: Any) -> Iterator[subprocess.Popen[str]]:
    if not is_pulumi_project(project):
        raise SlackwaterError(f"applying needs a Pulumi project, and {project.resolve()} has no Pulumi.yaml")
    command = ["pulumi", *arguments, "--stack", handoff.plan.stack]
    if (project / "policy" / "PulumiPolicy.yaml").is_file():
        command += ["--policy-pack", "policy"]
    with offer(handoff) as variables:
        # Only as a stream does the JSON of a preview include policy violations.
        environment = os.environ | toolchain.engine_environment() | {"PULUMI_ENABLE_STREAMING_JSON_PREVIEW": "true"}
        with subprocess.Popen(command, cwd=project, env=environment | variables, **options) as pulumi:
            try:
                yield pulumi
            except KeyboardInterrupt:
                # Pulumi had the same Ctrl-C, and needs time to take its fences off and release its lock.
                pulumi.communicate()
                raise
