"""Turns a plan into what the writer of applications is given."""

from collections.abc import Collection, Iterator, Mapping

from slackwater.federation.model.plan import (
    PRESENT,
    ApplicationsGoal,
    HookRun,
    InventoryPlan,
    ObjectPlan,
    Release,
    Writes,
)
from slackwater.kube.hooks import hook_of
from slackwater.text import grouped


def applications_goal(
    objects: Mapping[str, ObjectPlan], inventory: InventoryPlan, *, stack: str, only: str = "", known: Collection[str]
) -> ApplicationsGoal:
    """`known` are the keys in Pulumi's state. Any other object with the stack's mark may be another repository's."""
    objects = {key: planned for key, planned in objects.items() if not planned.removed or key in known}
    goals = {key: planned.goal for key, planned in objects.items() if planned.goal.members or not planned.removed}
    removals = {key: planned.removals for key, planned in objects.items() if planned.removals}
    writes = Writes(
        objects={key: planned.written for key, planned in objects.items() if planned.written},
        removals=removals,
        gone={key: objects[key].goal for key in removals if key not in goals},
        started=tuple(key for key, planned in objects.items() if planned.has_new_split),
        trials=_trials(objects),
        refused=tuple(key for key, planned in objects.items() if planned.is_refused),
        routes={key: planned.after for key, planned in objects.items() if planned.after},
        releases=tuple(_releases(objects)),
        inventories=inventory.pending,
        unreachable=inventory.unreachable,
    )
    return ApplicationsGoal(
        stack=stack, only=only, roster=inventory.roster, departed=inventory.departed, objects=goals, pending=writes
    )


def _trials(objects: Mapping[str, ObjectPlan]) -> tuple[tuple[str, ...], ...]:
    """Only a change of several objects can be half applied, and only one to what already runs does harm then."""
    updated = {key for key, planned in objects.items() if planned.is_refused or (planned.written and planned.rolls_out)}
    changing = (key for key, planned in objects.items() if key in updated or (planned.written and _is_new(planned)))
    releases = grouped((objects[key].application, key) for key in changing).values()
    return tuple(tuple(keys) for keys in releases if len(keys) > 1 and not updated.isdisjoint(keys))


def _releases(objects: Mapping[str, ObjectPlan]) -> Iterator[Release]:
    if not (due := {planned.application for planned in objects.values() if planned.due}):
        return
    declared = ((planned.application, key) for key, planned in objects.items() if not planned.removed)
    for keys in grouped(each for each in declared if each[0] in due).values():
        hooks = {key: hook for key in keys if objects[key].due and (hook := hook_of(objects[key].goal.manifest))}
        runs = [
            HookRun(key=key, event=event, members=tuple(members))
            for key in sorted(hooks, key=lambda key: (hooks[key].weight, objects[key].goal.name))
            for event, members in grouped((event, member) for member, event in objects[key].due.items()).items()
        ]
        yield Release(
            keys=tuple(keys),
            before=tuple(run for run in runs if hooks[run.key].is_before(run.event)),
            waiting=tuple((key, member) for key in keys for member in objects[key].after_hooks),
            after=tuple(run for run in runs if not hooks[run.key].is_before(run.event)),
        )


def _is_new(planned: ObjectPlan) -> bool:
    if planned.due:
        return True
    changes = (shared.change for shared in planned.shared_changes)
    return any(change.new == PRESENT or (planned.goal.split and change.old is None) for change in changes)
