"""Fails, before any write, the copies that Pulumi's state or a dry run shows to be wrong."""

from http import HTTPStatus

from slackwater.declaration.workloads import defined_kind
from slackwater.federation.members.roster import renamed
from slackwater.federation.model.plan import Copy, ObjectGoal
from slackwater.kube.api.client import ClusterError
from slackwater.kube.hooks import hook_of
from slackwater.kube.object_kinds import kind_named, short_key
from slackwater.text import listed
from slackwater.writers.applications.client import MemberClient
from slackwater.writers.applications.members import Members
from slackwater.writers.applications.work import Work

# A release that could not be tried waits for the next run. Else its hooks would count as owed by a member that is lost.
_UNANSWERED = (0, HTTPStatus.BAD_GATEWAY, HTTPStatus.GATEWAY_TIMEOUT)


class Preflight:
    def __init__(self, work: Work, members: Members) -> None:
        self._work = work
        self._members = members

    def run(self) -> None:
        self._refuse_second_copies()
        self._wait_for_strangers()
        self._try_releases()

    def _refuse_second_copies(self) -> None:
        """If no reachable member records where an object is, the planner takes it for a new one."""
        for key in (
            self._work.writes.objects.keys() & self._work.previous.objects.keys()
            if self._work.writes.unreachable
            else ()
        ):
            goal, old = self._work.objects[key], self._work.previous.objects[key]
            down = set(renamed(old.members, self._work.renames)).intersection(self._work.writes.unreachable)
            # A member that has left fleet.yaml is given up, unless a second copy would do harm.
            down -= set() if _must_not_run_twice(goal) else set(self._work.goal.departed)
            if goal.split and old.split:
                is_unknown = goal.split != old.split and goal.split.serial <= old.split.serial
            else:
                is_hook = kind_named(goal.kind_name).runs_once and hook_of(goal.manifest)
                is_unknown = goal.is_exclusive and not (down <= set(goal.members) or is_hook)
            if down and is_unknown:
                cause = f"it is left as it is: it is in {listed(sorted(down))}, and no reachable member knows that"
                self._members.failures[short_key(key)] = cause
                self._fail_everywhere(key)

    def _wait_for_strangers(self) -> None:
        """What must not run twice waits for the next plan, which will read the member that it is in."""
        strangers = self._work.strangers
        for key in self._work.writes.objects.keys() & self._work.previous.objects.keys() if strangers else ():
            goal = self._work.objects[key]
            if _must_not_run_twice(goal) and (
                holders := strangers.intersection(self._work.previous.objects[key].members)
            ):
                cause = f"it is left to the next run: it is in {listed(sorted(holders))}, which the plan has not read"
                self._members.failures[short_key(key)] = cause
                self._fail_everywhere(key)

    def _try_releases(self) -> None:
        """Try each manifest in one member. A release that would be refused in part is not begun."""
        keys = [key for release in self._work.writes.trials for key in release]
        # The dry run would be judged by the old definition.
        redefined = {found[0] for key in keys if (found := defined_kind(self._work.objects[key].manifest))}
        trials: dict[tuple[str, int], Copy] = {}
        # A member that is new to the release may lack its namespace, and then says nothing of the manifest.
        clients = self._members.clients
        opened = (copy for copy in self._work.to_apply if copy[1] in clients)
        for key, member in sorted(opened, key=lambda copy: not clients[copy[1]].has_recorded(copy[0])) if keys else ():
            if self._work.objects[key].kind_name not in redefined:
                trials.setdefault((key, id(self._work.objects[key].manifest_for(member))), (key, member))
        refused = {key: self._work.objects[key].namespace for key in self._work.writes.refused}

        def try_one(key: str, client: MemberClient) -> None:
            try:
                client.apply(key, self._work.objects[key], self._work.prepare(key, client.member), dry_run=True)
            except ClusterError as error:
                if _is_verdict(error) or error.status in _UNANSWERED:
                    refused[key] = self._work.objects[key].namespace
                    raise

        # A hook's Job is replaced, and not changed.
        tried = set(keys) - self._work.hook_keys
        self._members.each(try_one, [copy for copy in trials.values() if copy[0] in tried], "trying")
        for release in self._work.writes.trials:
            namespaces = {refused[key] for key in release if key in refused}
            shares_one = (
                key
                for key in release
                if {"", self._work.objects[key].namespace} & namespaces or not self._work.objects[key].namespace
            )
            if namespaces and (stopped := list(shares_one)):
                cause = f"{listed(list(map(short_key, stopped)))} are left as they are, so as not to half apply it"
                self._members.failures[f"the file of {short_key(min(refused.keys() & release))}"] = cause
                for key in stopped:
                    self._fail_everywhere(key)

    def _fail_everywhere(self, key: str) -> None:
        self._members.failed.update((key, member) for member in self._work.holders(key))


def _must_not_run_twice(goal: ObjectGoal) -> bool:
    is_job = goal.is_exclusive and kind_named(goal.kind_name).runs_once
    strategy = goal.manifest["spec"].get("strategy", {}) if goal.split and goal.split.total == 1 else {}
    return is_job or strategy.get("type") == "Recreate"


def _is_verdict(error: ClusterError) -> bool:
    """Any other refusal may only be for want of an object that the real run writes first."""
    is_invalid = error.status in (HTTPStatus.BAD_REQUEST, HTTPStatus.UNPROCESSABLE_ENTITY)
    return is_invalid or "failed to create typed patch object" in error.cause
