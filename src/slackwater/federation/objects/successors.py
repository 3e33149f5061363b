"""Finds what takes the place of a workload that goes: its copy in another member, or itself under another name.

Nothing says that one object replaces another. So any newer workload that is like it, and is not ready, is waited for.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Iterator
from typing import NamedTuple

from slackwater.federation.members.ownership import MemberObject
from slackwater.federation.model.plan import Copy, ObjectPlan
from slackwater.federation.placement.context import ObjectContext
from slackwater.federation.placement.filters import HOST_UNREACHABLE
from slackwater.federation.placement.predecessors import live_images, repository
from slackwater.kube.manifests import containers_of

_MOST_AWAITED = 20
_NOT_YET = "9999"
"""Stands for the creation time of a copy that does not exist."""


class Unready(NamedTuple):
    copy: Copy
    """The member is empty for an object that has an error, and is nowhere."""
    created: str
    is_written: bool

    @property
    def is_new(self) -> bool:
        return self.is_written and not self.exists

    @property
    def exists(self) -> bool:
        return self.created != _NOT_YET


def unready_copies(context: ObjectContext, members: Collection[str], written: Collection[str]) -> Iterator[Unready]:
    key = context.declared.key
    for member in members:
        copy = context.found.get(member)
        is_growing = (
            copy
            and member in written
            and not copy.autoscaled
            and not context.declared.row.is_divided
            and copy.wanted < context.pods
        )
        if member in context.member_set.reachable and (is_growing or not (copy and copy.is_ready)):
            created = copy.live.metadata.creation_timestamp if copy else _NOT_YET
            yield Unready((key, member), created, member in written)


def newer_than(old: MemberObject, unready: Collection[Unready]) -> list[Unready]:
    created = old.live.metadata.creation_timestamp
    return [successor for successor in unready if successor.created > created][:_MOST_AWAITED]


def _unseen_shares(context: ObjectContext, planned: ObjectPlan) -> Iterator[Unready]:
    """Replicas that a member which is down is to run count as unready, until others stand in for them."""
    if not (split := planned.goal.split):
        return
    failed = split.stand_ins.failed if split.stand_ins else ()
    for member, share in split.shares.items():
        if share and member in context.member_set.unreachable and member not in failed:
            yield Unready((context.declared.key, member), _NOT_YET, is_written=False)


class Successors:
    def __init__(self) -> None:
        self._by_name: dict[tuple[str, str], list[Unready]] = defaultdict(list)
        self._by_image: dict[str, list[Unready]] = defaultdict(list)
        self._by_namespace: dict[str, list[Unready]] = defaultdict(list)

    def add(self, context: ObjectContext, planned: ObjectPlan) -> None:
        declared, members = context.declared, planned.goal.members
        unready = list(unready_copies(context, members, planned.written))
        if (planned.errors or planned.refusals) and context.member_set.reachable.isdisjoint(members):
            unready = [Unready((declared.key, ""), _NOT_YET, is_written=False)]
        # These may be given it once the host is back.
        unknown = (member for member, name in planned.filtered.items() if name == HOST_UNREACHABLE)
        unready += (Unready((declared.key, member), _NOT_YET, is_written=False) for member in unknown)
        # So weak a likeness counts only for what serves nothing yet.
        serving = {member for member, copy in context.found.items() if copy.available}
        self._by_namespace[declared.namespace] += (each for each in unready if each.copy[1] not in serving)
        unready += _unseen_shares(context, planned)
        if not unready:
            return
        self._by_name[declared.kind, declared.name] += unready
        self._by_name[declared.namespace, declared.name] += unready
        for _, container in containers_of(context.replicas[context.renderings.plain].template["spec"]):
            self._by_image[repository(container.get("image", ""))] += unready

    def of(self, old: MemberObject) -> list[Unready]:
        live = old.live
        namespace = live.metadata.namespace
        alike = [each for image in sorted(live_images(old)) for each in self._by_image.get(repository(image), ())]
        namesakes = self._by_name.get((old.kind, live.name), [])
        likeliest_first = (
            self._by_name.get((namespace, live.name), []),
            [each for each in alike if each in namesakes or f" {namespace}/" in each.copy[0]],
            alike,
            self._by_namespace.get(namespace, []),
            namesakes,
        )
        found = [newer_than(old, unready) for unready in likeliest_first]
        # Waiting for too many does no harm, but a singleton is stopped for its successor.
        if old.is_singleton:
            return next(filter(None, found), [])
        return list(dict.fromkeys(each for unready in found for each in unready))[:_MOST_AWAITED]


def counts_handed_on(context: ObjectContext, members: Collection[str]) -> dict[str, int]:
    """Share the live replicas of the whole copies that are going among the newer ones, if git leaves the count open."""
    declared = context.declared
    if declared.row.pods != "replicas":
        return {}
    has_count = "replicas" in declared.manifest["spec"]
    if has_count and declared.least_replicas is None:
        return {}
    leaving = (copy for member, copy in context.found.items() if member not in members and copy.is_managed)
    going = [
        copy
        for copy in (*leaving, *(former.copy for former in context.predecessors))
        if copy.autoscaled or not has_count
    ]
    if not going:
        return {}
    created = max(copy.live.metadata.creation_timestamp for copy in going)
    copies = {member: context.found.get(member) for member in sorted(members)}
    takers = [member for member, copy in copies.items() if not copy or copy.live.metadata.creation_timestamp > created]
    return {member: math.ceil(sum(copy.wanted for copy in going) / len(takers)) for member in takers}
