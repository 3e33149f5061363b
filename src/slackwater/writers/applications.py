"""Applies many objects and Deployments in the order in which they need each other, and removes them in the reverse.

One object's or one member's failure must not block the others, so failures are collected and raised together.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from enum import IntEnum, auto
from functools import partial

from msgspec.structs import replace

from slackwater.declaration.manifests import references_of
from slackwater.errors import PartlyWrittenError, SlackwaterError
from slackwater.federation.members.inventory import inventories
from slackwater.federation.members.ownership import MemberObject
from slackwater.federation.model.marks import Inventory
from slackwater.federation.model.plan import ApplicationsGoal, ObjectGoal, WorkloadGoal, Writes
from slackwater.kube.api.client import retrying_conflicts
from slackwater.kube.api.read import concurrently
from slackwater.kube.manifests import CRD, TEMPLATE_PATHS, kind_name, object_key, without_secrets
from slackwater.text import grouped, listed
from slackwater.writers.objects import ObjectClient
from slackwater.writers.users import User, Users, users_in
from slackwater.writers.workloads import MIGRATION_SECONDS, Report, apply_workload, remove_workload

_AT_ONCE = 32
_POLL_SECONDS = 0.5
# No later run would finish a destroy, so it waits longer for pods to stop.
_SECONDS_TO_DESTROY = 120.0
_MOST_FAILURES = 20
# Others are in these, of these, or are refused or deleted if they name one that does not exist.
_DEFINITIONS = ("Namespace", CRD, "ServiceAccount", "Role", "ClusterRole")
# These name a workload, or are served or checked by one.
_AFTER_PODS = (
    "APIService",
    "HorizontalPodAutoscaler",
    "MutatingWebhookConfiguration",
    "ValidatingWebhookConfiguration",
)

_Copy = tuple[str, str]
"""An object's key, and a member."""


class _Phase(IntEnum):
    DEFINITIONS = auto()
    BEFORE_PODS = auto()
    PODS = auto()
    AFTER_PODS = auto()

    @classmethod
    def of(cls, goal: ObjectGoal) -> "_Phase":
        kind = kind_name(goal.api_version, goal.kind)
        if kind in _DEFINITIONS:
            return cls.DEFINITIONS
        if kind in TEMPLATE_PATHS:
            return cls.PODS
        return (
            cls.AFTER_PODS if (kind in _AFTER_PODS or kind != goal.kind) and not goal.is_follower else cls.BEFORE_PODS
        )


def _is_used_by_pods(goal: ObjectGoal) -> bool:
    return kind_name(goal.api_version, goal.kind) in ("ConfigMap", "Secret", "ServiceAccount")


def apply_applications(
    goal: ApplicationsGoal, *, previous: ApplicationsGoal | None, progress: Report, warn: Report
) -> ApplicationsGoal:
    """Returns what is achieved. If a write fails the others are still made, and then this raises."""
    update = _Update(goal, previous or replace(goal, objects={}, workloads={}), progress, warn)
    achieved = update.run()
    if update.failures:
        raise PartlyWrittenError(update.describe_failures(), achieved=achieved)
    return achieved


def remove_applications(goal: ApplicationsGoal, *, progress: Report, warn: Report) -> None:
    """Raises if anything is left, so that the state keeps it for a later try."""
    nothing = ApplicationsGoal(
        stack=goal.stack, contexts=goal.contexts, pending=Writes(inventories=tuple(goal.contexts))
    )
    update = _Update(nothing, goal, progress, warn, is_destroy=True)
    if update.run().objects or update.failures:
        raise SlackwaterError(update.describe_failures())


class _Update:
    def __init__(
        self,
        goal: ApplicationsGoal,
        previous: ApplicationsGoal,
        progress: Report,
        warn: Report,
        *,
        is_destroy: bool = False,
    ) -> None:
        self.failures: dict[str, str] = {}
        self._goal, self._previous, self._writes = goal, previous, goal.pending or Writes()
        self._progress, self._warn, self._is_destroy = progress, warn, is_destroy
        self._contexts = previous.contexts | goal.contexts
        self._objects = previous.objects | goal.objects
        self._workloads: dict[str, WorkloadGoal] = {}
        self._clients: dict[str, ObjectClient] = {}
        self._failed: set[_Copy] = set()
        self._draining = set(self._writes.draining)
        written = self._writes.objects.items()
        self._to_apply = [
            (key, each) for key, members in written for each in members if each in goal.objects[key].members
        ]
        self._left = {*((key, each) for key, members in written for each in members), *self._unwanted()} - {
            *self._to_apply
        }
        """The copies that are to be removed, and have not been yet."""

    def run(self) -> ApplicationsGoal:
        self._open({*self._writes.inventories, *(member for _, member in (*self._to_apply, *self._left))})
        self._follow_renames()
        self._refuse_second_copies()
        # The kinds are recorded first, so that a plan finds the objects even if this run is killed.
        self._record(self._with_new_kinds)
        for phase in _Phase:
            self._each(
                self._apply, [each for each in self._to_apply if _Phase.of(self._objects[each[0]]) is phase], "applying"
            )
            if phase is _Phase.PODS:
                self._apply_workloads()
        self._remove_all()
        achieved = self._achieved()
        unconfirmed = {(key, member) for key, member in self._failed if not self._has_recorded(key, member)}
        wanted = inventories(
            achieved.objects, self._clients, stack=achieved.stack, outages=achieved.outages, unconfirmed=unconfirmed
        )
        # A member that has left fleet.yaml need remember nothing of the others.
        kept = {*self._goal.contexts, *(member for _, member in self._left)}
        self._record(lambda client: wanted[client.member] if client.member in kept else None)
        return achieved

    def describe_failures(self) -> str:
        lines = [f"{subject}: {failure}" if subject else failure for subject, failure in sorted(self.failures.items())]
        more = [f"and {len(lines) - _MOST_FAILURES:,} more"] if len(lines) > _MOST_FAILURES else []
        return without_secrets("\n".join([*lines[:_MOST_FAILURES], *more]), self._objects.values())

    def _unwanted(self) -> Iterator[_Copy]:
        """The plan names a declared object's removals, except in the members that it could not read."""
        for key, old in self._previous.objects.items():
            new = self._goal.objects.get(key)
            for member in set(old.members).difference(new.members if new else ()) & self._contexts.keys():
                if not new or member not in self._goal.contexts or member in self._writes.unreachable:
                    yield key, member

    def _open(self, members: Collection[str]) -> None:
        def open_one(member: str) -> None:
            client = ObjectClient(member, self._contexts[member], stack=self._goal.stack)
            try:
                client.open()
                self._clients[member] = client
            except SlackwaterError as error:
                if member in self._goal.contexts and (not self._is_destroy or member in holding):
                    self.failures[member] = str(error)

        holding = {member for _, member in self._left}
        concurrently(open_one, sorted(set(members).difference(self._writes.unreachable)), at_once=_AT_ONCE)

    def _follow_renames(self) -> None:
        """A member's old key in fleet.yaml leads to the same objects as its new one, so they must not be removed."""
        by_context = {context: member for member, context in self._goal.contexts.items()}
        for old in {member for _, member in self._left} - self._goal.contexts.keys():
            new, client = by_context.get(self._contexts[old]), self._clients.get(old)
            if client and not new:
                same = (
                    each.member
                    for each in self._clients.values()
                    if each.member != old and each.cluster == client.cluster
                )
                new = next(same, None)
            if new:
                moved = {(key, member) for key, member in self._left if member == old}
                self._left = (self._left - moved) | {(key, new) for key, _ in moved if key not in self._goal.objects}
                self._clients.pop(old, None)
                self._open([new] if new not in self._clients else [])

    def _refuse_second_copies(self) -> None:
        """If no reachable member records where an object is, the planner takes it for a new one."""
        for key, member in sorted(self._left):
            goal, old = self._goal.objects.get(key), self._previous.objects.get(key)
            if goal and old and goal.is_exclusive and member in self._writes.unreachable:
                self.failures[key] = f"it is left as it is: it is in {member}, and no reachable member knows that"
                self._failed.update((key, each) for each in goal.members if each not in old.members)

    def _with_new_kinds(self, client: ObjectClient) -> Inventory | None:
        goals = (self._objects[key] for key, member in self._to_apply if member == client.member)
        if not (needed := {(f"{goal.api_version} {goal.kind}", goal.namespace) for goal in goals}):
            return client.inventory
        empty = Inventory(stack=self._goal.stack, kinds={}, objects="", placements={}, outages={})
        old = client.inventory or empty
        recorded = {(kind, namespace) for kind, namespaces in old.kinds.items() for namespace in namespaces}
        return replace(old, kinds=grouped(sorted(needed | recorded)))

    def _record(self, inventory_for: Callable[[ObjectClient], Inventory | None]) -> None:
        def record(client: ObjectClient) -> None:
            try:
                client.record(inventory_for(client))
            except SlackwaterError as error:
                self.failures[client.member] = f"its inventory cannot be written: {error}"
                del self._clients[client.member]

        concurrently(record, list(self._clients.values()), at_once=_AT_ONCE)

    def _has_recorded(self, key: str, member: str) -> bool:
        return member in self._clients and self._clients[member].has_recorded(key)

    def _each(self, write: Callable[[str, ObjectClient], None], copies: Collection[_Copy], doing: str) -> None:
        def write_one(copy: _Copy) -> None:
            key, member = copy
            if member not in self._clients or copy in self._failed:
                self._failed.add(copy)
                return
            with self._noting_failure(f"{key} in {member}", copy):
                write(key, self._clients[member])

        if copies:
            self._progress(f"{doing} {listed(sorted({key for key, _ in copies}), most=3)}")
            concurrently(write_one, copies, at_once=_AT_ONCE)

    @contextmanager
    def _noting_failure(self, subject: str, copy: _Copy) -> Iterator[None]:
        try:
            yield
        except SlackwaterError as error:
            self.failures[subject] = str(error)
            self._failed.add(copy)

    def _apply(self, key: str, client: ObjectClient) -> None:
        goal = self._objects[key]
        self._require_followers(goal, [client.member])
        retrying_conflicts(partial(client.apply, key, goal))

    def _require_followers(self, goal: ObjectGoal | WorkloadGoal, members: Iterable[str]) -> None:
        for member in members if self._failed else ():
            for each in references_of(goal.manifest_for(member)[0]):
                if (object_key(each.kind, goal.namespace, each.name), member) in self._failed:
                    raise SlackwaterError(f"it is left as it is, since the {each.kind} {each.name} failed in {member}")

    def _apply_workloads(self) -> None:
        deadline = time.monotonic() + MIGRATION_SECONDS

        def apply(key: str) -> None:
            goal, previous = self._goal.workloads[key], self._previous.workloads.get(key)
            steps = self._writes.workloads.get(key, {})
            self._workloads[key] = previous or goal
            try:
                self._require_followers(goal, steps.keys() & goal.replicas.keys())
                if steps or goal != previous:
                    goal = replace(goal, pending=steps)
                    self._workloads[key] = apply_workload(
                        goal, previous=previous, progress=lambda _: None, warn=self._warn, deadline=deadline
                    )
            except SlackwaterError as error:
                self.failures[key] = str(error).removeprefix(f"{key}: ")
                if isinstance(error, PartlyWrittenError):
                    self._workloads[key] = error.achieved
            reached = self._workloads[key].replicas.keys() | (steps.keys() if key in self.failures else set())
            self._draining.update((member, goal.namespace) for member in reached - goal.replicas.keys())

        if self._writes.workloads:
            self._progress(f"applying {listed(sorted(self._writes.workloads), most=3)}")
        concurrently(apply, self._goal.workloads, at_once=_AT_ONCE)

    def _remove_workload(self, key: str) -> None:
        goal = self._previous.workloads[key]
        try:
            remove_workload(goal)
        except SlackwaterError as error:
            self.failures[key], self._workloads[key] = str(error).removeprefix(f"{key}: "), goal
            self._draining.update((member, goal.namespace) for member in goal.replicas if member not in self._clients)

    def _remove_all(self) -> None:
        gone = sorted(self._previous.workloads.keys() - self._goal.workloads.keys())
        # Waiting helps only if this run has ended or replaced some pods.
        pods_change = (
            gone or self._writes.workloads or self._to_apply or self._objects.keys() - self._goal.objects.keys()
        )
        seconds = _SECONDS_TO_DESTROY if self._is_destroy else MIGRATION_SECONDS if pods_change else 0
        deadline = time.monotonic() + seconds
        for phase in reversed(_Phase):
            if phase is _Phase.PODS:
                concurrently(self._remove_workload, gone, at_once=_AT_ONCE)
            while self._remove(phase, is_last_try=time.monotonic() >= deadline):
                time.sleep(_POLL_SECONDS)
        for member, keys in grouped((member, key) for key, member in sorted(self._left)).items():
            if member not in self._clients and member not in self.failures:
                advice = f"if it will not return, run `slackwater forget {member}`"
                self._warn(f"{member} keeps {listed(keys)} until it can be reached; {advice}")

    def _remove(self, phase: _Phase, *, is_last_try: bool) -> bool:
        """Remove what nothing needs any more. Return whether waiting may let more be removed."""
        waiting: list[str] = []

        copies = sorted(each for each in self._left if _Phase.of(self._objects[each[0]]) is phase)
        users = self._users(copies)

        def remove(key: str, client: ObjectClient) -> None:
            goal, member = self._objects[key], client.member
            if found := client.find_ours(key, goal):
                if phase is not _Phase.PODS and self._is_draining(member, goal.namespace):
                    return
                is_used = found.is_deletable and _is_used_by_pods(goal)
                needing = users[member, goal.namespace].result().get((goal.kind, goal.name), []) if is_used else []
                if not self._remove_unless_needed(key, client, found, needing, is_last_try=is_last_try):
                    waiting.append(key)
                    return
            self._left.discard((key, member))

        self._each(remove, copies, "removing")
        return bool(waiting) and not is_last_try

    def _users(self, copies: Iterable[_Copy]) -> dict[tuple[str, str], Future[Users]]:
        """By member and namespace. A failed read is raised for the objects that needed it."""

        def read(member: str, namespace: str) -> Users:
            found = users_in(self._clients[member].client, namespace, stack=self._goal.stack)
            for key, goal in self._goal.objects.items():
                if goal.namespace == namespace and member in goal.members:
                    for each in references_of(goal.manifest_for(member)[0]):
                        found.setdefault((each.kind, each.name), []).append(User(key))
            return found

        used = ((member, self._objects[key]) for key, member in copies if member in self._clients)
        places = {(member, goal.namespace) for member, goal in used if _is_used_by_pods(goal)}
        with ThreadPoolExecutor(_AT_ONCE) as threads:
            return {place: threads.submit(read, *place) for place in places}

    def _remove_unless_needed(
        self, key: str, client: ObjectClient, found: MemberObject, users: list[User], *, is_last_try: bool
    ) -> bool:
        goal, metadata = self._objects[key], found.live.metadata
        user = next((each for each in users if each.is_foreign), users[0] if users else None)
        if user and not (user.is_foreign or (self._is_destroy and is_last_try)):
            if is_last_try:
                self._warn(f"{key} stays in {client.member} for a later run, since {user.name} still uses it")
            return False
        if user:
            self._warn(f"{key} is released in {client.member} and not deleted, since {user.name} uses it")
        if not metadata.deletion_timestamp:
            client.remove(goal, found, release=user is not None)
        # The operator that must remove a custom resource's finalizer may be the next to go.
        is_finalizing = found.is_deletable and metadata.finalizers and _Phase.of(goal) is _Phase.AFTER_PODS
        return is_last_try or not is_finalizing

    def _is_draining(self, member: str, namespace: str) -> bool:
        """Whether a Deployment that is leaving the member must still be served there."""
        return (member, namespace) in self._draining if namespace else any(member == each for each, _ in self._draining)

    def _achieved(self) -> ApplicationsGoal:
        objects, left = dict(self._goal.objects), defaultdict[str, set[str]](set)
        for key, member in self._left:
            left[key].add(member)
        for key, members in left.items():
            kept = objects.get(key) or replace(self._objects[key], manifest={}, variants=None, members=())
            objects[key] = replace(kept, members=tuple(sorted({*kept.members, *members})))
        contexts = self._goal.contexts | {member: self._contexts[member] for _, member in self._left}
        return replace(self._goal, contexts=contexts, objects=objects, workloads=self._workloads, pending=None)
