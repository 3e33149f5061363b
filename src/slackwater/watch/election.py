"""Elects one watcher of a stack.

The leader holds a Lease in every cluster that lends. The first that answers decides a contest, so no one cluster has
to be up, and each can show a plan that its nodes are watched.
"""

import contextlib
import os
import socket
import time
import uuid
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from functools import partial
from http import HTTPStatus
from typing import Any

import msgspec

from slackwater.errors import SlackwaterError
from slackwater.kube.client import ClusterError
from slackwater.kube.leases import LEASES, OUR_NAMESPACE, Lease, lease_time
from slackwater.tide.heartbeat import watch_lease
from slackwater.writers.applied_commit import Applied, Commit, last_applied
from slackwater.writers.member_clients import client_for

TERM = 12
"""Seconds."""
SECONDS_BETWEEN_ROUNDS = 1.5
_REQUEST_SECONDS = 2.0


class Election:
    def __init__(self, stack: str) -> None:
        self.identity = f"{socket.gethostname()}_{os.getpid()}_{uuid.uuid4().hex[:6]}"
        self.applied: Applied | None = None
        self._name = watch_lease(stack)
        self._leads_until = 0.0
        self._threads = ThreadPoolExecutor(64)

    @property
    def is_leader(self) -> bool:
        return time.monotonic() < self._leads_until

    def note_applied(self, commit: Commit) -> None:
        """The next round records it."""
        if not (self.applied and self.applied.commit == commit):
            self.applied = Applied(commit=commit, at=time.time())

    def hold_round(self, contexts: Sequence[str]) -> None:
        began, leases = time.monotonic(), self._read_all(contexts)
        found = [lease for lease in leases.values() if lease]
        self.applied = max(filter(None, (self.applied, last_applied(found))), key=lambda each: each.at, default=None)
        now = datetime.now(UTC)
        if next((each.spec.holder_identity for each in found if each.is_held(now)), self.identity) != self.identity:
            self._leads_until = 0
            return
        refusals = []
        for position, (context, lease) in enumerate(leases.items()):
            try:
                self._write(context, lease, holder=self.identity)
            except ClusterError as error:
                if error.status == HTTPStatus.CONFLICT:
                    return
                refusals.append(error)
                continue
            # It stands down a little before the others may take over.
            self._leads_until = began + TERM - SECONDS_BETWEEN_ROUNDS
            self._write_all(list(leases.items())[position + 1 :], holder=self.identity)
            return
        raise refusals[0] if refusals else SlackwaterError("no cluster shows its Lease, so no leader is elected")

    def resign(self, contexts: Sequence[str]) -> None:
        """Let another copy take over at once."""
        self._leads_until = 0
        leases = self._read_all(contexts).items()
        self._write_all(
            [each for each in leases if each[1] and each[1].spec.holder_identity == self.identity], holder=""
        )

    def _read_all(self, contexts: Sequence[str]) -> dict[str, Lease | None]:
        """For each cluster that answers."""
        reads = {context: self._threads.submit(self._read, context) for context in contexts}
        return {context: read.result() for context, read in reads.items() if not read.exception()}

    def _read(self, context: str) -> Lease | None:
        try:
            return msgspec.json.decode(self._send(context, "GET", self._name), type=Lease)
        except ClusterError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    def _write_all(self, leases: Sequence[tuple[str, Lease | None]], *, holder: str) -> None:
        for write in [self._threads.submit(partial(self._write, *each, holder=holder)) for each in leases]:
            with contextlib.suppress(ClusterError):
                write.result()

    def _write(self, context: str, lease: Lease | None, *, holder: str) -> None:
        metadata = {"name": self._name, "annotations": self.applied.annotations() if self.applied else {}}
        spec = {"holderIdentity": holder, "leaseDurationSeconds": TERM, "renewTime": lease_time(datetime.now(UTC))}
        if lease is None:
            self._send(context, "POST", body={"metadata": metadata, "spec": spec})
        else:
            patch = {"metadata": metadata | {"resourceVersion": lease.metadata.resource_version}, "spec": spec}
            self._send(context, "PATCH", self._name, body=patch, content_type="application/merge-patch+json")

    def _send(self, context: str, method: str, name: str = "", **options: Any) -> bytes:
        # The next round is the retry, and a cluster that hangs must not hold it up.
        path = LEASES.path(name, namespace=OUR_NAMESPACE)
        return client_for(context).request(method, path, timeout=_REQUEST_SECONDS, retry=False, **options)
