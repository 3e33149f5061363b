"""Runs the Pulumi CLI."""

import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import msgspec

from slackwater import toolchain
from slackwater.engine.backend import find_backend, message_for, prune_history
from slackwater.engine.handoff import Handoff, has_reported_namesake, offer
from slackwater.engine.recovery import TORN, Lock, Plugins, end_session, is_locked, read_locks, remove_torn_attributes
from slackwater.errors import SlackwaterError, Terminated
from slackwater.report.preview import Preview, read_events

# Pulumi and its Go plugins would let their heaps double between collections.
_WITHIN_A_PODS_MEMORY = {"GOGC": "40"}
_SECONDS_TO_STOP = 20
_SECONDS_BETWEEN_CHECKS = 0.1
_SECONDS_BETWEEN_LOOKS = 0.5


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


class NamesakePreview(Preview):
    """A preview that the program refused, because a stack of the same name has marked the clusters."""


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
            has_namesake = has_reported_namesake(variables)
        found = read_events(result.stdout.split("\n"))
        if has_namesake:
            return NamesakePreview(steps=found.steps, violations=found.violations, errors=found.errors)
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
        with (
            _as_file(stdin) as input_file,
            subprocess.Popen(
                [
                    "pulumi",
                    *arguments,
                    "--stack",
                    self._qualified(stack),
                    *(["--non-interactive"] if unattended else []),
                ],
                cwd=self.project,
                env=environment,
                stdin=input_file,
                stdout=stdout,
                stderr=subprocess.PIPE,
                text=True,
                start_new_session=unattended,
            ) as pulumi,
        ):
            try:
                output, messages = _supervise(pulumi, self.should_stop) if self.should_stop else _attend(pulumi)
            finally:
                if unattended and pulumi.poll() != 0:
                    end_session(pulumi.pid)
        if TORN in messages and remove_torn_attributes(find_backend(self.project, environment)):
            return self._run(stack, arguments, variables=variables, stdin=stdin, stdout=stdout)
        return subprocess.CompletedProcess(pulumi.args, pulumi.returncode, output, messages)


def _supervise(pulumi: subprocess.Popen[str], should_stop: Callable[[], bool]) -> tuple[str, str]:
    while not should_stop():
        with suppress(subprocess.TimeoutExpired):
            return pulumi.communicate(timeout=_SECONDS_BETWEEN_CHECKS)
    _stop(pulumi)
    raise StoppedError("the run was cancelled")


def _attend(pulumi: subprocess.Popen[str]) -> tuple[str, str]:
    """Wait for an engine that shares our session, since it may ask for a passphrase at the terminal."""
    plugins = Plugins(pulumi.pid)
    is_interrupted = False
    try:
        while True:
            plugins.look()
            try:
                output = pulumi.communicate(timeout=_SECONDS_BETWEEN_LOOKS)
                break
            except subprocess.TimeoutExpired:
                if (pulumi.poll() or 0) < 0:  # it was killed, and a plugin holds its pipes
                    plugins.end()
            except Terminated:
                raise
            except KeyboardInterrupt:
                if is_interrupted:
                    raise
                # Pulumi got the same Ctrl-C, and needs time to end its drains and release its lock.
                is_interrupted = True
    except KeyboardInterrupt:
        plugins.look()
        _stop(pulumi)
        plugins.end()
        raise
    if is_interrupted or pulumi.returncode < 0:
        plugins.end()
    if is_interrupted:
        raise KeyboardInterrupt
    return output


def _stop(pulumi: subprocess.Popen[str]) -> None:
    pulumi.send_signal(signal.SIGINT)
    try:
        pulumi.communicate(timeout=_SECONDS_TO_STOP)
    except subprocess.TimeoutExpired:
        pulumi.kill()


@contextmanager
def _as_file(text: str | None) -> Iterator[IO[str] | None]:
    """A write to a pipe could not be given up and tried again."""
    if text is None:
        yield None
        return
    with tempfile.TemporaryFile("w+", encoding="utf-8") as file:
        file.write(text)
        file.seek(0)
        yield file


def _environment() -> dict[str, str]:
    return {**os.environ, **toolchain.engine_environment()}
