"""Takes each release through its steps: the hooks before it, its objects, and the hooks after it."""

import time
from collections import deque
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from msgspec.structs import replace

from slackwater.errors import SlackwaterError
from slackwater.federation.model.inventory import Inventory, object_id
from slackwater.federation.model.marks import release_digest
from slackwater.federation.model.plan import Copy, HookRun, ObjectGoal, Release, Writes
from slackwater.kube.hooks import Event, hook_of, progress_of
from slackwater.text import grouped, listed
from slackwater.writers.applications.client import MemberClient, Prepared, without_ttl
from slackwater.writers.applications.members import POLL_SECONDS, SECONDS_TO_WAIT, Members

# Helm's default. A hook that an earlier run started is only looked at, so that a stuck one does not slow every run.
SECONDS_FOR_A_HOOK = 300.0


@dataclass
class _Steps:
    release: Release
    left: deque[HookRun | None]
    """`None` is the release's own objects."""
    stopped: set[str] = field(default_factory=set)
    """The members in which nothing more of it is done."""


class Hooks:
    def __init__(
        self,
        goals: Mapping[str, ObjectGoal],
        writes: Writes,
        members: Members,
        prepare: Callable[[str, str], Prepared],
    ) -> None:
        self.stopped: set[tuple[str, str]] = set()
        """Each member and namespace in which a release did not go out."""
        self._goals = goals
        self._writes = writes
        self._members = members
        self._prepare = prepare
        self._releases = {run.key: release for release in writes.releases for run in release.runs}
        self._events = {
            (run.key, member): run.event for each in writes.releases for run in each.runs for member in run.members
        }
        self._deadlines: dict[Copy, float] = {}
        self._started: set[Copy] = set()
        self._done: set[Copy] = set()

    def record_debts(self, inventory_of: Callable[[MemberClient], Inventory]) -> None:
        """Record the hooks before any is run. Once the release is written, only this says that one is still due."""
        due = {copy: event for copy, event in self._events.items() if self._can_run(copy)}
        first = {run.key for release in self._writes.releases for run in release.before if run.event is Event.UPGRADE}
        migrating = grouped((object_id(key), member) for key, member in due if key in first)

        def with_debts(client: MemberClient) -> Inventory:
            old = inventory_of(client)
            own = {object_id(key): event for (key, member), event in due.items() if member == client.member}
            owing = {
                short: tuple(sorted({*members, *old.unmigrated.get(short, ())})) for short, members in migrating.items()
            }
            ids = " ".join([*old.objects.split(), *(short for short in own if short not in old.objects)])
            return replace(old, objects=ids, owed=old.owed | own, unmigrated=old.unmigrated | owing)

        if due:
            self._members.record(with_debts)

    def with_debts_left(self, wanted: Inventory, client: MemberClient) -> Inventory:
        """Add what is still owed to the inventory that the update ends with."""
        if not ((old := client.inventory) and (old.owed or old.unmigrated)):
            return wanted
        opened = {member: other.inventory for member, other in self._members.clients.copy().items()}

        def may_owe(short: str, member: str) -> bool:
            inventory = opened.get(member)
            return short in inventory.owed if inventory else member in wanted.roster.members

        owing = {
            short: tuple(each for each in members if may_owe(short, each)) for short, members in old.unmigrated.items()
        }
        return replace(
            wanted,
            owed={short: event for short, event in old.owed.items() if short in wanted.objects},
            unmigrated={short: members for short, members in owing.items() if members},
        )

    def run(self, apply: Callable[[Collection[Copy]], None]) -> None:
        active = [_Steps(release, deque([*release.before, None, *release.after])) for release in self._writes.releases]
        # A hook that is to follow its release must be known to be able to.
        for steps in active:
            for run in steps.release.runs:
                self._stop(steps, run, {member for member in run.members if not self._can_run((run.key, member))})
        while active:
            before = sum(len(steps.left) for steps in active)
            self._write([steps for steps in active if steps.left[0] is None], apply)
            self._take_hooks_further([(steps, head) for steps in active if steps.left and (head := steps.left[0])])
            if before == sum(len(steps.left) for steps in active):
                time.sleep(POLL_SECONDS)
            active = [steps for steps in active if steps.left]

    def _can_run(self, copy: Copy) -> bool:
        key, member = copy
        is_planned = member in self._writes.objects.get(key, ())
        return is_planned and member in self._members.clients and copy not in self._members.failed

    def _write(self, due: list[_Steps], apply: Callable[[Collection[Copy]], None]) -> None:
        failed = self._members.failed
        for steps in due:
            failed.update(copy for copy in steps.release.waiting if copy[1] in steps.stopped)
        apply([copy for steps in due for copy in steps.release.waiting])
        for steps in due:
            steps.left.popleft()
            steps.stopped.update(member for key, member in failed if key in steps.release.keys)
            namespaces = {self._goals[key].namespace for key in steps.release.keys} - {""}
            self.stopped.update((member, namespace) for namespace in namespaces for member in steps.stopped)

    def _take_hooks_further(self, heads: list[tuple[_Steps, HookRun]]) -> None:
        failed, done = self._members.failed, len(self._done)
        for steps, run in heads:
            # It also acts for the members that lack it.
            is_stopped = not steps.stopped.issubset(self._goals[run.key].members)
            failed.update((run.key, member) for member in run.members if is_stopped or member in steps.stopped)
        copies = {(run.key, member) for _, run in heads for member in run.members} - self._done - failed
        self._members.each(self._step, sorted(copies), "" if copies <= self._deadlines.keys() else "running the hook")
        if len(self._done) > done:
            self._record_payments()
        for steps, run in heads:
            if all((run.key, member) in self._done or (run.key, member) in failed for member in run.members):
                steps.left.popleft()
                self._stop(steps, run, {member for member in run.members if (run.key, member) not in self._done})

    def _stop(self, steps: _Steps, run: HookRun, unfinished: set[str]) -> None:
        """Stop the release where the hook has not succeeded, and in the members that rely on those."""
        if not unfinished:
            return
        everywhere = {member for key in steps.release.keys for member in self._goals[key].members}
        # A member that installs the release now runs no upgrade hook, and may use the database of those that do.
        independent = run.members if run.event is Event.UPGRADE else self._goals[run.key].members
        newly = (unfinished | everywhere.difference(independent)) - steps.stopped
        steps.stopped |= newly
        if None in steps.left and (held := sorted({where for _, where in steps.release.waiting if where in newly})):
            cause = f"its other changes are not made in {listed(held)} until that hook has succeeded"
            self._members.failures[f"the release of {run.key}"] = cause

    def _record_payments(self) -> None:
        paid = grouped((member, object_id(key)) for key, member in self._done)

        def without_paid(client: MemberClient) -> Inventory | None:
            if not (inventory := client.inventory):
                return None
            owed = {short: event for short, event in inventory.owed.items() if short not in paid.get(client.member, ())}
            return replace(inventory, owed=owed)

        self._members.record(without_paid)

    def _step(self, key: str, client: MemberClient) -> None:
        copy, goal = (key, client.member), self._goals[key]
        self._deadlines.setdefault(copy, time.monotonic() + SECONDS_TO_WAIT)
        goals = map(self._goals.__getitem__, self._releases[key].keys)
        release = release_digest(goals, client.member, stack=self._members.stack)
        found = client.read(goal)
        live = client.read_json(goal) if found else None
        if not (found and live):
            self._start(copy, client, release)
            return
        progress, metadata = progress_of(live), found.live.metadata
        is_current = found.is_managed and found.mark and found.mark.template == release
        # A commit since then is no reason to install twice.
        hook = hook_of(goal.manifest)
        is_once = self._events[copy] is Event.INSTALL and found.is_managed and hook and not hook.is_for(Event.UPGRADE)
        if progress.has_succeeded and (is_current or is_once):
            self._done.add(copy)
            return
        if is_current and progress.failure and not metadata.deletion_timestamp:
            raise SlackwaterError(f"the hook has failed: {progress.failure}; change the release, or delete it to retry")
        if not (is_current or progress.is_running or metadata.deletion_timestamp):
            self._delete(copy, client, metadata.uid)
            if not client.read(goal):
                self._start(copy, client, release)
        elif time.monotonic() >= self._deadlines[copy]:
            which = "the hook" if is_current else "the hook's run for an earlier release"
            raise SlackwaterError(f"{which} has not finished yet; the next run carries on from here")

    def _start(self, copy: Copy, client: MemberClient, release: str) -> None:
        """The Job is the record of its own result, so it gets no time to live."""
        key, member = copy
        if copy in self._started:
            raise SlackwaterError("someone deleted the hook before it had finished")
        prepared = self._prepare(key, member)
        mark = replace(prepared.mark, template=release)
        client.apply(key, self._goals[key], prepared._replace(manifest=without_ttl(prepared.manifest), mark=mark))
        self._started.add(copy)
        self._deadlines[copy] = time.monotonic() + SECONDS_FOR_A_HOOK

    def _delete(self, copy: Copy, client: MemberClient, uid: str) -> None:
        key, _ = copy
        listed_as = {(each.cluster_id, each.uid) for each in self._writes.removals.get(key, ()) if each.is_rerun}
        if (client.cluster_id, uid) not in listed_as:
            raise SlackwaterError("it has been started for another release since the plan; plan again")
        client.delete(self._goals[key], uid)
