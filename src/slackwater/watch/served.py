"""Remembers each release as it last ran, so that it can fail over while git's newer version cannot be applied."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import count
from typing import NamedTuple

from msgspec.structs import replace

from slackwater.changes import Cause, Change, Target
from slackwater.declaration.git import Commit
from slackwater.declaration.model import Declaration
from slackwater.declaration.workloads import DeclaredObject
from slackwater.errors import SlackwaterError
from slackwater.federation.model.plan import PRESENT, ObjectPlan
from slackwater.kube.hooks import Event
from slackwater.plan.model import Plan
from slackwater.text import grouped
from slackwater.watch.source import Revision


class _Version(NamedTuple):
    commit: Commit | None
    objects: list[DeclaredObject]
    successors: frozenset[str] = frozenset()
    """For a workload that has left git, the keys that may be its new name."""


class ServedReleases:
    """A release goes by the keys of its workloads that can fail over, since files have no lasting identity."""

    def __init__(self) -> None:
        self._in_place: dict[str, _Version] = {}
        self._behind: dict[str, _Version] = {}
        """Those of which a newer version has had an error, or has been part of a run that failed."""

    @property
    def commits(self) -> dict[str, Commit]:
        """What another watcher needs to know. It could not tell a renamed workload from one that was removed."""
        declared = ((key, version) for key, version in sorted(self._behind.items()) if not version.successors)
        return {key: version.commit for key, version in declared if version.commit}

    def learn(self, commits: Mapping[str, Commit], load: Callable[[Commit], Revision]) -> None:
        unknown = grouped((commit, key) for key, commit in commits.items() if key not in self._behind)
        for commit, keys in unknown.items():
            with suppress(SlackwaterError):
                releases = _releases(load(commit).declaration)
                self._behind |= {key: _Version(commit, releases[key]) for key in keys if key in releases}

    def note(self, revision: Revision, planned: Plan, *, is_applied: bool = False, has_failed: bool = False) -> None:
        """`is_applied` says that the plan has just been written, and `has_failed` that its revision's last run did."""
        releases = _releases(revision.declaration)
        reachable = {name for name, cluster in planned.clusters.items() if not cluster.unreachable}
        troubled = set()
        for key, objects in releases.items():
            plans = [planned.objects[declared.key] for declared in objects]
            has_errors = any(object_plan.errors or object_plan.refusals for object_plan in plans)
            is_current = is_applied or not any(change.cause is Cause.DECLARATION for change in _changes(plans))
            workload = planned.objects[key]
            seen_in = reachable.intersection(workload.goal.members).difference(() if is_applied else workload.written)
            if seen_in and is_current and not has_errors:
                self._forget(key)
                self._in_place[key] = _Version(revision.commit, objects)
            elif has_errors or has_failed:
                troubled.add(key)
                if (last := self._in_place.get(key)) and last.objects != objects:
                    self._behind.setdefault(key, last)

        newcomers = releases.keys() - self._in_place.keys()
        for key in (self._in_place.keys() | self._behind.keys()) - releases.keys():
            if key in self._behind and self._behind[key].successors & newcomers:
                continue
            last = self._behind.pop(key, None) or self._in_place[key]
            if not (key in planned.objects and _awaits_a_successor(planned.objects[key], reachable)):
                self._forget(key)
            elif successors := frozenset(troubled & newcomers):
                self._behind[key] = last._replace(successors=successors)

    def as_served(self, declaration: Declaration) -> Declaration | None:
        """Return the declaration with each release that is behind as it last ran, or `None` if there is none."""
        releases = _releases(declaration) if self._behind else {}
        # Another watcher may have recorded a workload that has since been removed.
        self._behind = {key: version for key, version in self._behind.items() if key in releases or version.successors}
        if not self._behind:
            return None
        replaced = {releases[key][0].application for key in self._behind.keys() & releases.keys()}
        objects = {declared.key: declared for declared in declaration.objects if declared.application not in replaced}
        unused = count(max((declared.application for declared in declaration.objects), default=0) + 1)
        for version in self._behind.values():
            application = next(unused)
            for declared in version.objects:
                objects.setdefault(declared.key, replace(declared, application=application))
        return replace(declaration, objects=tuple(objects[key] for key in sorted(objects)))

    def confirm(self, declaration: Declaration, as_served: Plan) -> bool:
        """Return whether the plan undoes nothing. If it does, correct the versions, which must be planned again.

        A refused release may have been applied in part, and those objects count as git has them now.
        """
        releases = _releases(declaration)
        newest = {declared.key: declared for declared in declaration.objects}
        is_confirmed = True
        for key, version in list(self._behind.items()):
            objects = {declared.key: declared for declared in version.objects}
            keys = objects.keys() | {declared.key for declared in releases.get(key, ())}
            new_in = _created_in(as_served.objects[key])
            ahead = [
                other
                for other in keys & as_served.objects.keys()
                if _rolls_back(as_served.objects[other], is_declared=other in newest, new_in=new_in)
            ]
            # With no record of its split, a workload that has left git would be installed anew.
            split = as_served.objects[key].goal.split
            if version.successors and new_in and not (split and split.stand_ins):
                ahead.append(key)
            if not ahead:
                continue
            is_confirmed = False
            corrected = {other: declared for other, declared in objects.items() if other not in ahead}
            corrected |= {other: newest[other] for other in ahead if other in newest}
            if key in ahead or corrected == objects:
                self._forget(key)
            else:
                self._behind[key] = version._replace(objects=list(corrected.values()))
        return is_confirmed

    def has_moves(self, as_served: Plan) -> bool:
        """Whether replicas of a release that is behind are to move."""
        objects = as_served.written.objects
        return any(_has_moves(objects[key]) for key in self._behind.keys() & objects.keys())

    def _forget(self, key: str) -> None:
        self._in_place.pop(key, None)
        self._behind.pop(key, None)


def _releases(declaration: Declaration) -> dict[str, list[DeclaredObject]]:
    if not declaration.can_fail_over:
        return {}
    by_application = grouped((declared.application, declared) for declared in declaration.objects)
    workloads = (declared for declared in declaration.objects if declared.can_fail_over)
    return {workload.key: by_application[workload.application] for workload in workloads}


def _changes(plans: Iterable[ObjectPlan]) -> Iterator[Change]:
    return (shared.change for planned in plans for shared in planned.shared_changes)


def _awaits_a_successor(planned: ObjectPlan, reachable: set[str]) -> bool:
    if not planned.removed or planned.held:
        return False
    return any(removal.after for removal in planned.removals) or not reachable.isdisjoint(planned.goal.members)


def _created_in(workload: ObjectPlan) -> set[str]:
    changes = (shared for shared in workload.shared_changes if shared.change.target is Target.REPLICAS)
    return {member for shared in changes if shared.change.old is None for member in shared.members}


def _rolls_back(planned: ObjectPlan, *, is_declared: bool, new_in: set[str]) -> bool:
    """Whether it would undo what a newer commit has done.

    `is_declared` says that the newest commit has the object, and `new_in` are the members that get its workload.
    """
    upgraded = {member for member, event in planned.due.items() if event is Event.UPGRADE}
    if planned.removed or planned.rolls_out or upgraded - new_in:
        return True
    if any(map(_takes_away, _changes([planned]))):
        return True
    restored = (shared for shared in planned.shared_changes if shared.change.new == PRESENT)
    members = {member for shared in restored if shared.change.cause is Cause.DECLARATION for member in shared.members}
    return bool(members - new_in) and not (is_declared or planned.goal.is_follower)


def _takes_away(change: Change) -> bool:
    """Whether it removes a copy or replicas only because the older version asked for less."""
    if change.cause is not Cause.DECLARATION or change.old is None:
        return False
    if change.target in (Target.REPLICAS, Target.MIGRATED_REPLICAS):
        return change.new is None or int(change.new) < int(change.old)
    return change.target is Target.OBJECT and change.new is None


def _has_moves(workload: ObjectPlan) -> bool:
    """A newer commit may have changed the split, and then even a stand-in's creation is put down to git."""
    has_stand_ins = workload.goal.split and workload.goal.split.stand_ins
    if has_stand_ins and _created_in(workload):
        return True
    return any(change.cause is Cause.DEMAND for change in _changes([workload]))
