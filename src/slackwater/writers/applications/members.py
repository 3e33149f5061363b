"""Runs a step of an update in many members at once. One failure must not block the others, so all are collected."""

from collections.abc import Callable, Collection, Iterable, Mapping
from enum import IntEnum, auto

from slackwater.errors import SlackwaterError
from slackwater.federation.model.inventory import Inventory
from slackwater.federation.model.plan import Address, Copy, ObjectGoal
from slackwater.kube.api.read import concurrently
from slackwater.kube.object_kinds import CRD, kind_named, short_key
from slackwater.text import listed
from slackwater.writers.applications.client import MemberClient

AT_ONCE = 32
POLL_SECONDS = 0.5
# Short, because the stack is locked meanwhile. Each later run takes a move as far as it can go.
SECONDS_TO_WAIT = 15.0

# Others are in these, of these, or are refused or deleted if they name one that does not exist.
_DEFINITIONS = ("Namespace", CRD, "ServiceAccount", "Role", "ClusterRole")
# These name a workload, or are served or checked by one.
_AFTER_PODS = (
    "APIService",
    "HorizontalPodAutoscaler",
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
)

Report = Callable[[str], None]


class Phase(IntEnum):
    """The order in which objects need each other."""

    DEFINITIONS = auto()
    BEFORE_PODS = auto()
    PODS = auto()
    AFTER_PODS = auto()

    @classmethod
    def of(cls, goal: ObjectGoal) -> "Phase":
        kind = goal.kind_name
        if kind in _DEFINITIONS:
            return cls.DEFINITIONS
        if kind_named(kind).template is not None:
            return cls.PODS
        is_late = kind in _AFTER_PODS or kind != goal.kind
        return cls.AFTER_PODS if is_late and not goal.is_follower else cls.BEFORE_PODS


class Members:
    def __init__(
        self, addresses: Mapping[str, Address], *, stack: str, only: str, progress: Report, warn: Report
    ) -> None:
        self.clients: dict[str, MemberClient] = {}
        """Those that answer, and whose inventory can be written."""
        self.failures: dict[str, str] = {}
        """By the member or the copy that they are about."""
        self.failed: set[Copy] = set()
        self.stack = stack
        self.progress = progress
        self.warn = warn
        self._addresses = addresses
        self._only = only

    def open(self, members: Iterable[str]) -> None:
        def open_one(member: str) -> None:
            client = MemberClient(member, self._addresses[member].context, stack=self.stack, only=self._only)
            try:
                client.open()
                self.clients[member] = client
            except SlackwaterError as error:
                self.failures[member] = str(error)

        unopened = (self._addresses.keys() & members) - self.clients.keys() - self.failures.keys()
        concurrently(open_one, sorted(unopened), at_once=AT_ONCE)

    def record(self, inventory_for: Callable[[MemberClient], Inventory | None]) -> None:
        def record_one(client: MemberClient) -> None:
            try:
                client.record(inventory_for(client))
            except SlackwaterError as error:
                self.failures[client.member] = f"its inventory cannot be written: {error}"
                del self.clients[client.member]

        concurrently(record_one, list(self.clients.values()), at_once=AT_ONCE)

    def each(self, step: Callable[[str, MemberClient], None], copies: Collection[Copy], doing: str = "") -> None:
        """Skip the copies that have failed in an earlier step."""

        def take_step(copy: Copy) -> None:
            key, member = copy
            if member not in self.clients or copy in self.failed:
                self.failed.add(copy)
                return
            try:
                step(key, self.clients[member])
            except SlackwaterError as error:
                self.fail(copy, str(error))

        if copies and doing:
            self.progress(f"{doing} {listed(sorted({short_key(key) for key, _ in copies}), most=3)}")
        if copies:
            concurrently(take_step, copies, at_once=AT_ONCE)

    def fail(self, copy: Copy, cause: str) -> None:
        key, member = copy
        self.failures[f"{short_key(key)} in {member}"] = cause
        self.failed.add(copy)
