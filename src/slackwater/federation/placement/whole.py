"""Chooses the members for an object of which each gets a whole copy."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from typing import NamedTuple

import msgspec

from slackwater.declaration.propagation import Policy, Preferences
from slackwater.declaration.workloads import DeclaredObject
from slackwater.federation.placement.context import ObjectContext
from slackwater.federation.placement.eligibility import eligible
from slackwater.federation.placement.filters import HOST_UNREACHABLE, MAX_CLUSTERS, READY
from slackwater.federation.placement.webster import tie_break
from slackwater.kube.manifests import Manifest, pod_template
from slackwater.kube.selectors import has_labels

_NO_PREFERENCES = Preferences()


class Placement(NamedTuple):
    members: Collection[str]
    filtered: Mapping[str, str]
    method: str


class Running(NamedTuple):
    declared: DeclaredObject
    members: Collection[str]
    standing_in: Collection[str]


class RunningPods:
    """Where the pods of each namespace and policy run. Their Services stay there, or go there under `maxClusters`."""

    def __init__(self) -> None:
        self._running: dict[tuple[str, bytes], list[Running]] = defaultdict(list)

    def add(self, declared: DeclaredObject, members: Collection[str], standing_in: Collection[str] = ()) -> None:
        self._beside(declared).append(Running(declared, members, standing_in))

    def served_by(self, declared: DeclaredObject) -> list[Running]:
        """Return the workloads that the object selects or names."""
        return [running for running in self._beside(declared) if _serves(declared.manifest, running.declared)]

    def near(self, declared: DeclaredObject) -> list[Running]:
        return self.served_by(declared) or self._beside(declared)

    def _beside(self, declared: DeclaredObject) -> list[Running]:
        return self._running[declared.namespace, msgspec.json.encode(declared.policy)]


def place(context: ObjectContext, pods: RunningPods) -> Placement:
    declared, present = context.declared, context.present
    if (policy := declared.policy) is None:
        return Placement((), {}, "it has no policy")
    if context.stays_put and policy.max_clusters is not None and present:
        return Placement(present, {}, "it stays where it was started, and is not run again")
    passing, filtered, objections = eligible(context, policy, present)

    # Pods may stay in a member that the filters remove, and stand-ins may start in one that the host cannot vouch for.
    doubtful = {member for member, name in filtered.items() if name == HOST_UNREACHABLE}
    with_pods = (member for running in pods.near(declared) for member in running.members)
    is_stranded = filtered.keys() & present and set(passing).isdisjoint(with_pods)
    if policy.max_clusters is None or (is_stranded and not context.holds_data):
        doubtful |= filtered.keys() & present
    if doubtful and (declared.is_run_as_hook or not context.replicas):
        near = {member for running in pods.near(declared) for member in (*running.members, *running.standing_in)}
        passing = [*passing, *sorted(doubtful & near)]

    if policy.max_clusters is not None:
        chosen, method = _top_ranked(context, policy, passing, pods)
        return Placement(
            chosen, filtered | {member: MAX_CLUSTERS for member in passing if member not in chosen}, method
        )
    # Whether a member that is down has it cannot be told, so the state must remember that it may.
    unreachable = context.member_set.unreachable
    down = [member for member in unreachable if filtered.get(member) == READY and len(objections[member]) == 1]
    return Placement([*passing, *down] if down else passing, filtered, "each member that passes the filters has it")


def _top_ranked(
    context: ObjectContext, policy: Policy, members: Collection[str], pods: RunningPods
) -> tuple[list[str], str]:
    member_set = context.member_set
    is_hook = context.declared.is_run_as_hook
    is_settled = (context.replicas and not is_hook) or (context.holds_data and context.present)
    near = [] if is_settled else pods.near(context.declared)
    beside = Counter(member for running in near for member in running.members)
    beside.update(member for running in near if is_hook for member in running.standing_in)
    preferred = context.present
    if is_hook and context.found:
        preferred = {max(context.found, key=lambda member: context.found[member].live.metadata.creation_timestamp)}
    # A copy in a member that is down keeps its place. A hook must be where it can run.
    precedence = {
        member: ((member in member_set.unreachable) == is_hook, -beside[member], member not in preferred)
        for member in members
    }
    ranked = sorted(members, key=precedence.__getitem__)
    slots = policy.max_clusters or 0
    # Measuring room is slow, so it is done only for the members that tie for the last place.
    if 0 < slots < len(ranked) and (last := precedence[ranked[slots - 1]]) == precedence[ranked[slots]]:
        tied = _by_room(context, policy, [member for member in ranked if precedence[member] == last])
        ranked = [*(member for member in ranked if precedence[member] < last), *tied]
    has_stand_ins = not (context.holds_data or is_hook)
    standing_in = {member for running in near for member in running.standing_in if has_stand_ins}
    # While its own member is down, it is also needed wherever the pods have gone.
    if has_stand_ins and not member_set.unreachable.isdisjoint(ranked[:slots]):
        standing_in |= beside.keys()
    chosen = [
        *ranked[:slots],
        *(member for member in sorted(standing_in.intersection(members)) if member not in ranked[:slots]),
    ]
    if beside:
        return chosen, "under maxClusters, it goes where the pods of its namespace and policy run"
    return chosen, "under maxClusters, it stays where it is, or goes where there is the most of what it asks for"


def _by_room(context: ObjectContext, policy: Policy, members: list[str]) -> list[str]:
    member_set, key = context.member_set, context.declared.key
    estimators = {rendering: member_set.estimators.of(replica) for rendering, replica in context.replicas.items()}

    def rank(member: str) -> tuple[int, int, float, bytes]:
        fitting = 0
        free = float(member_set.free(member, "cpu"))
        if estimators and member not in member_set.unreachable:
            estimator = estimators[context.renderings.of(member)]
            pods = max(context.pods, 1)
            fitting = min(estimator.count(member, pods), pods)
            free = estimator.plenty(member)
        return -fitting, -policy.placement.get(member, _NO_PREFERENCES).priority, -free, tie_break(key, member)

    return sorted(members, key=rank)


def _serves(manifest: Manifest, workload: DeclaredObject) -> bool:
    labels = (pod_template(workload.manifest) or {}).get("metadata", {}).get("labels", {})
    match manifest.get("spec"):
        case {"scaleTargetRef": {"name": name}}:
            return bool(name == workload.name)
        case {"selector": {"matchLabels": dict(selector)}} | {"selector": dict(selector)}:
            return has_labels(labels, selector)
    return False
