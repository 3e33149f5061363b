"""Plans the writes that keep each member's inventory up to date."""

from collections.abc import Mapping
from datetime import datetime
from functools import partial

from slackwater.changes import Cause, Change, Target
from slackwater.federation.members.inventory import ObservedObjects, inventories
from slackwater.federation.model.marks import NOTE_NAMESPACE
from slackwater.federation.model.plan import (
    InventoryPlan,
    ObjectPlan,
)
from slackwater.federation.placement.context import MemberSet
from slackwater.kube.objects import NAMESPACES


def plan_inventories(
    objects: Mapping[str, ObjectPlan], observed: ObservedObjects, member_set: MemberSet
) -> InventoryPlan:
    outages, goals = member_set.outages.since, {key: each.goal for key, each in objects.items() if each.goal}
    # A snapshot that lists no namespaces cannot show an inventory.
    members = [name for name, each in member_set.members.items() if NOTE_NAMESPACE in each.namespaces]
    wanted = inventories(goals, members, stack=member_set.stack, outages=outages)
    pending = tuple(name for name in members if wanted[name] != observed.inventories.get(name))
    objects_change, changes = any(each.shared_changes for each in objects.values()), []
    for name in pending:
        recorded = observed.inventories[name].outages if name in observed.inventories else {}
        change = partial(Change, kind=NAMESPACES.name, name=name, target=Target.FIELD, cause=Cause.DEMAND)
        for down in sorted(each for each in {*recorded, *outages} if recorded.get(each) != outages.get(each)):
            changes.append(
                change(key=f"{down} is down since", old=_time(recorded.get(down)), new=_time(outages.get(down)))
            )
        if recorded == outages and not objects_change:
            changes.append(change(key="inventory", old="(out of date)", new="(as planned)"))
    return InventoryPlan(outages=outages, pending=pending, changes=tuple(changes))


def _time(moment: datetime | None) -> str | None:
    return moment.isoformat(timespec="seconds") if moment else None
