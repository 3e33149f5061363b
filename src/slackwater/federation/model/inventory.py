"""The inventory: what a stack has in one member, and what it knows of the others. A Lease of its own holds it."""

import base64
import zlib
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import lru_cache

import msgspec

from slackwater.changes import digest
from slackwater.federation.model.marks import FederationMark
from slackwater.federation.model.plan import Copy, ObjectGoal, Roster, Split
from slackwater.kube.hooks import Event
from slackwater.kube.marks import decode_annotation
from slackwater.kube.object_kinds import ASSUMED_KIND, CLAIM, short_key
from slackwater.kube.objects import PREFIX, Object, Time
from slackwater.text import grouped

INVENTORY = f"{PREFIX}inventory"
OLD_HOME = "default"
"""The Namespace in whose annotations the first releases kept inventories and splits."""

_ID_LENGTH = 12
_MOST_BYTES = 64 * 2**20
_OLD_SPLIT = f"{PREFIX}split-"


class Inventory(FederationMark):
    kinds: dict[str, list[str]] = {}  # The namespaces of each "<API version> <kind>".
    objects: str = ""  # Their IDs, separated by spaces.
    watched: str = ""  # Those of them that a watcher has seen declared.
    held: str = ""  # Those whose deletion a watcher has held back.
    placements: dict[str, tuple[str, ...]] = {}
    """By ID, the members of each claim, and of each whole object with `maxClusters`."""
    splits: dict[str, Split] = {}  # By key, those that would be lost if one other member were down.
    owed: dict[str, Event] = {}  # By ID, the hooks that are due and have not succeeded.
    unmigrated: dict[str, tuple[str, ...]] = {}
    """By ID, the members that owe a `pre-upgrade` hook, in case one is lost."""
    roster: Roster = Roster()

    def encode(self) -> str:
        """Compressed, since an object's annotations may have only 256 KiB."""
        return base64.b64encode(zlib.compress(super().encode().encode())).decode()


class _OldInventory(Inventory):
    outages: dict[str, Time] = {}


class _OldSplit(FederationMark):
    workload: str
    split: Split


@lru_cache(maxsize=2**15)
def object_id(key: str) -> str:
    return digest(key)[:_ID_LENGTH]


def inventory_lease(stack: str, only: str = "") -> str:
    return f"slackwater-inventory-{digest([stack, only])}"


def inventory_in(lease: Object | None) -> Inventory | None:
    return _decoded(lease.metadata.annotations.get(INVENTORY, "")) if lease else None


@lru_cache(maxsize=256)
def _decoded(text: str) -> Inventory | None:
    """Anyone may have edited it, so one that is unreadable counts as absent."""
    try:
        return msgspec.json.decode(zlib.decompressobj().decompress(base64.b64decode(text), _MOST_BYTES), type=Inventory)
    except (ValueError, zlib.error, msgspec.DecodeError, RecursionError):
        return None


def old_annotations(home: Object | None, stack: str, only: str = "") -> dict[str, _OldInventory | _OldSplit]:
    found: dict[str, _OldInventory | _OldSplit] = {}
    for key, text in home.metadata.annotations.items() if home else ():
        if key.startswith(_OLD_SPLIT) and (split := decode_annotation(text, _OldSplit)):
            if split.stack == stack and short_key(only) in ("", split.workload):
                found[key] = split
        elif not only and key == f"{INVENTORY}-{digest(stack)}" and (old := decode_annotation(text, _OldInventory)):
            found[key] = old
    return found


def old_inventory(home: Object | None, stack: str, only: str = "") -> Inventory | None:
    if not (records := old_annotations(home, stack, only).values()):
        return None
    old = next((record for record in records if isinstance(record, _OldInventory)), _OldInventory(stack=stack))
    return Inventory(
        stack=stack,
        kinds=old.kinds,
        objects=old.objects,
        placements=old.placements,
        splits={
            f"{ASSUMED_KIND} {record.workload}": record.split for record in records if isinstance(record, _OldSplit)
        },
        roster=Roster(outages=old.outages),
    )


def inventories(
    goals: Mapping[str, ObjectGoal],
    roster: Roster,
    *,
    stack: str,
    departed: Collection[str],
    unconfirmed: Collection[Copy] = (),
) -> dict[str, Inventory | None]:
    """Return what each member should record. An `unconfirmed` copy's kind is listed, but it may not be there."""
    ids: dict[str, list[str]] = defaultdict(list)
    holders: dict[tuple[str, str], set[str]] = defaultdict(set)
    placements: dict[str, tuple[str, ...]] = {}
    splits: dict[str, dict[str, Split]] = defaultdict(dict)
    staying = [member for member in roster.members if member not in departed]
    for key in sorted(goals):
        goal = goals[key]
        short = object_id(key)
        holders[f"{goal.api_version} {goal.kind}", goal.namespace].update(goal.members)
        confirmed = goal.members
        if unconfirmed:
            confirmed = tuple(member for member in confirmed if (key, member) not in unconfirmed)
        for member in confirmed:
            ids[member].append(short)
        if goal.split is None and (goal.is_exclusive or goal.kind == CLAIM) and confirmed:
            placements[short] = confirmed
        if goal.split and len(goal.split.shares) == 1 and len(staying) > 1:
            others = [member for member in staying if member not in goal.split.shares]
            splits[others[int(short, 16) % len(others)]][key] = goal.split
    scopes = sorted(holders.items())
    watched = {object_id(key) for key, goal in goals.items() if goal.is_watched}
    held = {object_id(key) for key, goal in goals.items() if goal.is_held}

    def inventory(member: str) -> Inventory | None:
        if not (goals or departed) or (member in departed and not ids[member]):
            return None
        return Inventory(
            stack=stack,
            kinds=grouped(scope for scope, having in scopes if member in having),
            objects=" ".join(ids[member]),
            watched=" ".join(filter(watched.__contains__, ids[member])) if watched else "",
            held=" ".join(filter(held.__contains__, ids[member])) if held else "",
            placements=placements,
            splits=splits[member],
            roster=roster,
        )

    return {member: inventory(member) for member in roster.members}
