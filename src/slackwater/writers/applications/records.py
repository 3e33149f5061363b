"""Keeps the inventories ahead of an update's writes, and works out what Pulumi's state is to hold afterwards."""

from collections.abc import Iterable

from msgspec.structs import replace

from slackwater.federation.members.roster import renamed, with_members
from slackwater.federation.model.inventory import Inventory, inventories, object_id
from slackwater.federation.model.plan import ApplicationsGoal, Copy, ObjectGoal
from slackwater.kube.object_kinds import kind_named
from slackwater.text import grouped
from slackwater.writers.applications.client import MemberClient
from slackwater.writers.applications.hooks import Hooks
from slackwater.writers.applications.members import Members
from slackwater.writers.applications.work import Work


class Records:
    def __init__(self, work: Work, members: Members) -> None:
        self._work = work
        self._members = members

    def begin(self) -> None:
        """Record the kinds and places first, so that a plan finds the objects even if this run is killed."""
        self._members.record(self._with_new_kinds)
        self._record_places()

    def inventory_of(self, client: MemberClient) -> Inventory:
        return client.inventory or self._remembered(client.member)

    def record_jobs(self, applied: Iterable[Copy]) -> None:
        made = (copy for copy in applied if copy not in self._members.failed)
        started = grouped(
            (member, key) for key, member in made if kind_named(self._work.objects[key].kind_name).runs_once
        )

        def with_jobs(client: MemberClient) -> Inventory | None:
            new = [object_id(key) for key in started.get(client.member, ()) if not client.has_recorded(key)]
            if not (new and client.inventory):
                return client.inventory
            return replace(client.inventory, objects=" ".join([*client.inventory.objects.split(), *new]))

        if started:
            self._members.record(with_jobs)

    def achieved(self, left: Iterable[Copy]) -> ApplicationsGoal:
        goal, previous = self._work.goal, self._work.previous
        objects = {
            key: replace(each, first_counts={}) if each.first_counts else each for key, each in goal.objects.items()
        }
        for key in {key for key, _ in self._members.failed} & objects.keys() & previous.objects.keys():
            # No member may have the new split, and a later plan must not be judged by it.
            old = previous.objects[key]
            if old.split and objects[key].split:
                members = tuple(sorted({*objects[key].members, *renamed(old.members, self._work.renames)}))
                objects[key] = replace(objects[key], split=old.split, members=members)

        # The plan could not see these members, so the state goes on saying what they may have.
        strangers = self._work.strangers
        failing = goal.roster.members.keys() & self._members.failures.keys()
        unseen = {*self._work.writes.unreachable, *strangers, *failing}
        remaining = grouped(left)
        for key, old in previous.objects.items() if unseen else ():
            if holders := unseen.intersection(renamed(old.members, self._work.renames)):
                remaining.setdefault(key, []).extend(holders)
        for key, holding in remaining.items():
            kept = objects.get(key) or replace(
                self._work.objects.get(key) or previous.objects[key], manifest={}, variants=None, members=(), split=None
            )
            objects[key] = replace(kept, members=tuple(sorted({*kept.members, *holding})))

        # A departed member stays on the roster for as long as it has anything.
        in_use = {member for kept in objects.values() if not _stays_behind(kept) for member in kept.members}
        departed = sorted(member for member in (*goal.departed, *strangers) if member in in_use)
        for member in sorted(strangers & in_use):
            self._members.warn(f"{member} has left fleet.yaml unseen by the plan, so the next plan removes its objects")
        known = previous.roster.members | goal.roster.members
        staying = {member: known[member] for member in (*goal.roster.members.keys() - goal.departed, *departed)}
        roster = with_members(goal.roster, staying, last=goal.roster)
        return ApplicationsGoal(
            stack=goal.stack, only=goal.only, roster=roster, departed=tuple(departed), objects=objects
        )

    def finish(self, achieved: ApplicationsGoal, hooks: Hooks) -> None:
        members = self._members
        if achieved.roster != self._work.goal.roster:
            members.open(achieved.roster.members.keys() - self._work.writes.unreachable)
        failed = ((key, members.clients.get(member), member) for key, member in members.failed)
        unconfirmed = {(key, member) for key, client, member in failed if not (client and client.has_recorded(key))}
        wanted = inventories(
            achieved.objects, achieved.roster, stack=achieved.stack, departed=achieved.departed, unconfirmed=unconfirmed
        )
        members.record(lambda client: (new := wanted.get(client.member)) and hooks.with_debts_left(new, client))

    def _with_new_kinds(self, client: MemberClient) -> Inventory | None:
        goals = (self._work.objects[key] for key, member in self._work.to_apply if member == client.member)
        listed_goals = (goal for goal in goals if not kind_named(goal.kind_name).read_as)
        if not (needed := {(f"{goal.api_version} {goal.kind}", goal.namespace) for goal in listed_goals}):
            return client.inventory
        old = self.inventory_of(client)
        recorded = {(kind, namespace) for kind, namespaces in old.kinds.items() for namespace in namespaces}
        return replace(old, kinds=grouped(sorted(needed | recorded)))

    def _record_places(self) -> None:
        """If this run is killed and a member then lost, the others must know of a new object there."""
        goal = self._work.goal
        written = {key for key, member in self._work.to_apply if (key, member) not in self._members.failed}
        if not (new := {key: goal.objects[key] for key in written - self._work.previous.objects.keys()}):
            return
        wanted = inventories(new, goal.roster, stack=goal.stack, departed=goal.departed)

        def with_places(client: MemberClient) -> Inventory | None:
            places = wanted.get(client.member)
            if not (places and (places.placements or places.splits)):
                return client.inventory
            old = self.inventory_of(client)
            return replace(old, placements=old.placements | places.placements, splits=old.splits | places.splits)

        self._members.record(with_places)

    def _remembered(self, member: str) -> Inventory:
        """Return a new inventory. If the last one was lost, the state still knows which Jobs have been started."""
        address = self._work.previous.roster.members.get(member)
        is_same_cluster = address and address.cluster_id == self._work.goal.roster.members[member].cluster_id
        started = (key for key, old in self._work.previous.objects.items() if member in old.members and is_same_cluster)
        ids = (object_id(key) for key in sorted(started) if kind_named(key.partition(" ")[0]).runs_once)
        return Inventory(stack=self._work.goal.stack, objects=" ".join(ids), roster=self._work.goal.roster)


def _stays_behind(goal: ObjectGoal) -> bool:
    """A Job is not taken out of a member that leaves. Its members are kept only so that it does not run again."""
    return bool(goal.manifest) and kind_named(goal.kind_name).runs_once
