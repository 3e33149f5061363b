"""An informer: a local copy of one kind of object, which a list starts and long watches keep current.

A watch can die in silence, so an open connection proves nothing. A reader that must not act on old data asks for a
proof: a second watch, one second long, from the copy's version. If the server ends that one on time, and the copy has
every event that it brought, then the copy is complete up to its start. `current_at` holds that moment.
"""

import math
import threading
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from typing import Any, Generic

import msgspec
from msgspec.structs import force_setattr

from slackwater.errors import SlackwaterError
from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.api.clock import REAL_CLOCK, Clock
from slackwater.kube.api.events import watch_events
from slackwater.kube.interning import interner
from slackwater.kube.objects import Kind, ManagedMetadata, ObjectT

_FIRST_PAUSE = 0.25
_LONGEST_PAUSE = 30.0
_PAUSE_WHILE_DOWN = 1.0
_LONGEST_PAUSE_BETWEEN_POLLS = 60.0
_PAUSE_WITHOUT_A_CRD = 300.0
# So many broken watches in a row mean that something swallows them. Lists then keep the copy current.
_BREAKS_BEFORE_A_LIST = 2
_REFUSALS_BEFORE_AN_ERROR = 3
# Load balancers cut connections that are idle or old. A watch that lasted this long was not swallowed.
_SECONDS_OF_A_SOUND_WATCH = 10.0
_PROOF_SECONDS = 1
# A proof that is open for less was cut. One that is open for longer was read too slowly to be sure of its last events.
_SHORTEST_PROOF = 0.5
_LONGEST_PROOF = 2.0
_SECONDS_TO_CATCH_UP = 2.0
_MAY_NOT_WATCH = (HTTPStatus.FORBIDDEN, HTTPStatus.METHOD_NOT_ALLOWED)
_NEEDS_A_LIST = (HTTPStatus.GONE, HTTPStatus.NOT_FOUND, *_MAY_NOT_WATCH)

Listener = Callable[[Kind[Any], str, Any, Any], None]
"""Takes the kind, the object's key, and the object before and after. `None` stands for absent."""


class Informer(Generic[ObjectT]):
    """One thread calls `run`, and any may read. `progress` is notified whenever anything here changes."""

    def __init__(
        self,
        client: Client,
        kind: Kind[ObjectT],
        listener: Listener,
        *,
        seconds: int,
        progress: threading.Condition | None = None,
        clock: Clock = REAL_CLOCK,
    ) -> None:
        """Each watch lasts `seconds`. One that has died in silence is noticed when it fails to end."""
        self.objects: dict[str, ObjectT] = {}
        self.current_at = -math.inf
        self.changed_at = -math.inf
        self.silent_at = -math.inf
        """When a watch was last found to have died in silence."""
        self.opened_at = math.inf
        """When the current watch was opened."""
        self.error: SlackwaterError | None = None
        """Set while the copy is not being kept current."""
        self.failed_at = -math.inf
        """When the request began that ended in `error`."""
        self.proof_error: ClusterError | None = None
        self.is_listing = False
        self._client = client
        self._kind = kind
        self._listener = listener
        self._seconds = seconds
        self._clock = clock
        self._progress = progress or threading.Condition()
        self._version: str | None = None
        self._intern = interner(kind)
        self._interned = 0
        self._lists_ended = 0
        self._breaks = 0
        self._failures = 0
        self._not_before = -math.inf
        """The server has asked to be left alone until then. Nothing ends this pause early."""
        self._must_list = False
        self._restart = threading.Event()
        self._stopped = threading.Event()
        self._break_off: Callable[[], None] = lambda: None
        self._proof_wanted_since = -math.inf
        self._proof_wanted_until = -math.inf
        self._is_proving = False
        self._failed_proofs = 0
        self._versions_during_proof: set[str] | None = None

    @property
    def has_listed(self) -> bool:
        return self.current_at > -math.inf

    def restart(self, *, with_list: bool = False) -> None:
        """End the current watch or pause, so that the next one starts now."""
        self._must_list |= with_list
        self.opened_at = math.inf
        self._restart.set()
        with suppress(OSError, RuntimeError, ValueError):  # it has just ended by itself
            self._break_off()

    def stop(self) -> None:
        self._stopped.set()
        self.restart()

    def run(self) -> None:
        while True:
            self._restart.clear()
            if self._stopped.is_set():
                return
            self._clock.wait(self._restart, self.step())

    def step(self) -> float:
        """List or watch once, and return the seconds to pause."""
        began = self._clock.monotonic()
        if began < self._not_before:
            return self._not_before - began
        with self._progress:
            version = None if self._must_list else self._version
            self.is_listing = version is None
            self._must_list = False
        pause = self._list(began) if version is None else self._watch(version, began)
        with self._progress:
            self._lists_ended += self.is_listing
            self.is_listing = False
            self._progress.notify_all()
        return pause

    def request_proof(self, *, since: float, seconds: float) -> None:
        """Try for so many seconds, in the background, to bring `current_at` up to `since`."""
        with self._progress:
            if self.current_at >= since:
                return
            self._proof_wanted_since = max(self._proof_wanted_since, since)
            self._proof_wanted_until = max(self._proof_wanted_until, self._clock.monotonic() + seconds)
            if not self._is_proving:
                self._is_proving = True
                threading.Thread(target=self._prove_while_wanted, daemon=True).start()

    def prove(self) -> float:
        """Try one proof, and return the seconds to pause before another."""
        began = self._clock.monotonic()
        if began < self._not_before:
            return self._not_before - began
        with self._progress:
            version = self._version
            if self.is_listing or self._must_list or version is None or self._breaks >= _BREAKS_BEFORE_A_LIST:
                self._await_list()
                return 0
            self._versions_during_proof = set()
        try:
            is_proven = self._has_every_event_after(version, began)
        except msgspec.DecodeError:
            is_proven = False
        except ClusterError as error:
            self.proof_error = error
            return self._proof_failed(error)
        finally:
            self._versions_during_proof = None
        if not is_proven:
            return self._proof_failed(None)
        with self._progress:
            self.current_at = max(self.current_at, began)
            self.proof_error = None
            self._failed_proofs = 0
            self._progress.notify_all()
        return 0

    def _prove_while_wanted(self) -> None:
        while True:
            with self._progress:
                is_answered = max(self.current_at, self.failed_at) >= self._proof_wanted_since
                if is_answered or self._stopped.is_set() or self._clock.monotonic() >= self._proof_wanted_until:
                    self._is_proving = False
                    return
            self._clock.wait(self._stopped, self.prove())

    def _await_list(self) -> None:
        """Where there is no watch to check, only a list is proof."""
        before = self._lists_ended
        if not self.is_listing:
            self.restart(with_list=True)
        self._progress.wait_for(
            lambda: self._stopped.is_set() or self._lists_ended > before,
            self._proof_wanted_until - self._clock.monotonic(),
        )

    def _has_every_event_after(self, version: str, began: float) -> bool:
        opened_at = math.inf

        def opened(_: object) -> None:
            nonlocal opened_at
            opened_at = self._clock.monotonic()

        last = None
        for event in watch_events(self._client, self._kind, after=version, seconds=_PROOF_SECONDS, opened=opened):
            if event.type != "BOOKMARK":
                last = event.version
        if not _SHORTEST_PROOF <= self._clock.monotonic() - opened_at <= _LONGEST_PROOF:
            return False
        if last is None:
            return True
        # The long watch may be reopening, which takes it as long as it took this one.
        patience = _SECONDS_TO_CATCH_UP + opened_at - began
        with self._progress:
            if self._progress.wait_for(lambda: last in (self._versions_during_proof or ()), patience):
                return True
        self.silent_at = self._clock.monotonic()
        self.restart()
        return False

    def _proof_failed(self, error: ClusterError | None) -> float:
        self._failed_proofs += 1
        if error and error.is_overload:
            self._not_before = self._clock.monotonic() + _back_off(self._failed_proofs, error)
        elif self._failed_proofs >= _BREAKS_BEFORE_A_LIST or (
            error and (error.is_timeout or error.status in _NEEDS_A_LIST)
        ):
            self._failed_proofs = 0
            self.restart(with_list=True)
        return 0

    def _list(self, began: float) -> float:
        self._version = None
        try:
            items, version = self._client.versioned_list(self._kind, self._kept)
        except SlackwaterError as error:
            self._failures += 1
            self.error = error
            self.failed_at = began
            if not isinstance(error, ClusterError):
                return _back_off(self._failures)
            # Asking a server that is down costs it nothing, and reclaims must go on as soon as it is back.
            if not error.status:
                self._breaks = 0
                return min(_back_off(self._failures), _PAUSE_WHILE_DOWN)
            return self._leave_alone(error) if error.is_overload else _back_off(self._failures)
        listed = {item.key: item for item in items}
        for key in self.objects.keys() - listed.keys():
            self._store(key, None)
        for key, item in listed.items():
            self._store(key, item)
        self._version = version or None
        self.current_at = began
        self._recover()
        # Without its CRD there is no version to watch from, and only another list shows that it has been installed.
        return 0 if version else min(self._seconds, _PAUSE_WITHOUT_A_CRD)

    def _watch(self, version: str, began: float) -> float:
        try:
            self._follow(version)
        except ClusterError as error:
            if error.status:
                return self._refused(error, began)
            if error.is_timeout and not self._restart.is_set():
                self.silent_at = self._clock.monotonic()
                return self._broken()
        except Exception:  # an event that cannot be decoded would come again in every watch
            return self._broken()
        if self._clock.monotonic() - began < min(_SECONDS_OF_A_SOUND_WATCH, self._seconds / 2):
            return self._broken()
        self._breaks = 0
        self._recover()
        return 0

    def _refused(self, error: ClusterError, began: float) -> float:
        if error.is_overload:  # a list would cost the server far more than the watch that it has just refused
            self._failures += 1
            if self._failures >= _REFUSALS_BEFORE_AN_ERROR:
                self.error = error
                self.failed_at = began
            return self._leave_alone(error)
        if error.status in _MAY_NOT_WATCH:
            self._version = None
            return self._seconds_between_polls()
        if error.status in _NEEDS_A_LIST:
            self._version = None
        return self._broken()

    def _broken(self) -> float:
        if self._restart.is_set():  # a watch that we broke off is no fault
            return 0
        self._breaks += 1
        if self._breaks < _BREAKS_BEFORE_A_LIST:
            return 0
        self._version = None  # the next step lists
        return min(_back_off(self._breaks - _BREAKS_BEFORE_A_LIST, longest=math.inf), self._seconds_between_polls())

    def _leave_alone(self, error: ClusterError) -> float:
        pause = _back_off(self._failures, error)
        self._not_before = self._clock.monotonic() + pause
        return pause

    def _recover(self) -> None:
        self.error = None
        self.failed_at = -math.inf
        self._failures = 0

    def _seconds_between_polls(self) -> float:
        return min(self._seconds / 6, _LONGEST_PAUSE_BETWEEN_POLLS)

    def _follow(self, version: str) -> None:
        for event in watch_events(self._client, self._kind, after=version, seconds=self._seconds, opened=self._opened):
            if event.type == "BOOKMARK":
                self._version = event.version
                continue
            item = msgspec.json.decode(event.object, type=self._kind.view)
            kept = None if event.type == "DELETED" else self._kept(item)
            with self._progress:
                self._store(item.key, kept)
                self._version = item.metadata.resource_version
                if (versions := self._versions_during_proof) is not None:
                    versions.add(self._version)
                    self._progress.notify_all()
            self._breaks = 0

    def _opened(self, break_off: Callable[[], None]) -> None:
        self._break_off = break_off
        self.opened_at = self._clock.monotonic()
        # The failures still count, since a server may also refuse a watch in its first event.
        self.error = None
        self.failed_at = -math.inf
        if self._restart.is_set():
            self.restart()

    def _kept(self, item: ObjectT) -> ObjectT:
        """Return the object to hold: the known one if nothing has changed, or else one that takes little memory."""
        known = self.objects.get(item.key)
        metadata = item.metadata
        if known and (known.metadata.uid, known.metadata.resource_version) == (metadata.uid, metadata.resource_version):
            return known
        # The interner holds a pod of every workload that it has seen, so it starts again now and then.
        self._interned += 1
        if self.has_listed and self._interned > 100 + 2 * len(self.objects):
            self._intern = interner(self._kind)
            self._interned = 0
        # Undecoded fields would keep the whole page or event alive.
        for entry in metadata.managed_fields if isinstance(metadata, ManagedMetadata) else ():
            force_setattr(entry, "fields_v1", entry.fields_v1.copy())
        return self._intern(item)

    def _store(self, key: str, item: ObjectT | None) -> None:
        if (old := self.objects.get(key)) is item:
            return
        with self._progress:
            if item is None:
                del self.objects[key]
            else:
                self.objects[key] = item
            self.changed_at = self._clock.monotonic()
            self._listener(self._kind, key, old, item)
            self._progress.notify_all()


def _back_off(failures: int, error: ClusterError | None = None, *, longest: float = _LONGEST_PAUSE) -> float:
    doubled = min(_FIRST_PAUSE * 2.0 ** min(failures, 16), longest)
    return max(doubled, error.retry_after if error else 0)
