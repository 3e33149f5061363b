"""Remembers each release as it last ran, so that it can fail over while git's newer version cannot be applied."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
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


class ServedReleases:
    """A release goes by the keys of its workloads that can fail over, since files have no lasting identity."""

    def __init__(self) -> None:
        self._in_place: dict[str, _Version] = {}
        self._behind: dict[str, _Version] = {}
        """Those of which a newer version has had an error, or has been part of a run that failed."""

    @property
    def commits(self) -> dict[str, Commit]:
        """What another watcher needs to know."""
        return {key: version.commit for key, version in sorted(self._behind.items()) if version.commit}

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
        for key in (self._in_place.keys() | self._behind.keys()) - releases.keys():
            self._forget(key)
        for key, objects in releases.items():
            plans = [planned.objects[declared.key] for declared in objects]
            has_errors = any(object_plan.errors or object_plan.refusals for object_plan in plans)
            is_current = is_applied or not any(change.cause is Cause.DECLARATION for change in _changes(plans))
            workload = planned.objects[key]
            seen_in = reachable.intersection(workload.goal.members).difference(() if is_applied else workload.written)
            if seen_in and is_current and not has_errors:
                self._forget(key)
                self._in_place[key] = _Version(revision.commit, objects)
            elif (has_errors or has_failed) and (last := self._in_place.get(key)) and last.objects != objects:
                self._behind.setdefault(key, last)

    def as_served(self, declaration: Declaration) -> Declaration | None:
        """Return the declaration with each release that is behind as it last ran, or `None` if there is none."""
        releases = _releases(declaration) if self._behind else {}
        older = {releases[key][0].application: self._behind[key] for key in self._behind.keys() & releases.keys()}
        if not older:
            return None
        objects = {declared.key: declared for declared in declaration.objects if declared.application not in older}
        for application, version in older.items():
            for declared in version.objects:
                objects.setdefault(declared.key, replace(declared, application=application))
        return replace(declaration, objects=tuple(objects[key] for key in sorted(objects)))

    def confirm(self, declaration: Declaration, as_served: Plan) -> bool:
        """Forget each version that is not the one that runs, since applying it would roll its release back."""
        releases = _releases(declaration)
        refuted = []
        for key in self._behind.keys() & releases.keys():
            newest = {declared.key for declared in releases[key]}
            keys = newest.union(declared.key for declared in self._behind[key].objects) & as_served.objects.keys()
            if any(_rolls_back(as_served.objects[other], is_declared=other in newest) for other in keys):
                refuted.append(key)
        for key in refuted:
            self._forget(key)
        return not refuted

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


def _rolls_back(planned: ObjectPlan, *, is_declared: bool) -> bool:
    """Whether it would undo what a newer commit has done. `is_declared` says that the newest has the object."""
    if planned.removed or planned.rolls_out or Event.UPGRADE in planned.due.values():
        return True
    is_restored = any(change.new == PRESENT and change.cause is Cause.DECLARATION for change in _changes([planned]))
    return is_restored and not (is_declared or planned.goal.is_follower)


def _has_moves(workload: ObjectPlan) -> bool:
    """A newer commit may have changed the split, and then even a stand-in's creation is put down to git."""
    has_stand_ins = bool(workload.goal.split and workload.goal.split.stand_ins)
    for change in _changes([workload]):
        is_creation = change.target is Target.REPLICAS and change.old is None
        if change.cause is Cause.DEMAND or (has_stand_ins and is_creation):
            return True
    return False
