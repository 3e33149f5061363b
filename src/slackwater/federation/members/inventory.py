"""Which objects a stack has in its members: the inventories that record them, what to list, and what was found."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from datetime import datetime
from functools import lru_cache
from typing import NamedTuple

from slackwater.changes import digest
from slackwater.declaration.model import Declaration
from slackwater.declaration.workloads import Propagated
from slackwater.federation.members.ownership import MemberObject
from slackwater.federation.model.marks import NOTE_NAMESPACE, Inventory, inventory_key
from slackwater.federation.model.plan import ObjectGoal
from slackwater.federation.model.rendering import Renderings
from slackwater.kube.listings import LISTINGS, Listing, Scope
from slackwater.kube.manifests import FOLLOWER_VERSIONS, Reference, object_key
from slackwater.kube.marks import decode_annotation
from slackwater.kube.objects import NAMESPACES, Object
from slackwater.kube.state import ClusterState
from slackwater.text import grouped

MOST_NAMESPACES = 10
"""A kind is listed in so many namespaces one by one, which needs no cluster-wide permission, and in more at once."""
_ID_LENGTH = 12


@lru_cache(maxsize=2**15)
def object_id(key: str) -> str:
    """Stands for an object in an inventory, since an object's annotations may have only 256 KiB."""
    return digest(key)[:_ID_LENGTH]


def inventory_in(namespace: Object | None, stack: str) -> Inventory | None:
    return decode_annotation(namespace.metadata.annotations.get(inventory_key(stack)), Inventory) if namespace else None


def inventory_of(state: ClusterState, stack: str) -> Inventory | None:
    return inventory_in(state.by_key(NAMESPACES).get(NOTE_NAMESPACE), stack)


def inventories(
    goals: Mapping[str, ObjectGoal],
    members: Collection[str],
    *,
    stack: str,
    outages: dict[str, datetime],
    unconfirmed: Collection[tuple[str, str]] = (),
) -> dict[str, Inventory | None]:
    """Return what each member should record. An `unconfirmed` key and member is listed, but not known to be there."""
    ids: dict[str, list[str]] = defaultdict(list)
    holders: dict[tuple[str, str], set[str]] = defaultdict(set)
    placements: dict[str, tuple[str, ...]] = {}
    for key in sorted(goals):
        goal, short = goals[key], object_id(key)
        holders[f"{goal.api_version} {goal.kind}", goal.namespace].update(goal.members)
        confirmed = (
            tuple(each for each in goal.members if (key, each) not in unconfirmed) if unconfirmed else goal.members
        )
        for member in confirmed:
            ids[member].append(short)
        if goal.is_exclusive and confirmed:
            placements[short] = confirmed
    scopes = sorted(holders.items())

    def inventory(member: str) -> Inventory | None:
        if not ((kinds := grouped(scope for scope, having in scopes if member in having)) or placements or outages):
            return None
        objects = " ".join(ids[member])
        return Inventory(stack=stack, kinds=kinds, objects=objects, placements=placements, outages=outages)

    return {member: inventory(member) for member in members}


def declared_scopes(declaration: Declaration) -> set[Scope]:
    """Return the kinds and namespaces of the declared objects, and of what their pods refer to."""
    scopes = {Scope(each.manifest["apiVersion"], each.manifest["kind"], each.namespace) for each in declaration.objects}
    for leader in (*declaration.workloads, *declaration.objects):
        references = {*leader.references, *(_overridden_references(leader, declaration) if leader.overrides else ())}
        kinds = {each.kind for each in references if not each.optional and each.kind in FOLLOWER_VERSIONS}
        scopes.update(Scope(FOLLOWER_VERSIONS[kind], kind, leader.namespace) for kind in kinds)
    return scopes


def _overridden_references(leader: Propagated, declaration: Declaration) -> Iterator[Reference]:
    renderings = Renderings(leader, {each.name: each.labels for each in declaration.clusters}, stack=declaration.stack)
    return (each for rendering in renderings.all for each in rendering.references)


def scopes_to_list(declared: Iterable[Scope], inventory: Inventory | None) -> list[Scope]:
    """Add the kinds that the member records, so that an object is found after the last of its kind has left git."""
    recorded = (
        Scope(*kind.partition(" ")[::2], namespace)
        for kind, namespaces in (inventory.kinds.items() if inventory else ())
        for namespace in namespaces
    )
    scopes: list[Scope] = []
    # A declared version comes first, since a recorded one may no longer be served.
    for alike in grouped((each.kind_name, each) for each in (*sorted(declared), *recorded)).values():
        namespaces = sorted({each.namespace for each in alike})
        is_wide = "" in namespaces or len(namespaces) > MOST_NAMESPACES
        scopes += [alike[0]._replace(namespace=namespace) for namespace in ([""] if is_wide else namespaces)]
    return scopes


class Coverage(NamedTuple):
    """What the listings of one kind in one namespace say of the reachable members."""

    faults: dict[str, str]
    unserved: frozenset[str]
    partial: frozenset[str]
    """A snapshot may have left the kind out in these."""


class ObservedObjects:
    """The listed objects of all members, whoever owns them."""

    def __init__(self, states: Mapping[str, ClusterState], *, stack: str) -> None:
        self._listings = {member: state.by_key(LISTINGS) for member, state in states.items()}
        self._coverage: dict[tuple[str, str], Coverage] = {}
        self.by_key: dict[str, dict[str, MemberObject]] = defaultdict(dict)
        last: dict[str, MemberObject] = {}
        for member, listings in self._listings.items():
            for listing in listings.values():
                kind = listing.name
                for live in listing.objects:
                    key = object_key(kind, live.metadata.namespace, live.metadata.name)
                    seen = MemberObject.of(live, kind=kind, stack=stack, like=last.get(key))
                    self.by_key[key][member] = last[key] = seen
        self.inventories = {name: found for name, each in states.items() if (found := inventory_of(each, stack))}
        self._recorded = {name: frozenset(each.objects.split()) for name, each in self.inventories.items()}
        self._placements: dict[str, set[str]] = defaultdict(set)
        for short, members in (entry for each in self.inventories.values() for entry in each.placements.items()):
            self._placements[short].update(member for member in members if member not in states)

    def find(self, kind: str, namespace: str, name: str) -> Mapping[str, MemberObject]:
        """By member. Only a cluster knows whether a custom kind has namespaces."""
        found = self.by_key.get(object_key(kind, namespace, name))
        return found or self.by_key.get(object_key(kind, "", name)) or {}

    def applied_in(self, key: str) -> set[str]:
        """Return the members that have been given the object. Of those that were not read, others may know."""
        short = object_id(key)
        return {member for member, ids in self._recorded.items() if short in ids} | self._placements.get(short, set())

    def coverage(self, kind: str, namespace: str) -> Coverage:
        if (kind, namespace) not in self._coverage:
            found: dict[str, Listing | None] = {
                member: listings.get(f"{namespace}/{kind}") or listings.get(kind)
                for member, listings in self._listings.items()
            }
            self._coverage[kind, namespace] = Coverage(
                faults={member: each.fault for member, each in found.items() if each and each.fault},
                unserved=frozenset(member for member, each in found.items() if each and not each.is_served),
                partial=frozenset(member for member, each in found.items() if not each or each.is_partial),
            )
        return self._coverage[kind, namespace]
