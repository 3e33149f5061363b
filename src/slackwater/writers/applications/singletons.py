"""Stops a workload that must never run twice, just before it is created under another name."""

import time
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from slackwater.errors import SlackwaterError
from slackwater.federation.model.plan import Copy, ObjectGoal, Writes
from slackwater.writers.applications import moves
from slackwater.writers.applications.client import MemberClient
from slackwater.writers.applications.members import POLL_SECONDS, Members


class Singletons:
    def __init__(self, goals: Mapping[str, ObjectGoal], writes: Writes, members: Members) -> None:
        self._goals = goals
        self._members = members
        self._removals = {
            (key, removal.member): removal
            for key, listed in writes.removals.items()
            for removal in listed
            if removal.stops_first
        }
        self._stopped: set[Copy] = set()

    def stop_for(self, successors: Collection[Copy]) -> None:
        """A successor whose predecessor does not stop counts as failed."""
        members = self._members
        due = {copy for copy in successors if copy not in members.failed and copy[1] in members.clients}
        running = {copy for copy, removal in self._removals.items() if not due.isdisjoint(removal.after)}
        self._stopped |= running
        deadline = time.monotonic() + moves.SECONDS_TO_STOP_FIRST

        def stop(key: str, client: MemberClient) -> None:
            goal = self._goals[key]
            live = client.read_json(goal) if self._scale(key, client, 0) else None
            if not (live and client.has_pods(key, replace(goal, manifest=live))):
                running.discard((key, client.member))
            elif time.monotonic() >= deadline:
                raise SlackwaterError("its pod has not stopped, so its successor has not been started")

        while running - members.failed:
            members.each(stop, sorted(running))
            time.sleep(POLL_SECONDS if running - members.failed else 0)
        members.failed.update(successor for copy in running for successor in self._removals[copy].after)

    def finish(self) -> set[Copy]:
        """Start again those whose successors were not written, and return them."""
        members = self._members
        unreplaced = {copy for copy, removal in self._removals.items() if members.failed.issuperset(removal.after)}

        def restart(key: str, client: MemberClient) -> None:
            # A write that failed may yet have been made.
            opened = (copy for copy in self._removals[key, client.member].after if copy[1] in members.clients)
            if not any(members.clients[member].read(self._goals[successor]) for successor, member in opened):
                self._scale(key, client, 1)

        members.failed -= unreplaced
        members.each(restart, sorted(unreplaced & self._stopped))
        return unreplaced | (self._removals.keys() - self._stopped)

    def _scale(self, key: str, client: MemberClient, count: int) -> bool:
        """Return whether the object that the plan saw is still there."""
        goal, uid = self._goals[key], self._removals[key, client.member].uid
        found = client.read(goal)
        if not (found and found.workload_mark and found.is_managed and found.live.metadata.uid == uid):
            return False
        if found.wanted != count:
            client.scale(goal, found, found.workload_mark, count)
        return True
