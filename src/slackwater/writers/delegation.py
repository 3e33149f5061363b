"""Lets Pulumi's provider hand a drain to the watcher that started the update.

The watcher has the cluster in its cache already, which the provider would otherwise list and hold a second time. Pulumi
still orders, shows and records the work. They exchange JSON lines on a Unix socket that only this user can open.
"""

import socket
import socketserver
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

import msgspec

from slackwater.errors import SlackwaterError
from slackwater.observe.live import LiveCluster
from slackwater.tide.model.plan import RolesGoal
from slackwater.value import Value
from slackwater.writers.progress import Reporter
from slackwater.writers.roles import apply_roles

WATCHER_SOCKET = "SLACKWATER_WATCHER_SOCKET"


class _Request(Value):
    context: str
    goal: RolesGoal


class _Reply(Value, omit_defaults=True):
    progress: str | None = None
    warning: str | None = None
    error: str | None = None
    achieved: RolesGoal | None = None


def delegate_roles(path: str, context: str, goal: RolesGoal, reporter: Reporter) -> RolesGoal:
    """Have the watcher run `apply_roles`. Closing our side of the socket cancels that, and so does our death."""
    done = threading.Event()

    def cancel_when_asked() -> None:
        while not done.wait(0.05):
            if reporter.cancelled.is_set():
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_WR)
                return

    with socket.socket(socket.AF_UNIX) as connection, suppress(OSError, msgspec.DecodeError):
        connection.connect(path)
        connection.sendall(msgspec.json.encode(_Request(context=context, goal=goal)) + b"\n")
        threading.Thread(target=cancel_when_asked, daemon=True).start()
        try:
            for line in connection.makefile("rb"):
                match msgspec.json.decode(line, type=_Reply):
                    case _Reply(progress=str(message)):
                        reporter.progress(message)
                    case _Reply(warning=str(message)):
                        reporter.warn(message)
                    case _Reply(error=str(message)):
                        raise SlackwaterError(message)
                    case _Reply(achieved=RolesGoal() as achieved):
                        return achieved
        finally:
            done.set()
    raise SlackwaterError(f"cluster {context}: the watcher ended during the drain; the next run removes its fences")


@contextmanager
def serving_drains(clusters: Callable[[str], LiveCluster]) -> Iterator[dict[str, str]]:
    """Yield the environment under which a provider delegates to us. The exit waits for every drain to end."""

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            request = msgspec.json.decode(self.rfile.readline(), type=_Request)
            reporter = _RemoteReporter(self.connection)
            try:
                live = clusters(request.context)
                reporter.send(_Reply(achieved=apply_roles(live.client, request.goal, reporter, live=live)))
            except Exception as error:
                is_ours = isinstance(error, SlackwaterError)
                reporter.send(_Reply(error=str(error) if is_ours else f"{type(error).__name__}: {error}"))

    with (
        tempfile.TemporaryDirectory(prefix="slackwater-") as folder,
        socketserver.ThreadingUnixStreamServer(f"{folder}/s", Handler) as server,
    ):
        threading.Thread(target=server.serve_forever, args=[0.05], daemon=True).start()
        try:
            yield {WATCHER_SOCKET: f"{folder}/s"}
        finally:
            server.shutdown()


class _RemoteReporter:
    def __init__(self, connection: socket.socket) -> None:
        self.cancelled = threading.Event()
        self._connection, self._sending = connection, threading.Lock()
        threading.Thread(target=self._cancel_at_end_of_input, daemon=True).start()

    def progress(self, message: str) -> None:
        self.send(_Reply(progress=message))

    def warn(self, message: str) -> None:
        self.send(_Reply(warning=message))

    def send(self, reply: _Reply) -> None:
        # A provider that has died must not keep the drain from taking its fences off.
        with self._sending, suppress(OSError):
            self._connection.sendall(msgspec.json.encode(reply) + b"\n")

    def _cancel_at_end_of_input(self) -> None:
        with suppress(OSError):
            self._connection.recv(1)
        self.cancelled.set()
