"""Leader election among the watchers of a stack.

The leader holds a Lease in every cluster that lends or has Mid from Prometheus, which also tells a plan that the
cluster is watched. The first in the list that answers decides who leads, so the election survives the loss of any one.
"""

import math
import os
import socket
import threading
import uuid
from collections.abc import Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, as_completed, wait
from contextlib import suppress
from http import HTTPStatus
from typing import Any

import msgspec
from msgspec.structs import replace

from slackwater.declaration.git import Commit
from slackwater.declaration.model import Declaration
from slackwater.errors import SlackwaterError
from slackwater.kube.api.client import ClientFactory, ClusterError, client_for
from slackwater.kube.api.clock import REAL_CLOCK, Clock
from slackwater.kube.kinds import LEASES, OUR_NAMESPACE, Lease, lease_time
from slackwater.kube.objects import Kind
from slackwater.tide.model.leases import watch_lease
from slackwater.writers.applied_commit import Applied, last_applied

# The Lease lasts one period, within these bounds. A standby makes reclaims without it, so only full runs wait for it.
_SHORTEST_LEASE = 20
LONGEST_LEASE = 60
_RENEWALS_PER_LEASE = 3
# The leader stops leading a little before the others may take over.
_SHARE_OF_THE_LEASE_LED = 5 / 6
_LONGEST_REQUEST = 10.0
_FIRST_RETRY_SECONDS = 1.0
_SECONDS_FOR_ALL = 2.0
"""After this, a round goes on with the clusters that have answered, if any has."""


def lease_contexts(declaration: Declaration) -> list[str]:
    """Return the contexts of the clusters that hold the Lease."""
    clusters = declaration.clusters
    lenders = [cluster.context for cluster in clusters if cluster.pools] or [cluster.context for cluster in clusters]
    # The others come last, so that a change of midSource or of a policy does not change which one decides.
    can_fail_over = declaration.can_fail_over
    others = (cluster.context for cluster in clusters if cluster.has_mid_from_prometheus or can_fail_over)
    return list(dict.fromkeys([*lenders, *others]))


class Election:
    """A round costs the leader one request in each cluster: it writes on the version that its last write returned."""

    def __init__(
        self,
        stack: str,
        *,
        period: float = LONGEST_LEASE,
        clock: Clock = REAL_CLOCK,
        clients: ClientFactory = client_for,
    ) -> None:
        self.identity = f"{socket.gethostname()}_{os.getpid()}_{uuid.uuid4().hex[:6]}"
        self.applied: Applied | None = None
        self.woken = threading.Event()
        """Set when the next round should not wait for `next_round`."""
        self.next_round = -math.inf
        """On the monotonic clock."""
        self._name = watch_lease(stack)
        self._clock = clock
        self._clients = clients
        self._lease_seconds = int(min(max(period, _SHORTEST_LEASE), LONGEST_LEASE))
        self._renewal_seconds = self._lease_seconds / _RENEWALS_PER_LEASE
        self._request_seconds = min(self._renewal_seconds, _LONGEST_REQUEST)
        self._leads_until = -math.inf
        self._abstains_until = -math.inf
        self._failed_rounds = 0
        self._has_rival = False
        self._learning = threading.Lock()
        self._threads = ThreadPoolExecutor(64)
        self._written: dict[str, Lease] = {}
        self._reads: dict[str, Future[Lease | None]] = {}
        self._renewals: dict[str, Future[None]] = {}

    @property
    def is_leader(self) -> bool:
        return self._abstains_until < self._clock.monotonic() < self._leads_until

    def note_applied(self, commit: Commit) -> None:
        """Have the commit recorded on the Lease."""
        with self._learning:
            if not (self.applied and self.applied.commit == commit):
                behind = self.applied.behind if self.applied else {}
                self.applied = Applied(commit=commit, at=self._clock.now().timestamp(), behind=behind)
                self.woken.set()

    def note_behind(self, behind: dict[str, Commit]) -> None:
        with self._learning:
            if self.applied and self.applied.behind != behind:
                # It is just newer than the record that it amends, so that it hides no commit that was applied since.
                self.applied = replace(self.applied, behind=behind, at=math.nextafter(self.applied.at, math.inf))
                self.woken.set()

    def hear(self, kind: Kind[Any], key: str, old: Any, new: Any) -> None:
        """Listen to a cluster's cache, which tells between rounds of an applied commit and of a change of holder."""
        if kind is not LEASES or key != f"{OUR_NAMESPACE}/{self._name}":
            return
        self._learn_applied([new] if new else [])
        holder = new.spec.holder_identity if new else ""
        if old and holder not in (old.spec.holder_identity, self.identity):
            self.woken.set()

    def abstain(self, seconds: float) -> None:
        """Let the Lease run out, so that another watcher can have it."""
        self._abstains_until = self._clock.monotonic() + seconds

    def hold_round(self, contexts: Sequence[str]) -> None:
        """Acquire or renew the Lease, unless another watcher holds it, and set `next_round`."""
        began = self._clock.monotonic()
        self.next_round = began + self._renewal_seconds
        if began < self._abstains_until:
            return
        is_decided = False
        try:
            is_decided = self._renew_unread(contexts) or self._contend(contexts)
        finally:
            self._failed_rounds = 0 if is_decided else min(self._failed_rounds + 1, 16)
            if not is_decided:
                pause = _FIRST_RETRY_SECONDS * 2 ** (self._failed_rounds - 1)
                self.next_round = self._clock.monotonic() + min(pause, self._renewal_seconds / 2)

    def resign(self, contexts: Sequence[str]) -> None:
        """Let another copy take over at once."""
        self._leads_until = -math.inf
        wait(self._renewals.values(), _SECONDS_FOR_ALL)
        releases = [
            self._threads.submit(self._write, context, lease, holder="")
            for context, lease in self._read_all(contexts).items()
            if lease and lease.spec.holder_identity == self.identity
        ]
        wait(releases, self._request_seconds)

    def _renew_unread(self, contexts: Sequence[str]) -> bool:
        """Renew with no read, and return whether that worked. It fails if anyone else has written the Lease since."""
        written = self._written.copy()
        deciding = next((context for context in contexts if context in written), None)
        if self._has_rival or not (deciding and self.is_leader):
            return False
        try:
            self._lead(deciding, written[deciding], contexts, has_read=False)
        except ClusterError:
            return False
        return True

    def _contend(self, contexts: Sequence[str]) -> bool:
        """Return whether it is known who leads."""
        self._has_rival = False
        leases = self._read_all(contexts)
        found = [lease for lease in leases.values() if lease]
        self._learn_applied(found)
        held = next((lease for lease in found if lease.is_held(self._clock.now())), None)
        if held and held.spec.holder_identity != self.identity:
            self._stand_by(held)
            return True
        refusals = []
        busy = {context for context, renewal in self._renewals.items() if not renewal.done()}
        for context in sorted(leases, key=busy.__contains__):
            try:
                self._lead(context, leases[context], contexts, has_read=True)
            except ClusterError as error:
                if error.status == HTTPStatus.CONFLICT:
                    return False
                refusals.append(error)
            else:
                return True
        raise refusals[0] if refusals else SlackwaterError("no cluster shows its Lease, so no leader is elected")

    def _stand_by(self, held: Lease) -> None:
        """Look again when the Lease would run out."""
        self._leads_until = -math.inf
        self._written.clear()
        now = self._clock.now()
        seconds_left = held.spec.lease_duration_seconds - (now - (held.spec.renew_time or now)).total_seconds()
        self.next_round = self._clock.monotonic() + min(max(seconds_left, 0), LONGEST_LEASE) + _FIRST_RETRY_SECONDS

    def _lead(self, deciding: str, lease: Lease | None, contexts: Sequence[str], *, has_read: bool) -> None:
        began = self._clock.monotonic()
        self._write(deciding, lease, holder=self.identity)
        self._leads_until = began + self._lease_seconds * _SHARE_OF_THE_LEASE_LED
        for context in contexts:
            is_busy = context in self._renewals and not self._renewals[context].done()
            if context != deciding and not is_busy:
                self._renewals[context] = self._threads.submit(self._renew, context, displaces=has_read)

    def _read_all(self, contexts: Sequence[str]) -> dict[str, Lease | None]:
        """Read the Lease of each cluster that answers in time. One that hangs must not cost the leader its term."""
        for context in contexts:
            if context not in self._reads or self._reads[context].done():
                self._reads[context] = self._threads.submit(self._read, context)
        reads = {context: self._reads[context] for context in contexts}
        wait(reads.values(), _SECONDS_FOR_ALL)
        with suppress(TimeoutError):
            for read in as_completed(reads.values(), self._request_seconds):
                if not read.exception():
                    break
        return {context: read.result() for context, read in reads.items() if read.done() and not read.exception()}

    def _renew(self, context: str, *, displaces: bool) -> None:
        """Renew in a cluster that does not decide the election. No round waits for this, and the next retries it."""
        if written := self._written.get(context):
            with suppress(ClusterError):
                self._write(context, written, holder=self.identity)
                return
        lease = self._read(context)
        self._learn_applied([lease] if lease else [])
        is_anothers = lease and lease.is_held(self._clock.now()) and lease.spec.holder_identity != self.identity
        if is_anothers and not displaces:
            # Another may have been elected while the two of us saw different clusters. A round that reads all decides.
            self._has_rival = True
            self.woken.set()
        elif self.is_leader:
            self._write(context, lease, holder=self.identity)

    def _learn_applied(self, leases: Iterable[Lease]) -> None:
        with self._learning:
            records = filter(None, (self.applied, last_applied(leases)))
            self.applied = max(records, key=lambda record: record.at, default=None)

    def _read(self, context: str) -> Lease | None:
        try:
            return self._send(context, "GET", self._name)
        except ClusterError as error:
            if error.status == HTTPStatus.NOT_FOUND:
                return None
            raise

    def _write(self, context: str, lease: Lease | None, *, holder: str) -> None:
        self._written.pop(context, None)
        metadata = {"name": self._name, "annotations": self.applied.annotations() if self.applied else {}}
        spec = {
            "holderIdentity": holder,
            "leaseDurationSeconds": self._lease_seconds,
            "renewTime": lease_time(self._clock.now()),
        }
        if lease is None:
            written = self._send(context, "POST", body={"metadata": metadata, "spec": spec})
        else:
            patch = {"metadata": metadata | {"resourceVersion": lease.metadata.resource_version}, "spec": spec}
            written = self._send(context, "PATCH", self._name, body=patch, content_type="application/merge-patch+json")
        self._written[context] = written

    def _send(self, context: str, method: str, name: str = "", **options: Any) -> Lease:
        path = LEASES.path(name, namespace=OUR_NAMESPACE)
        answer = self._clients(context).request(method, path, timeout=self._request_seconds, **options)
        try:
            return msgspec.json.decode(answer, type=Lease)
        except msgspec.DecodeError as error:
            raise ClusterError(context, f"cannot read the answer from {path}: {error}") from error
