"""Plans the writes that keep each member's inventory up to date."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from functools import partial

from msgspec.structs import replace

from slackwater.changes import Cause, Change, Target
from slackwater.federation.members.inventory import ObservedObjects
from slackwater.federation.model.inventory import Inventory, inventories
from slackwater.federation.model.plan import InventoryPlan, ObjectPlan, Roster
from slackwater.federation.placement.context import MemberSet
from slackwater.kube.kinds import LEASES


def plan_inventories(
    objects: Mapping[str, ObjectPlan],
    roster: Roster,
    observed: ObservedObjects,
    member_set: MemberSet,
    *,
    departed: Mapping[str, str],
) -> InventoryPlan:
    """`departed` says of each member that has left fleet.yaml why it cannot be read, or is empty if it can."""
    goals = {key: planned.goal for key, planned in objects.items() if planned.goal.members or not planned.removed}
    wanted = inventories(goals, roster, stack=member_set.stack, departed=departed)
    # Only the writer keeps track of other members' hooks.
    recorded = {member: replace(inventory, unmigrated={}) for member, inventory in observed.inventories.items()}
    # The writer takes a departed member off the roster once nothing is left in it.
    is_done = {member: member in departed and wanted[member] is None for member in sorted(member_set.reachable)}
    pending = tuple(member for member in is_done if is_done[member] or wanted[member] != recorded.get(member))
    is_explained = any(planned.shared_changes for planned in objects.values())
    changes = (_changes(member, recorded.get(member), roster, is_explained=is_explained) for member in pending)
    return InventoryPlan(
        roster=roster,
        departed=tuple(departed),
        pending=pending,
        unreachable=tuple(member for member in roster.members if member not in member_set.reachable),
        changes=tuple(change for found in changes for change in found),
        warnings=tuple(
            f"{member} has left fleet.yaml, and keeps its objects until it can be read ({cause}); "
            f"if it will not return, run `slackwater forget {member}`"
            for member, cause in departed.items()
            if cause
        ),
    )


def _changes(member: str, recorded: Inventory | None, roster: Roster, *, is_explained: bool) -> Iterator[Change]:
    change = partial(Change, kind=LEASES.name, name=member, target=Target.FIELD, cause=Cause.DEMAND)
    outages = recorded.roster.outages if recorded else {}
    for down in sorted({*outages, *roster.outages}):
        if outages.get(down) != roster.outages.get(down):
            yield change(key=f"{down} is down since", old=_time(outages.get(down)), new=_time(roster.outages.get(down)))
    # A snapshot need not have the Lease, and the first releases kept no roster.
    if recorded and recorded.roster.members and outages == roster.outages and not is_explained:
        yield change(key="inventory", old="(out of date)", new="(as planned)")


def _time(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="seconds") if moment else None
