"""Runs Pulumi on a plan that is already made."""

import os
import signal
import subprocess
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import msgspec

from slackwater import toolchain
from slackwater.errors import SlackwaterError
from slackwater.file_backend import TORN, remove_torn_attributes
from slackwater.handoff import Handoff, offer
from slackwater.locks import Lock, read_locks
from slackwater.report.preview import Preview, read_events

_SECONDS_TO_STOP = 20


class LockedError(SlackwaterError):
    """Another update holds the stack's lock, or a killed one has left it behind."""

    def __init__(self, stack: str, locks: Sequence[Lock]) -> None:
        super().__init__(
            f"the stack is locked by {', '.join(map(str, locks))}; "
            f"if that run has ended, release the lock with `pulumi cancel --stack {stack}`"
        )


class StoppedError(SlackwaterError):
    """The run was cancelled on request."""


@dataclass(frozen=True)
class Engine:
    project: Path
    should_stop: Callable[[], bool] | None = None
    """Asked throughout a run that nobody attends. Without it, the run belongs to the terminal and its Ctrl-C."""

    @property
    def has_project(self) -> bool:
        return (self.project / "Pulumi.yaml").is_file()

    def preview(self, handoff: Handoff) -> Preview:
        """`pulumi preview` with the policy pack. Writes nothing, and needs only read access to the clusters."""
        # The program would stop at a violation, before Pulumi had seen the deletions. The pack reports it instead.
        handoff = handoff._replace(plan=msgspec.structs.replace(handoff.plan, violations=()))
        with offer(handoff) as variables:
            # Only as a stream does the JSON of a preview include policy violations.
            variables |= {"PULUMI_ENABLE_STREAMING_JSON_PREVIEW": "true"}
            arguments = ["preview", "--json", "--non-interactive", *self._policy_pack()]
            result = self._run(handoff.plan.stack, arguments, variables=variables)
        found = read_events(result.stdout.split("\n"))
        if result.returncode and not found.errors:
            return replace(found, errors=(" ".join(result.stderr.split()) or "the preview failed",))
        return found

    def update(self, handoff: Handoff) -> None:
        """`pulumi up` with the policy pack, showing its progress on standard error."""
        self._up(handoff, self._policy_pack())

    def retreat(self, handoff: Handoff) -> None:
        """`pulumi up` of roles and Mid alone. It deletes nothing, and loads no pack: no rule may object to it."""
        targets = []
        for name, cluster in handoff.plan.clusters.items():
            pools = (pool for pool, planned in cluster.pools.items() if planned.goal.pending)
            targets += [f"--target=**:NodeRoles::{name}/{pool}" for pool in pools]
            if cluster.mid and cluster.mid.goal.pending:
                targets.append(f"--target=**:MidResources::{name}")
        # With no target it would be a whole update, and delete all that the narrowed declaration leaves out.
        if targets:
            self._up(handoff, targets)

    def export_state(self, stack: str) -> dict[str, Any]:
        """Its secrets stay encrypted."""
        return msgspec.json.decode(self._state_command(stack, "export"), type=dict[str, Any])

    def import_state(self, stack: str, state: Mapping[str, Any]) -> None:
        self._state_command(stack, "import", stdin=msgspec.json.encode(state).decode())

    def _state_command(self, stack: str, verb: str, *, stdin: str | None = None) -> str:
        result = self._run(stack, ["stack", verb], stdin=stdin)
        if locks := read_locks(result.stderr):
            raise LockedError(stack, locks)
        if result.returncode:
            raise SlackwaterError(f"`pulumi stack {verb}` failed: {result.stderr.strip()}")
        return result.stdout

    def _up(self, handoff: Handoff, options: Sequence[str]) -> None:
        stack, arguments = handoff.plan.stack, ["up", "--yes", "--skip-preview", *options]
        with offer(handoff) as variables:
            result = self._run(stack, arguments, variables=variables, stdout=sys.stderr)
            if (locks := read_locks(result.stderr)) and all(lock.is_abandoned() for lock in locks):
                print(f"releasing the lock of {locks[0]}, which has ended", file=sys.stderr)
                self._recover(stack)
                result = self._run(stack, arguments, variables=variables, stdout=sys.stderr)
        if locks := read_locks(result.stderr):
            raise LockedError(stack, locks)
        sys.stderr.write(result.stderr)
        if result.returncode:
            raise SlackwaterError("the update failed; Pulumi's messages above say why")

    def _recover(self, stack: str) -> None:
        self._run(stack, ["cancel", "--yes"])
        # An import drops the operations that were under way. All of ours can be repeated.
        if (state := self._run(stack, ["stack", "export"])).returncode == 0:
            self._run(stack, ["stack", "import"], stdin=state.stdout)

    def _policy_pack(self) -> list[str]:
        return ["--policy-pack", "policy"] if (self.project / "policy" / "PulumiPolicy.yaml").is_file() else []

    def _run(
        self,
        stack: str,
        arguments: Sequence[str],
        *,
        variables: Mapping[str, str] = {},
        stdin: str | None = None,
        stdout: IO[str] | int = subprocess.PIPE,
    ) -> subprocess.CompletedProcess[str]:
        if not self.has_project:
            raise SlackwaterError(f"applying needs a Pulumi project, and {self.project.resolve()} has no Pulumi.yaml")
        unattended = self.should_stop is not None
        environment = {**os.environ, **toolchain.engine_environment(), **variables}
        with subprocess.Popen(
            ["pulumi", *arguments, "--stack", stack, *(["--non-interactive"] if unattended else [])],
            cwd=self.project,
            env=environment,
            stdin=None if stdin is None else subprocess.PIPE,
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=unattended,
        ) as pulumi:
            output, messages = self._wait(pulumi, stdin)
        if TORN in messages and remove_torn_attributes(self.project, environment):
            return self._run(stack, arguments, variables=variables, stdin=stdin, stdout=stdout)
        return subprocess.CompletedProcess(pulumi.args, pulumi.returncode, output, messages)

    def _wait(self, pulumi: subprocess.Popen[str], stdin: str | None) -> tuple[str, str]:
        while not (self.should_stop and self.should_stop()):
            try:
                return pulumi.communicate(stdin, timeout=None if stdin else 0.1)
            except subprocess.TimeoutExpired:
                continue
            except KeyboardInterrupt:
                # Pulumi had the same Ctrl-C, and needs time to take its fences off and release its lock.
                pulumi.communicate()
                raise
        pulumi.send_signal(signal.SIGINT)
        try:
            pulumi.communicate(timeout=_SECONDS_TO_STOP)
        except subprocess.TimeoutExpired:
            pulumi.kill()
        raise StoppedError("the run was cancelled")
