"""Turns a plan into what the writer of applications is given."""

from collections.abc import Collection, Mapping

from slackwater.federation.model.plan import PRESENT, ApplicationsGoal, InventoryPlan, ObjectPlan, Writes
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
        inventories=inventory.pending,
        unreachable=inventory.unreachable,
    )
    return ApplicationsGoal(
        stack=stack, only=only, roster=inventory.roster, departed=inventory.departed, objects=goals, pending=writes
    )


def _trials(objects: Mapping[str, ObjectPlan]) -> tuple[tuple[str, ...], ...]:
    """Only a change of several objects can be half applied, and only one to what already runs does harm then."""
    changing = (key for key, planned in objects.items() if planned.written and (planned.rolls_out or _is_new(planned)))
    releases = grouped((objects[key].application, key) for key in changing).values()
    return tuple(tuple(keys) for keys in releases if len(keys) > 1 and any(objects[key].rolls_out for key in keys))


def _is_new(planned: ObjectPlan) -> bool:
    changes = (shared.change for shared in planned.shared_changes)
    return any(change.new == PRESENT or (planned.goal.split and change.old is None) for change in changes)
