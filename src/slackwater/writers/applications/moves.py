"""Waits for what takes the place of a copy, and scales the members that replicas leave as far as that allows."""

import time
from collections.abc import Mapping
from contextlib import suppress

from msgspec.structs import replace

from slackwater.errors import SlackwaterError
from slackwater.federation.members.ownership import MemberObject
from slackwater.federation.model.plan import Copy, ObjectGoal, Split, Writes
from slackwater.federation.replicas.migration import counts_now, next_mark, own_count
from slackwater.text import grouped
from slackwater.writers.applications.client import MemberClient
from slackwater.writers.applications.members import POLL_SECONDS, SECONDS_TO_WAIT, Members

# Such a workload is down until its pod has stopped, so the run does not leave it to the next one as readily.
SECONDS_TO_STOP_FIRST = 120.0


class Moves:
    def __init__(self, goals: Mapping[str, ObjectGoal], writes: Writes, members: Members) -> None:
        self._goals = goals
        self._writes = writes
        self._members = members
        self._moving = {
            key: split
            for key in {*writes.objects, *writes.removals}
            if (split := goals[key].split) and goals[key].manifest
            if split.receivers or not split.shares.keys() >= set(writes.objects.get(key, ()))
        }
        removals = [(key, removal) for key, listed in writes.removals.items() for removal in listed]
        awaiting = ((key, removal) for key, removal in removals if removal.after and not removal.stops_first)
        self._successors = {(key, removal.member): removal.after for key, removal in awaiting}
        self._covering = {(key, removal.member) for key, removal in removals if key in self._moving}
        """The copies whose replicas have yet to be seen available elsewhere."""
        routed = (awaited for by_member in writes.routes.values() for awaited in by_member.values())
        self.unready = {successor for awaited in (*self._successors.values(), *routed) for successor in awaited}

    @property
    def involved(self) -> set[str]:
        holders = (member for key in self._moving for member in self._goals[key].members)
        return {*holders, *(member for _, member in self.unready)}

    def stand_in_unchanged(self) -> None:
        """A failover does not wait for a new manifest that is held back or refused, but scales the one that runs."""
        members = self._members
        held = sorted(copy for copy in members.failed if copy[1] in self._writes.objects.get(copy[0], ()))
        for key, member in held:
            goal, client = self._goals[key], members.clients.get(member)
            if not (client and (split := goal.split) and split.stand_ins and member in split.shares):
                continue
            # Its write has failed already, and that is reported.
            with suppress(SlackwaterError):
                copy = client.read(goal)
                if copy and copy.is_managed and (mark := copy.workload_mark) and mark.split.serial <= split.serial:
                    count = max(own_count(split, member, copy), copy.wanted)
                    client.scale(goal, copy, next_mark(mark, split, member, copy, count), count)

    def finish(self) -> set[Copy]:
        """Return the copies that must stay, although the plan lets them be removed."""
        began = time.monotonic()
        while True:
            self._look_at_successors()
            self._step()
            stops_first = any(split.stops_first for split in self._moving.values())
            is_late = time.monotonic() - began >= (SECONDS_TO_STOP_FIRST if stops_first else SECONDS_TO_WAIT)
            if is_late or not (self._moving or self.unready - self._members.failed):
                break
            time.sleep(POLL_SECONDS)
        waiting = {copy for copy, awaited in self._successors.items() if not self.unready.isdisjoint(awaited)}
        for key, member in sorted(waiting):
            successor, where = min(self.unready.intersection(self._successors[key, member]))
            self._members.warn(f"{key} stays in {member} until the {successor} is ready{where and f' in {where}'}")
        return waiting | self._covering

    def _look_at_successors(self) -> None:
        def look(key: str, client: MemberClient) -> None:
            if (found := client.read(self._goals[key])) and found.is_managed and found.is_ready:
                self.unready.discard((key, client.member))

        self._members.each(look, sorted(self.unready))

    def _step(self) -> None:
        found: dict[Copy, MemberObject] = {}

        def read(key: str, client: MemberClient) -> None:
            copy = client.read(self._goals[key])
            if copy and copy.is_in(self._moving[key], client.member):
                found[key, client.member] = copy

        holders = [(key, member) for key in self._moving for member in self._goals[key].members]
        self._members.each(read, [copy for copy in {*holders, *self._covering} if self._is_readable(copy)])
        by_key = grouped((key, (member, copy)) for (key, member), copy in found.items())
        for key, split in list(self._moving.items()):
            if not self._move(key, split, dict(by_key.get(key, ()))):
                del self._moving[key]

    def _is_readable(self, copy: Copy) -> bool:
        key, member = copy
        return key in self._moving and member in self._members.clients

    def _move(self, key: str, split: Split, copies: Mapping[str, MemberObject]) -> bool:
        """Return whether waiting may take it further."""
        goal, members = self._goals[key], self._members
        has_failed = any((key, member) in members.failed for member in split.shares)
        # A source that cannot be read or stopped may still run its pod.
        sources = {copy for copy in self._covering if copy[0] == key}
        sources.update((key, member) for member in self._writes.objects.get(key, ()))
        is_unseen = any(copy in members.failed or copy[1] not in members.clients for copy in sources)
        if split.stops_first and (has_failed or is_unseen):
            return False
        with_pods: set[str] = set()

        def look_for_pods(_: str, client: MemberClient) -> None:
            # A member that is being left has its old selector.
            if (live := client.read_json(goal)) and client.has_pods(key, replace(goal, manifest=live)):
                with_pods.add(client.member)

        members.each(look_for_pods, [(key, member) for member in copies if split.stops_first])
        with_pods.update(member for member in copies if (key, member) in members.failed)
        counts = counts_now(split, copies, with_pods=with_pods)
        self._covering -= {(key, member) for member in members.clients if member not in counts}

        def scale(_: str, client: MemberClient) -> None:
            copy, count = copies[client.member], counts[client.member]
            if copy.mark:
                mark = next_mark(copy.mark, split, client.member, copy, count)
                if mark != copy.mark or (count != copy.wanted and not copy.autoscaled):
                    client.scale(goal, copy, mark, count)

        is_current = {
            name: not (mark := copy.workload_mark) or mark.split.serial <= split.serial for name, copy in copies.items()
        }
        members.each(scale, [(key, member) for member in copies if member in counts and is_current[member]])
        final = {member: own_count(split, member, copies.get(member)) for member in split.shares}
        # Only the run that starts a move waits for it. Any other has just taken it as far as it can go.
        return counts != final and not has_failed and (key in self._writes.started or split.stops_first)
