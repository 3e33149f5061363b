"""Since when each member has been down. The inventories of the other members remember that between runs."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Self

from slackwater.federation.members.member import Member
from slackwater.federation.members.roster import renamed_keys
from slackwater.federation.model.inventory import Inventory


@dataclass(frozen=True)
class Outages:
    since: dict[str, datetime]
    now: datetime
    is_blind: bool = False
    """Most members cannot be read, so the fault is more likely ours than theirs."""

    @classmethod
    def observe(
        cls,
        members: Mapping[str, Member],
        recorded: Mapping[str, Inventory],
        renames: Mapping[str, str],
        *,
        now: datetime,
    ) -> Self:
        """A member that answers, or that refuses our credentials, is not down."""
        unread = {name: member.unreachable for name, member in members.items() if member.unreachable}
        if 2 * len(unread) > len(members):
            return cls({}, now, is_blind=True)
        # The latest record counts: a member that was itself down may have missed the end of an earlier outage.
        read = (recorded.get(name) for name in members if name not in unread)
        records = [renamed_keys(inventory.roster.outages, renames) if inventory else {} for inventory in read]
        down = (name for name, fault in unread.items() if not (fault.refused or fault.answers))
        return cls({name: max(each.get(name, now) for each in records) for name in down}, now)

    def longer_than(self, seconds: float) -> list[str]:
        return [member for member, since in self.since.items() if (self.now - since).total_seconds() >= seconds]
