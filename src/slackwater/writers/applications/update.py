"""Applies a stack's objects in the order in which they need each other, and then removes what the plan lists."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from functools import partial

from msgspec.structs import replace

from slackwater.errors import PartlyWrittenError, SlackwaterError
from slackwater.federation.members.roster import with_members
from slackwater.federation.model.plan import ApplicationsGoal, Copy, InventoryPlan, ObjectGoal, Removal
from slackwater.kube.api.client import retrying_conflicts
from slackwater.kube.fields import with_live_field
from slackwater.kube.manifests import Manifest, without_secrets
from slackwater.kube.object_kinds import kind_named
from slackwater.writers.applications.client import MemberClient, Prepared, without_ttl
from slackwater.writers.applications.hooks import Hooks
from slackwater.writers.applications.members import SECONDS_TO_WAIT, Members, Phase, Report
from slackwater.writers.applications.moves import Moves
from slackwater.writers.applications.preflight import Preflight
from slackwater.writers.applications.records import Records
from slackwater.writers.applications.removals import Remover
from slackwater.writers.applications.routes import Routes
from slackwater.writers.applications.singletons import Singletons
from slackwater.writers.applications.work import Work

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
    achieved = _Update(Work(goal, previous), members).run()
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
    def __init__(self, work: Work, members: Members) -> None:
        self._work = work
        self._members = members
        self._records = Records(work, members)
        self._hooks = Hooks(work.objects, work.writes, members, self._prepare_hook)
        self._routes = Routes(work.objects, work.writes, members)
        self._singletons = Singletons(work.objects, work.writes, members)
        self._unguarded: list[Copy] = []
        """The Jobs that were created without their time to live."""

    def run(self) -> ApplicationsGoal:
        members, writes = self._members, self._work.writes
        moves = Moves(self._work.objects, writes, members)
        remover = Remover(writes.removals, self._work.objects, members)
        written = (member for names in writes.objects.values() for member in names)
        needed = {*writes.inventories, *written, *moves.involved, *(member for _, member in remover.left)}
        needed.update(
            member for key in writes.objects if self._work.objects[key].ignored for member in self._work.holders(key)
        )
        needed.update(self._work.goal.roster.members.keys() - self._work.goal.departed if writes.releases else ())
        members.open(needed.difference(writes.unreachable))

        # 1. Write nothing that the state, or a dry run, shows to be wrong.
        Preflight(self._work, members).run()

        # 2. Write what is new or has changed.
        self._records.begin()
        self._hooks.record_debts(self._records.inventory_of)
        self._routes.grant_to_both()
        self._apply_around_hooks()

        # 3. Let the old go as the new becomes ready.
        moves.stand_in_unchanged()
        staying = self._singletons.finish() | moves.finish()
        switched = self._routes.due(moves.unready)
        members.each(self._apply, switched, "applying")
        staying |= self._left_git_in(self._hooks.stopped | self._routes.unswitched(switched), remover.left)
        pods_change = writes.objects or any(Phase.of(self._work.objects[key]) >= Phase.PODS for key in writes.removals)
        remover.remove(staying=staying, seconds=SECONDS_TO_WAIT if pods_change else 0)

        # 4. Record what is where.
        achieved = self._records.achieved(remover.left)
        self._records.finish(achieved, self._hooks)
        return achieved

    def _apply_around_hooks(self) -> None:
        waiting = {copy for release in self._work.writes.releases for copy in release.waiting}
        others = [copy for copy in self._work.to_apply if copy not in waiting and copy[0] not in self._work.hook_keys]
        last = {copy for copy in others if waiting and not waiting.isdisjoint(self._work.references(copy))}
        self._apply_in_order([copy for copy in others if copy not in last])
        self._hooks.run(self._apply_in_order)
        self._apply_in_order(sorted(last))

    def _left_git_in(self, places: Collection[tuple[str, str]], copies: Iterable[Copy]) -> set[Copy]:
        """`places` are members and namespaces. An empty namespace stands for all."""
        gone = ((key, member) for key, member in copies if not self._work.objects[key].manifest)
        return {
            (key, member)
            for key, member in gone
            if (member, "") in places or (member, self._work.objects[key].namespace) in places
        }

    def _apply_in_order(self, due: Collection[Copy]) -> None:
        due = [copy for copy in due if copy not in self._routes.waiting]
        for phase in Phase if due else ():
            copies = [copy for copy in due if Phase.of(self._work.objects[copy[0]]) is phase]
            self._singletons.stop_for(copies)
            self._members.each(self._apply, copies, "applying")
            if phase is Phase.PODS:
                self._records.record_jobs(copies)
                unguarded, self._unguarded = self._unguarded, []
                self._members.each(self._apply, unguarded)

    def _apply(self, key: str, client: MemberClient) -> None:
        goal, prepared = self._work.objects[key], self._work.prepare(key, client.member)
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
        goal = self._work.objects[key]
        for holder in sorted(self._work.holders(key) & self._members.clients.keys()):
            client = self._members.clients[holder]
            if (found := client.read(goal)) and found.is_managed and (live := client.read_json(goal)):
                declared = goal.manifest_for(member)
                for path in goal.ignored:
                    # An override may give each member a value of its own.
                    if with_live_field(declared, goal.manifest_for(holder), path) == declared:
                        manifest = with_live_field(manifest, live, path)
                break
        return manifest

    def _require_references(self, key: str, member: str) -> None:
        failed = self._members.failed
        if failed and (lacking := failed.intersection(self._work.references((key, member)))):
            kind, _, name = min(lacking)[0].partition(" ")
            raise SlackwaterError(f"it is left as it is, since the {kind} {name.rpartition('/')[2]} failed")

    def _prepare_hook(self, key: str, member: str) -> Prepared:
        self._require_references(key, member)
        return self._work.prepare(key, member)
