"""Chooses the members that an object's policy takes it to."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import msgspec

from slackwater.declaration.propagation import Policy, Preferences
from slackwater.declaration.workloads import DeclaredObject, Propagated
from slackwater.federation.capacity.template import Replica
from slackwater.federation.katalyst import KATALYST_RESOURCES
from slackwater.federation.model.plan import Objection
from slackwater.federation.model.rendering import Renderings
from slackwater.federation.placement.context import MemberSet
from slackwater.federation.placement.filters import AFFINITY, HOST_UNREACHABLE, MAX_CLUSTERS, PLACEMENT, READY
from slackwater.federation.placement.webster import tie_break
from slackwater.kube.manifests import CLAIM, RUN_ONCE, Manifest, pod_template
from slackwater.kube.selectors import has_labels

API_RESOURCES = "APIResources"
_NO_PREFERENCES = Preferences()


class Placement(NamedTuple):
    members: Collection[str]
    filtered: Mapping[str, str]
    method: str


class _Running(NamedTuple):
    declared: Propagated
    members: Collection[str]
    standing_in: Collection[str]


class Companions:
    """Where the pods of each namespace and policy run. Their Services stay there, or go there under `maxClusters`."""

    def __init__(self) -> None:
        self._running: dict[tuple[str, bytes], list[_Running]] = defaultdict(list)

    def add(
        self, declared: Propagated, policy: Policy, members: Collection[str], standing_in: Collection[str] = ()
    ) -> None:
        running = _Running(declared, members, standing_in)
        self._running[declared.namespace, msgspec.json.encode(policy)].append(running)

    def of(self, declared: Propagated, policy: Policy) -> list[_Running]:
        """Return those that the object selects or names, or else all."""
        running = self._running.get((declared.namespace, msgspec.json.encode(policy)), [])
        return [each for each in running if _serves(declared.manifest, each.declared)] or running


@dataclass(frozen=True)
class ObjectContext:
    declared: DeclaredObject
    renderings: Renderings
    member_set: MemberSet
    present: Collection[str]
    """The members that have it, or that are known to have been given it."""
    unserved: Collection[str]

    @cached_property
    def replicas(self) -> dict[tuple[int, ...], Replica]:
        """Empty for a kind that runs no pod."""
        if pod_template(self.declared.manifest) is None:
            return {}
        return {each.rules: Replica(self.declared.key, each.manifest) for each in self.renderings.all}

    @cached_property
    def pods(self) -> int:
        """How many pods it starts at once. A DaemonSet's and a CronJob's need no room to be kept for them."""
        spec = self.declared.manifest.get("spec", {})
        counts = {"Job": spec.get("parallelism", 1), "Pod": 1, "DaemonSet": 0, "CronJob": 0}
        count = counts.get(self.declared.kind, spec.get("replicas", 1))
        return count if isinstance(count, int) else 1

    @property
    def runs_once(self) -> bool:
        return self.declared.kind in RUN_ONCE

    @cached_property
    def has_volume(self) -> bool:
        declared = self.declared
        is_stateful = declared.kind == "StatefulSet" and declared.manifest["spec"].get("volumeClaimTemplates")
        return bool(declared.kind == CLAIM or is_stateful or any(each.kind == CLAIM for each in declared.references))


def place(context: ObjectContext, policy: Policy, companions: Companions) -> Placement:
    member_set, present = context.member_set, context.present
    if context.runs_once and policy.max_clusters is not None and present:
        return Placement(present, {}, "it stays where it was started, and is not run again")
    replica = context.replicas.get(())
    needs_katalyst = bool(replica and member_set.katalyst and not KATALYST_RESOURCES.isdisjoint(replica.requests))
    passing, filtered = member_set.passing(policy, needs_katalyst=needs_katalyst)
    if member_set.host_unreachable and present:
        # Labels and taints that cannot be read must neither remove a member nor let a new one in.
        filtered = {**filtered, **{each: HOST_UNREACHABLE for each in passing if each not in present}}
        passing = [each for each in passing if each in present]
    if context.unserved:
        filtered = {**filtered, **{each: API_RESOURCES for each in passing if each in context.unserved}}
        passing = [each for each in passing if each not in context.unserved]
    objections = member_set.objections(policy, needs_katalyst=needs_katalyst)
    if staying := [each for each in filtered.keys() & present if _stays(context, each, objections[each])]:
        passing, filtered = [*passing, *staying], {key: value for key, value in filtered.items() if key not in staying}
    if policy.max_clusters is None:
        if left := () if context.replicas else filtered.keys() & present:
            beside = {member for each in companions.of(context.declared, policy) for member in each.members}
            passing = [*passing, *beside.intersection(left)]
        # Whether a member that is down has it cannot be told, so the state must remember that it may.
        down = [each for each in member_set.unreachable if filtered.get(each) == READY and len(objections[each]) == 1]
        return Placement([*passing, *down] if down else passing, filtered, "each member that passes the filters has it")
    chosen, method = _top_ranked(context, policy, passing, companions)
    return Placement(chosen, {**filtered, **{each: MAX_CLUSTERS for each in passing if each not in chosen}}, method)


def _stays(context: ObjectContext, member: str, objections: Collection[Objection]) -> bool:
    if member in context.member_set.unreachable or context.runs_once:
        return True
    evicting = {each.filter for each in objections if each.evicts}
    if context.member_set.host_unreachable:
        evicting.discard(AFFINITY)
    return PLACEMENT not in evicting if context.has_volume else not evicting


def _top_ranked(
    context: ObjectContext, policy: Policy, members: Collection[str], companions: Companions
) -> tuple[list[str], str]:
    member_set, declared = context.member_set, context.declared
    running = [] if context.replicas or context.has_volume else companions.of(declared, policy)
    beside = Counter(member for each in running for member in each.members)
    precedence = {
        member: (member not in member_set.unreachable, -beside[member], member not in context.present)
        for member in members
    }
    ranked = sorted(members, key=precedence.__getitem__)
    slots = policy.max_clusters or 0
    # Measuring room is slow, so it is done only for the members that tie for the last place.
    if 0 < slots < len(ranked) and (last := precedence[ranked[slots - 1]]) == precedence[ranked[slots]]:
        tied = _by_room(context, policy, [member for member in ranked if precedence[member] == last])
        ranked = [*(member for member in ranked if precedence[member] < last), *tied]
    standing_in = {member for each in running for member in each.standing_in}
    chosen = [
        *ranked[:slots],
        *(member for member in members if member in standing_in and member not in ranked[:slots]),
    ]
    if beside:
        return chosen, "under maxClusters, it goes where the pods of its namespace and policy run"
    return chosen, "under maxClusters, it stays where it is, or goes where there is the most of what it asks for"


def _by_room(context: ObjectContext, policy: Policy, members: list[str]) -> list[str]:
    member_set, key = context.member_set, context.declared.key
    estimators = {rules: member_set.estimators.of(replica) for rules, replica in context.replicas.items()}

    def rank(member: str) -> tuple[int, int, float, bytes]:
        fitting, plenty = 0, float(member_set.free(member, "cpu"))
        if estimators and member not in member_set.unreachable:
            estimator, pods = estimators[context.renderings.of(member).rules], max(context.pods, 1)
            fitting, plenty = min(estimator.count(member, pods), pods), estimator.plenty(member)
        return -fitting, -policy.placement.get(member, _NO_PREFERENCES).priority, -plenty, tie_break(key, member)

    return sorted(members, key=rank)


def _serves(manifest: Manifest, workload: Propagated) -> bool:
    labels = (pod_template(workload.manifest) or {}).get("metadata", {}).get("labels", {})
    match manifest.get("spec"):
        case {"scaleTargetRef": {"name": name}}:
            return bool(name == workload.name)
        case {"selector": {"matchLabels": dict(selector)}} | {"selector": dict(selector)}:
            return has_labels(labels, selector)
    return False
