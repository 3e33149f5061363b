"""Applies a stack's objects in the order in which they need each other, and then removes what the plan lists."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import partial
from http import HTTPStatus
from typing import Any

from msgspec.structs import replace

from slackwater.declaration.manifests import references_of
from slackwater.declaration.workloads import defined_kind
from slackwater.errors import PartlyWrittenError, SlackwaterError
from slackwater.federation.members.roster import renamed, renames_between, with_members
from slackwater.federation.model.inventory import Inventory, inventories, object_id
from slackwater.federation.model.marks import manifest_digest, object_mark
from slackwater.federation.model.outline import outline_of
from slackwater.federation.model.plan import ApplicationsGoal, Copy, InventoryPlan, ObjectGoal, Removal, Writes
from slackwater.kube.api.client import ClusterError, retrying_conflicts
from slackwater.kube.fields import with_live_field, without_fields
from slackwater.kube.hooks import hook_of
from slackwater.kube.manifests import Manifest, without_secrets
from slackwater.kube.object_kinds import kind_named, object_key, short_key
from slackwater.text import grouped, listed
from slackwater.writers.applications.client import MemberClient, Prepared, without_ttl
from slackwater.writers.applications.hooks import Hooks
from slackwater.writers.applications.members import SECONDS_TO_WAIT, Members, Phase, Report
from slackwater.writers.applications.moves import Moves
from slackwater.writers.applications.removals import Remover
from slackwater.writers.applications.routes import Routes
from slackwater.writers.applications.singletons import Singletons

# No later run would finish a destroy, so it waits longer for pods to stop.
_SECONDS_TO_DESTROY = 120.0
_MOST_FAILURES = 20


def apply_applications(
    goal: ApplicationsGoal, *, previous: ApplicationsGoal | None, progress: Report, warn: Report
) -> ApplicationsGoal:
    """Returns what is achieved. If a write fails the others are still made, and then this raises."""
    previous = previous or ApplicationsGoal(stack=goal.stack)
    if inherited := goal.inherited:
        roster = replace(previous.roster, members=inherited.roster.members | previous.roster.members)
        previous = replace(previous, roster=roster, objects=inherited.objects | previous.objects)
    members = Members(goal.roster.members, stack=goal.stack, only=goal.only, progress=progress, warn=warn)
    achieved = _Update(goal, previous, members).run()
    if members.failures:
        raise PartlyWrittenError(_describe(members.failures, goal.objects.values()), achieved=achieved)
    return achieved


def remove_applications(goal: ApplicationsGoal, *, progress: Report, warn: Report) -> None:
    """A destroy has no plan, and removes all that the state has. It raises if anything is left for a later try."""
    members = Members(goal.roster.members, stack=goal.stack, only=goal.only, progress=progress, warn=warn)
    members.open(goal.roster.members)
    gone = {key: replace(old, manifest={}, variants=None) for key, old in goal.objects.items()}
    copies = [(key, member) for key, old in gone.items() for member in old.members if member in goal.roster.members]
    removals: dict[str, list[Removal]] = defaultdict(list)

    def find(key: str, client: MemberClient) -> None:
        split, member = gone[key].split, client.member
        if (found := client.read(gone[key])) and found.is_in(split, member):
            is_release = found.was_adopted(split, member) or found.is_kept
            uid = found.live.metadata.uid
            removals[key].append(Removal(member=member, cluster_id=client.cluster_id, uid=uid, is_release=is_release))

    members.each(find, copies)
    remover = Remover(removals, gone, members, is_destroy=True)
    remover.remove(staying=(), seconds=_SECONDS_TO_DESTROY)
    holding = {member for _, member in (*remover.left, *members.failed)}
    members.record(lambda client: client.inventory if client.member in holding else None)
    for member in members.clients.keys() - holding:
        members.clients[member].delete_lease()
    if holding:
        failures = {
            name: cause for name, cause in members.failures.items() if name not in goal.roster.members.keys() - holding
        }
        raise SlackwaterError(_describe(failures, goal.objects.values()))


def strike_off(member: str, planned: InventoryPlan, *, stack: str) -> None:
    """Take a departed member off the others' rosters, so that no plan tries to read it again."""
    if member not in planned.departed:
        return
    others = {name: address for name, address in planned.roster.members.items() if name != member}
    roster = with_members(planned.roster, others, last=planned.roster)
    members = Members(others, stack=stack, only="", progress=lambda _: None, warn=lambda _: None)
    members.open(others.keys() - planned.unreachable)
    members.record(lambda client: client.inventory and replace(client.inventory, roster=roster))
    if not members.clients:
        raise SlackwaterError(_describe(members.failures, ()))


def _describe(failures: Mapping[str, str], goals: Iterable[ObjectGoal]) -> str:
    lines = [f"{subject}: {failure}" for subject, failure in sorted(failures.items())]
    more = [f"and {len(lines) - _MOST_FAILURES:,} more"] if len(lines) > _MOST_FAILURES else []
    return without_secrets("\n".join([*lines[:_MOST_FAILURES], *more]), goals)


class _Update:
    def __init__(self, goal: ApplicationsGoal, previous: ApplicationsGoal, members: Members) -> None:
        self._goal = goal
        self._previous = previous
        self._members = members
        self._writes = goal.pending or Writes()
        self._objects = self._writes.gone | goal.objects
        self._renames = renames_between(previous.roster.members, goal.roster.members)
        self._prepared: dict[int, Prepared] = {}
        self._unguarded: list[Copy] = []
        """The Jobs that were created without their time to live."""
        self._hooks = Hooks(self._objects, self._writes, members, self._prepare_hook)
        self._routes = Routes(self._objects, self._writes, members)
        self._singletons = Singletons(self._objects, self._writes, members)
        self._hook_keys = {run.key for release in self._writes.releases for run in release.runs}
        # A member that replicas leave keeps its manifest, and is only scaled.
        self._to_apply = [
            (key, member)
            for key, written in self._writes.objects.items()
            for member in written
            if not (split := self._objects[key].split) or member in split.shares
        ]

    def run(self) -> ApplicationsGoal:
        members, writes = self._members, self._writes
        moves = Moves(self._objects, writes, members)
        remover = Remover(writes.removals, self._objects, members)
        written = (member for names in writes.objects.values() for member in names)
        needed = {*writes.inventories, *written, *moves.involved, *(member for _, member in remover.left)}
        needed.update(member for key in writes.objects if self._objects[key].ignored for member in self._holders(key))
        needed.update(self._goal.roster.members.keys() - self._goal.departed if writes.releases else ())
        members.open(needed.difference(writes.unreachable))

        # 1. Write nothing that the state, or a dry run, shows to be wrong.
        self._refuse_second_copies()
        self._wait_for_strangers()
        self._try_releases()

        # 2. Record the kinds first, so that a plan finds the objects even if this run is killed.
        members.record(self._with_new_kinds)
        self._record_places()
        self._hooks.record_debts(lambda client: client.inventory or self._remembered(client.member))
        self._routes.grant_to_both()
        self._apply_around_hooks()

        # 3. Let the old go as the new becomes ready.
        moves.stand_in_unchanged()
        staying = self._singletons.finish() | moves.finish()
        switched = self._routes.due(moves.unready)
        members.each(self._apply, switched, "applying")
        staying |= self._left_git_in(self._hooks.stopped | self._routes.unswitched(switched), remover.left)
        pods_change = writes.objects or any(Phase.of(self._objects[key]) >= Phase.PODS for key in writes.removals)
        remover.remove(staying=staying, seconds=SECONDS_TO_WAIT if pods_change else 0)

        # 4. Record what is where.
        achieved = self._achieved(remover.left)
        self._record(achieved)
        return achieved

    def _apply_around_hooks(self) -> None:
        waiting = {copy for release in self._writes.releases for copy in release.waiting}
        others = [copy for copy in self._to_apply if copy not in waiting and copy[0] not in self._hook_keys]
        last = {copy for copy in others if waiting and not waiting.isdisjoint(self._references(copy))}
        self._apply_in_order([copy for copy in others if copy not in last])
        self._hooks.run(self._apply_in_order)
        self._apply_in_order(sorted(last))

    def _left_git_in(self, places: Collection[tuple[str, str]], copies: Iterable[Copy]) -> set[Copy]:
        """`places` are members and namespaces. An empty namespace stands for all."""
        gone = ((key, member) for key, member in copies if not self._objects[key].manifest)
        return {
            (key, member)
            for key, member in gone
            if (member, "") in places or (member, self._objects[key].namespace) in places
        }

    def _apply_in_order(self, due: Collection[Copy]) -> None:
        due = [copy for copy in due if copy not in self._routes.waiting]
        for phase in Phase if due else ():
            copies = [copy for copy in due if Phase.of(self._objects[copy[0]]) is phase]
            self._singletons.stop_for(copies)
            self._members.each(self._apply, copies, "applying")
            if phase is Phase.PODS:
                self._record_jobs(copies)

    def _references(self, copy: Copy) -> list[Copy]:
        key, member = copy
        goal = self._objects[key]
        references = references_of(goal.manifest_for(member))
        return [(object_key(each.kind, goal.namespace, each.name), member) for each in references]

    def _refuse_second_copies(self) -> None:
        """If no reachable member records where an object is, the planner takes it for a new one."""
        for key in self._writes.objects.keys() & self._previous.objects.keys() if self._writes.unreachable else ():
            goal, old = self._objects[key], self._previous.objects[key]
            down = set(renamed(old.members, self._renames)).intersection(self._writes.unreachable)
            # A member that has left fleet.yaml is given up, unless a second copy would do harm.
            down -= set() if _must_not_run_twice(goal) else set(self._goal.departed)
            if goal.split and old.split:
                is_unknown = goal.split != old.split and goal.split.serial <= old.split.serial
            else:
                is_hook = kind_named(goal.kind_name).runs_once and hook_of(goal.manifest)
                is_unknown = goal.is_exclusive and not (down <= set(goal.members) or is_hook)
            if down and is_unknown:
                cause = f"it is left as it is: it is in {listed(sorted(down))}, and no reachable member knows that"
                self._members.failures[short_key(key)] = cause
                self._fail_everywhere(key)

    @property
    def _strangers(self) -> set[str]:
        """The members that have left fleet.yaml, and that no member which the plan read remembers."""
        return self._previous.roster.members.keys() - self._goal.roster.members.keys() - self._renames.keys()

    def _wait_for_strangers(self) -> None:
        """What must not run twice waits for the next plan, which will read the member that it is in."""
        strangers = self._strangers
        for key in self._writes.objects.keys() & self._previous.objects.keys() if strangers else ():
            goal = self._objects[key]
            if _must_not_run_twice(goal) and (holders := strangers.intersection(self._previous.objects[key].members)):
                cause = f"it is left to the next run: it is in {listed(sorted(holders))}, which the plan has not read"
                self._members.failures[short_key(key)] = cause
                self._fail_everywhere(key)

    def _fail_everywhere(self, key: str) -> None:
        self._members.failed.update((key, member) for member in self._holders(key))

    def _try_releases(self) -> None:
        """Try each manifest in one member. A release that would be refused in part is not begun."""
        keys = [key for release in self._writes.trials for key in release]
        # The dry run would be judged by the old definition.
        redefined = {found[0] for key in keys if (found := defined_kind(self._objects[key].manifest))}
        trials: dict[tuple[str, int], Copy] = {}
        # A member that is new to the release may lack its namespace, and then says nothing of the manifest.
        clients = self._members.clients
        opened = (copy for copy in self._to_apply if copy[1] in clients)
        for key, member in sorted(opened, key=lambda copy: not clients[copy[1]].has_recorded(copy[0])) if keys else ():
            if self._objects[key].kind_name not in redefined:
                trials.setdefault((key, id(self._objects[key].manifest_for(member))), (key, member))
        refused = {key: self._objects[key].namespace for key in self._writes.refused}

        def try_one(key: str, client: MemberClient) -> None:
            try:
                client.apply(key, self._objects[key], self._prepare(key, client.member), dry_run=True)
            except ClusterError as error:
                if _is_verdict(error):
                    refused[key] = self._objects[key].namespace
                    raise

        # A hook's Job is replaced, and not changed.
        tried = set(keys) - self._hook_keys
        self._members.each(try_one, [copy for copy in trials.values() if copy[0] in tried], "trying")
        for release in self._writes.trials:
            namespaces = {refused[key] for key in release if key in refused}
            shares_one = (
                key
                for key in release
                if {"", self._objects[key].namespace} & namespaces or not self._objects[key].namespace
            )
            if namespaces and (stopped := list(shares_one)):
                cause = f"{listed(list(map(short_key, stopped)))} are left as they are, so as not to half apply it"
                self._members.failures[f"the file of {short_key(min(refused.keys() & release))}"] = cause
                for key in stopped:
                    self._fail_everywhere(key)

    def _with_new_kinds(self, client: MemberClient) -> Inventory | None:
        goals = (self._objects[key] for key, member in self._to_apply if member == client.member)
        listed_goals = (goal for goal in goals if not kind_named(goal.kind_name).read_as)
        if not (needed := {(f"{goal.api_version} {goal.kind}", goal.namespace) for goal in listed_goals}):
            return client.inventory
        old = client.inventory or self._remembered(client.member)
        recorded = {(kind, namespace) for kind, namespaces in old.kinds.items() for namespace in namespaces}
        return replace(old, kinds=grouped(sorted(needed | recorded)))

    def _record_places(self) -> None:
        """If this run is killed and a member then lost, the others must know of a new object there."""
        goal = self._goal
        written = {key for key, member in self._to_apply if (key, member) not in self._members.failed}
        if not (new := {key: goal.objects[key] for key in written - self._previous.objects.keys()}):
            return
        wanted = inventories(new, goal.roster, stack=goal.stack, departed=goal.departed)

        def with_places(client: MemberClient) -> Inventory | None:
            places = wanted.get(client.member)
            if not (places and (places.placements or places.splits)):
                return client.inventory
            old = client.inventory or self._remembered(client.member)
            return replace(old, placements=old.placements | places.placements, splits=old.splits | places.splits)

        self._members.record(with_places)

    def _remembered(self, member: str) -> Inventory:
        """Return a new inventory. If the last one was lost, the state still knows which Jobs have been started."""
        address = self._previous.roster.members.get(member)
        is_same_cluster = address and address.cluster_id == self._goal.roster.members[member].cluster_id
        started = (key for key, old in self._previous.objects.items() if member in old.members and is_same_cluster)
        ids = (object_id(key) for key in sorted(started) if kind_named(key.partition(" ")[0]).runs_once)
        return Inventory(stack=self._goal.stack, objects=" ".join(ids), roster=self._goal.roster)

    def _prepare(self, key: str, member: str) -> Prepared:
        manifest = self._objects[key].manifest_for(member)
        if id(manifest) not in self._prepared:
            stack = self._goal.stack
            managed = without_fields(manifest, self._objects[key].ignored)
            mark = object_mark(key, manifest, manifest_digest(managed, stack=stack), stack=stack)
            self._prepared[id(manifest)] = Prepared(_without_empty_bundles(manifest), mark, outline_of(managed))
        return self._prepared[id(manifest)]

    def _apply(self, key: str, client: MemberClient) -> None:
        goal, prepared = self._objects[key], self._prepare(key, client.member)
        self._require_references(key, client.member)
        runs_once = kind_named(goal.kind_name).runs_once
        has_run = runs_once and client.has_recorded(key)
        # Were it cleaned up before the inventory has it, a run that is killed here would start it again.
        if runs_once and not has_run and (manifest := without_ttl(prepared.manifest)) is not prepared.manifest:
            prepared = Prepared(manifest, replace(prepared.mark, digest=""), outline="")
            self._unguarded.append((key, client.member))
        if goal.ignored and not client.read(goal):
            prepared = prepared._replace(manifest=self._with_fields_in_use(key, client.member, prepared.manifest))
        retrying_conflicts(partial(client.apply, key, goal, prepared, creates=not has_run))

    def _with_fields_in_use(self, key: str, member: str, manifest: Manifest) -> Manifest:
        """Start a further copy with the live values of the ignored fields, which may be nowhere else."""
        goal = self._objects[key]
        for holder in sorted(self._holders(key) & self._members.clients.keys()):
            client = self._members.clients[holder]
            if (found := client.read(goal)) and found.is_managed and (live := client.read_json(goal)):
                declared = goal.manifest_for(member)
                for path in goal.ignored:
                    # An override may give each member a value of its own.
                    if with_live_field(declared, goal.manifest_for(holder), path) == declared:
                        manifest = with_live_field(manifest, live, path)
                break
        return manifest

    def _holders(self, key: str) -> set[str]:
        return {*self._objects[key].members, *(removal.member for removal in self._writes.removals.get(key, ()))}

    def _require_references(self, key: str, member: str) -> None:
        failed = self._members.failed
        if failed and (lacking := failed.intersection(self._references((key, member)))):
            kind, _, name = min(lacking)[0].partition(" ")
            raise SlackwaterError(f"it is left as it is, since the {kind} {name.rpartition('/')[2]} failed")

    def _prepare_hook(self, key: str, member: str) -> Prepared:
        self._require_references(key, member)
        return self._prepare(key, member)

    def _record_jobs(self, applied: Iterable[Copy]) -> None:
        made = (copy for copy in applied if copy not in self._members.failed)
        started = grouped((member, key) for key, member in made if kind_named(self._objects[key].kind_name).runs_once)

        def with_jobs(client: MemberClient) -> Inventory | None:
            new = [object_id(key) for key in started.get(client.member, ()) if not client.has_recorded(key)]
            if not (new and client.inventory):
                return client.inventory
            return replace(client.inventory, objects=" ".join([*client.inventory.objects.split(), *new]))

        if started:
            self._members.record(with_jobs)
            self._members.each(self._apply, list(self._unguarded))

    def _achieved(self, left: Iterable[Copy]) -> ApplicationsGoal:
        goal, previous = self._goal, self._previous
        objects = {
            key: replace(each, first_counts={}) if each.first_counts else each for key, each in goal.objects.items()
        }
        for key in {key for key, _ in self._members.failed} & objects.keys() & previous.objects.keys():
            # No member may have the new split, and a later plan must not be judged by it.
            old = previous.objects[key]
            if old.split and objects[key].split:
                members = tuple(sorted({*objects[key].members, *renamed(old.members, self._renames)}))
                objects[key] = replace(objects[key], split=old.split, members=members)

        # The plan could not see these members, so the state goes on saying what they may have.
        strangers = self._strangers
        failing = goal.roster.members.keys() & self._members.failures.keys()
        unseen = {*self._writes.unreachable, *strangers, *failing}
        remaining = grouped(left)
        for key, old in previous.objects.items() if unseen else ():
            if holders := unseen.intersection(renamed(old.members, self._renames)):
                remaining.setdefault(key, []).extend(holders)
        for key, holding in remaining.items():
            kept = objects.get(key) or replace(
                self._objects.get(key) or previous.objects[key], manifest={}, variants=None, members=(), split=None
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

    def _record(self, achieved: ApplicationsGoal) -> None:
        members = self._members
        if achieved.roster != self._goal.roster:
            members.open(achieved.roster.members.keys() - self._writes.unreachable)
        failed = ((key, members.clients.get(member), member) for key, member in members.failed)
        unconfirmed = {(key, member) for key, client, member in failed if not (client and client.has_recorded(key))}
        wanted = inventories(
            achieved.objects, achieved.roster, stack=achieved.stack, departed=achieved.departed, unconfirmed=unconfirmed
        )
        members.record(lambda client: (new := wanted.get(client.member)) and self._hooks.with_debts_left(new, client))


def _must_not_run_twice(goal: ObjectGoal) -> bool:
    is_job = goal.is_exclusive and kind_named(goal.kind_name).runs_once
    strategy = goal.manifest["spec"].get("strategy", {}) if goal.split and goal.split.total == 1 else {}
    return is_job or strategy.get("type") == "Recreate"


def _stays_behind(goal: ObjectGoal) -> bool:
    """A Job is not taken out of a member that leaves. Its members are kept only so that it does not run again."""
    return bool(goal.manifest) and kind_named(goal.kind_name).runs_once


def _is_verdict(error: ClusterError) -> bool:
    """Any other refusal may only be for want of an object that the real run writes first."""
    is_invalid = error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
    return is_invalid or "failed to create typed patch object" in error.cause


def _without_empty_bundles(manifest: Manifest) -> Manifest:
    """A chart leaves `caBundle` empty for an injector to fill in, and applying that would erase its work."""

    def pruned(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: pruned(item) for key, item in value.items() if item != "" or key != "caBundle"}
        return list(map(pruned, value)) if isinstance(value, list) else value

    is_injected = manifest["kind"].endswith(("WebhookConfiguration", "APIService", "CustomResourceDefinition"))
    return pruned(manifest) if is_injected else manifest
