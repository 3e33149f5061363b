"""Leader election among the watchers of a stack.

The leader holds a Lease in every cluster that lends or has Mid from Prometheus, which also tells a plan that the
cluster is watched. The first in the list that answers decides who leads, so the election survives the loss of any one.
"""

import os
import socket
import uuid
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed, wait
from functools import partial
from http import HTTPStatus
from typing import Any

import msgspec

from slackwater.declaration.git import Commit
from slackwater.errors import SlackwaterError
from slackwater.kube.api.client import ClientFactory, ClusterError, client_for
from slackwater.kube.api.clock import REAL_CLOCK, Clock
from slackwater.kube.kinds import LEASES, OUR_NAMESPACE, Lease, lease_time
from slackwater.tide.model.leases import watch_lease
from slackwater.writers.applied_commit import Applied, last_applied

LEASE_SECONDS = 12
SECONDS_BETWEEN_ROUNDS = 1.5
_REQUEST_SECONDS = 5.0
_SECONDS_FOR_ALL = 2.0
"""After this, a round goes on with the clusters that have answered, if any has."""


class Election:
    def __init__(self, stack: str, *, clock: Clock = REAL_CLOCK, clients: ClientFactory = client_for) -> None:
        self.identity = f"{socket.gethostname()}_{os.getpid()}_{uuid.uuid4().hex[:6]}"
        self.applied: Applied | None = None
        self._name, self._clock, self._clients = watch_lease(stack), clock, clients
        self._leads_until = self._abstains_until = 0.0
        self._threads = ThreadPoolExecutor(64)
        self._reads: dict[str, Future[Lease | None]] = {}
        self._renewals: dict[str, Future[None]] = {}

    @property
    def is_leader(self) -> bool:
        return self._abstains_until < self._clock.monotonic() < self._leads_until

    def note_applied(self, commit: Commit) -> None:
        """Remember the commit, for the next round to record on the Lease."""
        if not (self.applied and self.applied.commit == commit):
            self.applied = Applied(commit=commit, at=self._clock.now().timestamp())

    def abstain(self, seconds: float) -> None:
        """Let the Lease run out, so that another watcher can have it."""
        self._abstains_until = self._clock.monotonic() + seconds

    def hold_round(self, contexts: Sequence[str]) -> None:
        """Acquire or renew the Lease, unless another watcher holds it."""
        if self._clock.monotonic() < self._abstains_until:
            return
        leases = self._read_all(contexts)
        found = [lease for lease in leases.values() if lease]
        self.applied = max(filter(None, (self.applied, last_applied(found))), key=lambda each: each.at, default=None)
        now = self._clock.now()
        holder = next((each.spec.holder_identity for each in found if each.is_held(now)), None)
        if holder and holder != self.identity:
            self._leads_until = 0
            return
        refusals = []
        busy = {context for context, renewal in self._renewals.items() if not renewal.done()}
        for context, lease in sorted(leases.items(), key=lambda each: each[0] in busy):
            began = self._clock.monotonic()
            try:
                self._write(context, lease, holder=self.identity)
            except ClusterError as error:
                if error.status == HTTPStatus.CONFLICT:
                    return
                refusals.append(error)
                continue
            # Stop leading a little before the others may take over.
            self._leads_until = began + LEASE_SECONDS - SECONDS_BETWEEN_ROUNDS
            for other in (each for each in contexts if each != context):
                if other not in self._renewals or self._renewals[other].done():
                    self._renewals[other] = self._threads.submit(self._renew, other, self._reads[other])
            return
        raise refusals[0] if refusals else SlackwaterError("no cluster shows its Lease, so no leader is elected")

    def resign(self, contexts: Sequence[str]) -> None:
        """Let another copy take over at once."""
        self._leads_until = 0
        wait(self._renewals.values(), _SECONDS_FOR_ALL)
        leases = self._read_all(contexts).items()
        held = (each for each in leases if each[1] and each[1].spec.holder_identity == self.identity)
        wait([self._threads.submit(partial(self._write, *each, holder="")) for each in held])

    def _read_all(self, contexts: Sequence[str]) -> dict[str, Lease | None]:
        """Read the Lease of each cluster that answers in time. One that hangs must not cost the leader its term."""
        for context in contexts:
            if context not in self._reads or self._reads[context].done():
                self._reads[context] = self._threads.submit(self._read, context)
        reads = {context: self._reads[context] for context in contexts}
        wait(reads.values(), _SECONDS_FOR_ALL)
        for read in as_completed(reads.values()):
            if not read.exception():
                break
        return {context: read.result() for context, read in reads.items() if read.done() and not read.exception()}

    def _renew(self, context: str, read: Future[Lease | None]) -> None:
        """Renew in a cluster that does not decide the election. No round waits for this, and the next retries it."""
        lease = read.result()
        if self.is_leader:
            self._write(context, lease, holder=self.identity)

    def _read(self, context: str) -> Lease | None:
        try:
            return msgspec.json.decode(self._send(context, "GET", self._name), type=Lease)
        except ClusterError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    def _write(self, context: str, lease: Lease | None, *, holder: str) -> None:
        metadata = {"name": self._name, "annotations": self.applied.annotations() if self.applied else {}}
        spec = {
            "holderIdentity": holder,
            "leaseDurationSeconds": LEASE_SECONDS,
            "renewTime": lease_time(self._clock.now()),
        }
        if lease is None:
            self._send(context, "POST", body={"metadata": metadata, "spec": spec})
        else:
            patch = {"metadata": metadata | {"resourceVersion": lease.metadata.resource_version}, "spec": spec}
            self._send(context, "PATCH", self._name, body=patch, content_type="application/merge-patch+json")

    def _send(self, context: str, method: str, name: str = "", **options: Any) -> bytes:
        path = LEASES.path(name, namespace=OUR_NAMESPACE)
        return self._clients(context).request(method, path, timeout=_REQUEST_SECONDS, **options)
