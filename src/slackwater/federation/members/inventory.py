"""Which objects a stack has in its members: what to list, and what was found."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from slackwater.declaration.model import Declaration
from slackwater.declaration.workloads import DeclaredObject
from slackwater.federation.members.member import Member
from slackwater.federation.members.ownership import MemberObject
from slackwater.federation.members.roster import inventory_of, renamed, renamed_split
from slackwater.federation.model.inventory import Inventory, object_id
from slackwater.federation.model.plan import Split
from slackwater.federation.model.rendering import Renderings
from slackwater.kube.hooks import Event
from slackwater.kube.listings import LISTINGS, Listing, Scope
from slackwater.kube.manifests import FOLLOWER_VERSIONS, Reference
from slackwater.kube.object_kinds import KINDS, kind_named, object_key
from slackwater.kube.objects import LiveObject
from slackwater.text import grouped

MOST_NAMESPACES = 10
"""A kind is listed in so many namespaces one by one, which needs no cluster-wide permission, and in more at once."""


def declared_scopes(declaration: Declaration) -> set[Scope]:
    """Return the kinds and namespaces of the declared objects, and of what their pods refer to."""
    scopes = {Scope(each.manifest["apiVersion"], each.manifest["kind"], each.namespace) for each in declaration.objects}
    for leader in declaration.objects:
        references = {*leader.references, *(_overridden_references(leader, declaration) if leader.overrides else ())}
        kinds = {each.kind for each in references if not each.optional and each.kind in FOLLOWER_VERSIONS}
        scopes.update(Scope(FOLLOWER_VERSIONS[kind], kind, leader.namespace) for kind in kinds)
    return scopes


def _overridden_references(leader: DeclaredObject, declaration: Declaration) -> Iterator[Reference]:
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
    for kind, alike in grouped((each.kind_name, each) for each in (*sorted(declared), *recorded)).items():
        if kind_named(kind).read_as:
            continue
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
    unlisted: frozenset[str] = frozenset()
    """Those of the faults that do not stop a write. Whoever may list Secrets may read them, so a plan need not."""


_WHOLE = Coverage({}, frozenset(), frozenset())


class ObservedObjects:
    """The listed objects of all members, whoever owns them, and what the inventories record."""

    def __init__(self, members: Mapping[str, Member], declaration: Declaration, renames: Mapping[str, str]) -> None:
        read = {name: member for name, member in members.items() if member.summary}
        self._stack = declaration.stack
        self._members = members
        self._renames = renames
        self._listings = {name: member.state.by_key(LISTINGS) for name, member in read.items()}
        self._coverage: dict[tuple[str, str], Coverage] = {}
        self.by_key: dict[str, dict[str, MemberObject]] = defaultdict(dict)
        self.versions: dict[str, str] = {}
        """The API version in which each kind was read."""
        self._last: dict[str, MemberObject] = {}
        for name, member in read.items():
            for kind, row in KINDS.items():
                if row.read_as:
                    self._add(member, kind, row.read_as.api_version, member.state.all(row.read_as))
            for listing in self._listings[name].values():
                self._add(member, listing.name, listing.version, listing.objects or listing.workloads)

        found = ((name, inventory_of(member.state, declaration)) for name, member in read.items())
        self.inventories = {name: inventory for name, inventory in found if inventory}
        self._holders: dict[str, set[str]] = defaultdict(set)
        self.splits: dict[str, list[Split]] = defaultdict(list)
        self._watched: set[str] = set()
        self._held: set[str] = set()
        self._owed: dict[str, dict[str, Event]] = defaultdict(dict)
        self._lost_migrations: set[str] = set()
        for name, inventory in self.inventories.items():
            self._note(name, inventory)

    def _add(self, member: Member, kind: str, version: str, objects: Iterable[LiveObject]) -> None:
        self.versions.setdefault(kind, version)
        autoscalers = member.autoscalers
        bare_kind = kind.partition(".")[0]
        for live in objects:
            key = object_key(kind, live.metadata.namespace, live.metadata.name)
            autoscaler = autoscalers.get((bare_kind, live.key)) if autoscalers else None
            seen = MemberObject.of(live, kind=kind, stack=self._stack, autoscaler=autoscaler, like=self._last.get(key))
            self.by_key[key][member.name] = seen
            self._last[key] = seen

    def _note(self, member: str, inventory: Inventory) -> None:
        for short in inventory.objects.split():
            self._holders[short].add(member)
        self._watched.update(inventory.watched.split())
        self._held.update(inventory.held.split())
        for short, event in inventory.owed.items():
            self._owed[short][member] = event
        for short, owing in inventory.unmigrated.items():
            if not self.inventories.keys() >= set(renamed(owing, self._renames)):
                self._lost_migrations.add(short)
        for key, split in inventory.splits.items():
            self.splits[key].append(split)
        for short, placed in inventory.placements.items():
            # A member that was read speaks for itself.
            placed = renamed(placed, self._renames) if self._renames else placed
            self._holders[short].update(name for name in placed if name not in self.inventories)

    def find(self, kind: str, namespace: str, name: str) -> Mapping[str, MemberObject]:
        """By member. Only a cluster knows whether a custom kind has namespaces."""
        found = self.by_key.get(object_key(kind, namespace, name))
        return found or self.by_key.get(object_key(kind, "", name)) or {}

    def applied_in(self, key: str) -> set[str]:
        """Return the members that have been given the object. Of those that were not read, others may know."""
        return self._holders.get(object_id(key), set())

    def owed_in(self, key: str) -> Mapping[str, Event]:
        return self._owed.get(object_id(key), {})

    def is_owed_unseen(self, key: str) -> bool:
        """Whether a member that cannot be read was last known not to have finished this `pre-upgrade` hook."""
        return object_id(key) in self._lost_migrations

    def was_watched(self, key: str) -> bool:
        return object_id(key) in self._watched

    def was_held(self, key: str) -> bool:
        return object_id(key) in self._held

    def last_split(self, key: str) -> Split:
        """Return the newest split in the marks and inventories, or one with serial 0 if there is none."""
        marks = {
            member: mark
            for member, copy in self.by_key.get(key, {}).items()
            if (mark := copy.workload_mark) and mark.stack == self._stack
        }
        splits = [*(mark.split for mark in marks.values()), *self.splits.get(key, ())]
        last = max(splits, key=lambda split: split.serial, default=Split())
        renames = {mark.member: member for member, mark in marks.items() if mark.member not in self._members}
        return renamed_split(last, {**self._renames, **renames})

    def coverage(self, kind: str, namespace: str) -> Coverage:
        if kind_named(kind).read_as:
            return _WHOLE
        if (kind, namespace) not in self._coverage:
            found: dict[str, Listing | None] = {
                member: listings.get(f"{namespace}/{kind}") or listings.get(kind)
                for member, listings in self._listings.items()
            }
            self._coverage[kind, namespace] = Coverage(
                faults={member: each.fault for member, each in found.items() if each and each.fault},
                unserved=frozenset(member for member, each in found.items() if each and not each.is_served),
                partial=frozenset(member for member, each in found.items() if not each or each.is_partial),
                unlisted=frozenset(
                    name for name, each in found.items() if each and each.is_forbidden and kind == "Secret"
                ),
            )
        return self._coverage[kind, namespace]
