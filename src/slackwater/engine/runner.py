"""Runs the Pulumi CLI."""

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
from slackwater.engine.backend import find_backend, message_for, prune_history
from slackwater.engine.handoff import Handoff, offer
from slackwater.engine.recovery import TORN, Lock, end_session, is_locked, read_locks, remove_torn_attributes
from slackwater.errors import SlackwaterError
from slackwater.report.preview import Preview, read_events

# Pulumi and its Go plugins would let their heaps double between collections.
_WITHIN_A_PODS_MEMORY = {"GOGC": "40"}
_SECONDS_TO_STOP = 20


class LockedError(SlackwaterError):
    """Another update holds the stack's lock, or a killed one has left it behind."""

    def __init__(self, stack: str, locks: Sequence[Lock]) -> None:
        super().__init__(
            f"the stack is locked by {', '.join(map(str, locks)) or 'another update'}; "
            f"if that run has ended, release the lock with `pulumi cancel --stack {stack}`"
        )


class UpdateError(SlackwaterError):
    """Pulumi ran, and failed."""


class StoppedError(SlackwaterError):
    """The run was cancelled on request."""


@dataclass(frozen=True)
class Engine:
    project: Path
    organization: str = ""
    """The Pulumi Cloud organization, if it is not the login's default."""
    should_stop: Callable[[], bool] | None = None
    """Polled during an unattended run. Without it, the run is interactive and Ctrl-C stops it."""

    @property
    def has_project(self) -> bool:
        return (self.project / "Pulumi.yaml").is_file()

    def preview(self, handoff: Handoff) -> Preview:
        """Run `pulumi preview` with the policy pack. It needs only read access to the clusters."""
        # The program would stop at a violation, before Pulumi had seen the deletions. The pack reports it instead.
        handoff = handoff._replace(plan=msgspec.structs.replace(handoff.plan, violations=()))
        with offer(handoff) as variables:
            # Only the streaming form of the JSON includes policy violations.
            variables |= {"PULUMI_ENABLE_STREAMING_JSON_PREVIEW": "true"}
            arguments = ["preview", "--json", "--non-interactive", *self._policy_pack()]
            result = self._run(handoff.plan.stack, arguments, variables=variables)
        found = read_events(result.stdout.split("\n"))
        if result.returncode and not found.errors:
            return replace(found, errors=(" ".join(result.stderr.split()) or "the preview failed",))
        return found

    def update(self, handoff: Handoff, environment: Mapping[str, str] = {}) -> None:
        """Run `pulumi up` with the policy pack, showing progress on standard error."""
        stack = handoff.plan.stack
        arguments = ["up", "--yes", "--skip-preview", "--message", message_for(handoff.plan), *self._policy_pack()]
        with offer(handoff) as variables:
            # The history holds the same copies of the state, and unlike backups they can be told apart and pruned.
            variables |= {"PULUMI_DISABLE_CHECKPOINT_BACKUPS": "true", **environment}
            result = self._run(stack, arguments, variables=variables, stdout=sys.stderr)
            if (locks := read_locks(result.stderr)) and all(lock.is_abandoned() for lock in locks):
                print(f"releasing the lock of {locks[0]}, which has ended", file=sys.stderr)
                self._recover(stack)
                result = self._run(stack, arguments, variables=variables, stdout=sys.stderr)
        self._raise_if_locked(stack, result.stderr)
        sys.stderr.write(result.stderr)
        if result.returncode:
            raise UpdateError("the update failed; Pulumi's messages above say why")

    def prune_history(self, stack: str) -> None:
        prune_history(find_backend(self.project, _environment()), stack)

    def export_state(self, stack: str) -> dict[str, Any]:
        """Return the stack's state, with its secrets still encrypted."""
        return msgspec.json.decode(self._state_command(stack, "export"), type=dict[str, Any])

    def import_state(self, stack: str, state: Mapping[str, Any]) -> None:
        self._state_command(stack, "import", stdin=msgspec.json.encode(state).decode())

    def _state_command(self, stack: str, verb: str, *, stdin: str | None = None) -> str:
        result = self._run(stack, ["stack", verb], stdin=stdin)
        self._raise_if_locked(stack, result.stderr)
        if result.returncode:
            raise SlackwaterError(f"`pulumi stack {verb}` failed: {result.stderr.strip()}")
        return result.stdout

    def _raise_if_locked(self, stack: str, messages: str) -> None:
        if is_locked(messages):
            raise LockedError(self._qualified(stack), read_locks(messages))

    def _qualified(self, stack: str) -> str:
        return f"{self.organization}/{stack}" if self.organization else stack

    def _recover(self, stack: str) -> None:
        self._run(stack, ["cancel", "--yes"])
        # Importing the state drops its pending operations. All of ours are safe to repeat.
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
        environment = {**(_WITHIN_A_PODS_MEMORY if unattended else {}), **_environment(), **variables}
        with subprocess.Popen(
            ["pulumi", *arguments, "--stack", self._qualified(stack), *(["--non-interactive"] if unattended else [])],
            cwd=self.project,
            env=environment,
            stdin=None if stdin is None else subprocess.PIPE,
            stdout=stdout,
            stderr=subprocess.PIPE,
            text=True,
            start_new_session=unattended,
        ) as pulumi:
            try:
                output, messages = self._wait(pulumi, stdin)
            finally:
                if unattended and pulumi.poll() != 0:
                    end_session(pulumi.pid)
        if TORN in messages and remove_torn_attributes(find_backend(self.project, environment)):
            return self._run(stack, arguments, variables=variables, stdin=stdin, stdout=stdout)
        return subprocess.CompletedProcess(pulumi.args, pulumi.returncode, output, messages)

    def _wait(self, pulumi: subprocess.Popen[str], stdin: str | None) -> tuple[str, str]:
        while not (self.should_stop and self.should_stop()):
            try:
                return pulumi.communicate(stdin, timeout=None if stdin else 0.1)
            except subprocess.TimeoutExpired:
                continue
            except KeyboardInterrupt:
                # Pulumi got the same Ctrl-C, and needs time to remove fences and release its lock.
                pulumi.communicate()
                raise
        pulumi.send_signal(signal.SIGINT)
        try:
            pulumi.communicate(timeout=_SECONDS_TO_STOP)
        except subprocess.TimeoutExpired:
            pulumi.kill()
        raise StoppedError("the run was cancelled")


def _environment() -> dict[str, str]:
    return {**os.environ, **toolchain.engine_environment()}
