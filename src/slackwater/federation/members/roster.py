"""Which members a stack has had: those that fleet.yaml has renamed, and those that have left it."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from slackwater.declaration.model import Declaration
from slackwater.federation.members.member import id_of
from slackwater.federation.model.inventory import OLD_HOME, Inventory, inventory_in, inventory_lease, old_inventory
from slackwater.federation.model.plan import Address, Roster, Split, StandIns
from slackwater.kube.kinds import LEASES, OUR_NAMESPACE
from slackwater.kube.objects import NAMESPACES
from slackwater.kube.state import ClusterState

_ValueT = TypeVar("_ValueT")


class Membership(NamedTuple):
    members: dict[str, Address]
    """Those of fleet.yaml."""
    departed: dict[str, Address]
    renames: dict[str, str]
    """The new name for each former one."""
    recorded: Roster


def inventory_of(state: ClusterState, declaration: Declaration) -> Inventory | None:
    stack = declaration.stack
    lease = state.by_key(LEASES).get(f"{OUR_NAMESPACE}/{inventory_lease(stack, declaration.only)}")
    return inventory_in(lease) or old_inventory(state.by_key(NAMESPACES).get(OLD_HOME), stack, declaration.only)


def membership(declaration: Declaration, states: Mapping[str, ClusterState]) -> Membership:
    """`states` are those of the declared members that could be read."""
    found = filter(None, (inventory_of(state, declaration) for state in states.values()))
    recorded = max((inventory.roster for inventory in found), key=lambda roster: roster.serial, default=Roster())
    by_context = {address.context: address.cluster_id for address in recorded.members.values()}
    members = {}
    for cluster in declaration.clusters:
        if cluster.name in states:
            cluster_id = id_of(states[cluster.name])
        elif cluster.name in recorded.members:
            cluster_id = recorded.members[cluster.name].cluster_id
        else:
            cluster_id = by_context.get(cluster.context, "")
        members[cluster.name] = Address(context=cluster.context, cluster_id=cluster_id)
    renames = renames_between(recorded.members, members)
    former = recorded.members.keys() - members.keys() - renames.keys()
    return Membership(members, {name: recorded.members[name] for name in sorted(former)}, renames, recorded)


def renames_between(old: Mapping[str, Address], new: Mapping[str, Address]) -> dict[str, str]:
    """Match the members by ID, or by context where an ID is not known."""
    renames = {}
    for former in old.keys() - new.keys():
        was = old[former]
        for name, address in new.items():
            has_ids = was.cluster_id and address.cluster_id
            if was.cluster_id == address.cluster_id if has_ids else was.context == address.context:
                renames[former] = name
    return renames


def with_members(roster: Roster, members: Mapping[str, Address], *, last: Roster) -> Roster:
    return replace(roster, members=dict(sorted(members.items())), serial=last.serial + (members != last.members))


def renamed_keys(values: Mapping[str, _ValueT], renames: Mapping[str, str]) -> dict[str, _ValueT]:
    return {renames.get(member, member): values[member] for member in values}


def renamed(members: Iterable[str], renames: Mapping[str, str]) -> tuple[str, ...]:
    return tuple(sorted({renames.get(member, member) for member in members}))


def renamed_split(split: Split, renames: Mapping[str, str]) -> Split:
    """A member that has a new name in fleet.yaml keeps its part."""
    if _names_none_of(split, renames):
        return split

    def counts(old: Mapping[str, int]) -> dict[str, int]:
        return dict(sorted(renamed_keys(old, renames).items()))

    stand_ins = split.stand_ins and StandIns(
        covered=renamed(split.stand_ins.covered, renames),
        failed=renamed(split.stand_ins.failed, renames),
        base=counts(split.stand_ins.base),
    )
    return replace(
        split,
        serial=split.serial + 1,
        shares=counts(split.shares),
        receivers=counts(split.receivers),
        boosts=counts(split.boosts),
        adopted=renamed(split.adopted, renames),
        stand_ins=stand_ins,
    )


def _names_none_of(split: Split, members: Collection[str]) -> bool:
    return not members or split.shares.keys().isdisjoint(members)
