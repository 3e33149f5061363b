"""The text of a plan's changes, moves, refusals, policy violations, warnings and errors."""

from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache

from slackwater.changes import Cause, Change, Conflict, Refusal, Target
from slackwater.federation.model.plan import ObjectPlan, Removal, SharedChange
from slackwater.mid.marks import KOORDINATOR
from slackwater.mid.marks import MARK as MID_MARK
from slackwater.mid.plan import MidPlan
from slackwater.mid.planner import by_message
from slackwater.plan.model import Plan
from slackwater.policy.facts import MidFacts, PoolFacts
from slackwater.policy.rules import (
    Breach,
    DuringFreeze,
    MidOfferTooHigh,
    MidThresholdTooHigh,
    ProtectedLoan,
    ReserveTooSmall,
    TooManyLent,
    Violation,
)
from slackwater.report.preview import PackViolation
from slackwater.text import indented, listed
from slackwater.tide.model.ownership import FINALIZER
from slackwater.tide.model.plan import Move
from slackwater.tide.model.pool_object import MARK as POOL_MARK

_FIELDS = {
    Target.FIELD: "{}",
    Target.STATUS: "status.{}",
    Target.LABEL: "label {}",
    Target.ANNOTATION: "annotation {}",
    Target.TAINT: "taint {}",
    Target.POD: "pod {}",
    Target.MARK: "mark",
    Target.MID: "{}",
    Target.MID_CAPACITY: "{} in capacity",
    Target.MID_ALLOCATABLE: "{} in allocatable",
    Target.REPLICAS: "replicas",
    Target.MIGRATED_REPLICAS: "replicas, as others become available",
    Target.OWNER: "owner",
    Target.SPLIT: "recorded split",
    Target.OBJECT: "object",
    Target.HOOK: "{} hook",
}
STOP_MID_PLUGIN = (
    "patch koord-manager's Deployment to pass --noderesource-plugins=*,-MidResource, which its chart cannot set"
)
_LET_GO = {
    "KubeAdmiral": (
        "stop KubeAdmiral and remove the label kubeadmiral.io/managed; or first give its Secrets, ConfigMaps, claims "
        "and ServiceAccount a policy of their own, and only then orphan it, "
        "or KubeAdmiral deletes those from the members"
    ),
    "Argo CD": "take it out of its Application without pruning it, and remove Argo CD's tracking label or annotation",
    "Flux": "take it out of its Kustomization or HelmRelease without pruning it, and remove Flux's labels",
}


@lru_cache(maxsize=1024)
def field_name(target: Target, key: str) -> str:
    return _FIELDS[target].format(key)


def describe_change(change: Change) -> str:
    old, new = ("none" if value is None else value for value in (change.old, change.new))
    editor = f" (edited by {change.manager or 'someone else'})" if change.cause is Cause.EDIT else ""
    return f"{field_name(change.target, change.key)}: {old} -> {new}{editor}"


def change_lines(changes: Iterable[Change]) -> Iterator[str]:
    return (f"{change.name}: {describe_change(change)}" for change in changes)


def shared_change_lines(plan: ObjectPlan) -> Iterator[str]:
    return map(describe_shared_change, plan.shared_changes)


def describe_shared_change(shared: SharedChange) -> str:
    change, members = shared.change, listed(shared.members)
    if change.target is Target.HOOK:
        return f"run as a {change.key} hook in {members}{', after deleting its last run' if change.old else ''}"
    if change.target is Target.OBJECT:
        again = ", where someone has deleted it" if change.cause is Cause.EDIT else ""
        return f"{'create in' if change.new else 'delete from'} {members}{again}"
    if change.target is Target.OWNER:
        return f"{'adopt' if change.new else 'release'} in {members}"
    return f"{members}: {describe_change(change)}"


def describe_removal(removal: Removal) -> str:
    action = "release in" if removal.is_release else "delete from"
    return f"{action} {removal.member}{removal_condition(removal)} (cluster {removal.cluster_id}, UID {removal.uid})"


def removal_condition(removal: Removal) -> str:
    if removal.is_rerun:
        return ", to run the hook again"
    if removal.stops_first:
        return f", and will be down until the {removal.after[0][0]} starts, since under Recreate it stops first"
    if removal.follows_replicas:
        return ", once its replicas are available elsewhere"
    return f", once the {removal.after[0][0]} is ready" if removal.after else ""


def move_lines(move: Move) -> list[str]:
    return [f"{move.node}: {move_direction(move)}: {move.reason}", *indented(eviction_lines(move))]


def move_direction(move: Move) -> str:
    return f"{move.from_role or 'joins'} -> {move.to_role or 'leaves'}"


def eviction_lines(move: Move) -> list[str]:
    def line(pod: str, place: str | None) -> str:
        if pod in move.replaced:
            return f"evicts {pod}, once the replacement that has started is ready"
        return f"evicts {pod}, which fits on {place}" if place else f"evicts {pod}"

    return [line(pod, place) for pod, place in move.evicts.items()]


def describe_refusal(refusal: Refusal | str) -> str:
    return refusal if isinstance(refusal, str) else "; ".join(problem_and_remedy(refusal))


def problem_and_remedy(refusal: Refusal) -> tuple[str, str]:
    kind, is_named, _ = refusal.workload.partition(" ")
    other, deployment = refusal.other, f"the {kind if is_named else 'Deployment'} in {refusal.member}"
    would_claim = "Katalyst's tide controller would claim this pool"
    hand_over = f"{_stop_tide_controller(refusal.controllers)}, then remove the finalizer {FINALIZER}"
    unmark, take_over = f"remove the annotation {MID_MARK} from the node", "set takeOverMid in fleet.yaml"
    adopt = f"list {refusal.workload} under `adopt` in fleet.yaml"
    return {
        Conflict.KATALYST_RUNS_POOL: ("Katalyst's tide controller runs this pool, which has its finalizer", hand_over),
        Conflict.KATALYST_POD: (f"{would_claim} (it runs in the pod {other})", hand_over),
        Conflict.KATALYST_FINALIZER: (f"{would_claim} (the pool {other} has its finalizer)", hand_over),
        Conflict.KATALYST_LEASE: (f"{would_claim} (it holds the lease {other})", hand_over),
        Conflict.POOL_STACK: (
            f"this pool belongs to the stack {other!r} (annotation {POOL_MARK})",
            "remove it from that stack and apply that first, or give this one another name",
        ),
        Conflict.MID_STACK: (
            f"Mid is left to the stack {other!r}, which published it",
            f"if that stack is gone, {unmark}",
        ),
        Conflict.MID_OWNED: (f"Mid is left to {KOORDINATOR}, which owns it", f"{STOP_MID_PLUGIN}, then {take_over}"),
        Conflict.MID_REWRITTEN: (
            f"{KOORDINATOR} wrote Mid again after the take-over, so it is left alone",
            f"{STOP_MID_PLUGIN}, then {unmark}",
        ),
        Conflict.MID_DELETED: (
            "Mid was deleted while koord-manager runs, so it is not written again",
            f"{STOP_MID_PLUGIN}, then {take_over}",
        ),
        Conflict.DEPLOYMENT_STACK: (f"{deployment} belongs to the stack {other!r}", "declare it in one stack only"),
        Conflict.DEPLOYMENT_RECONCILER: (
            f"{deployment} is managed by {other}",
            f"{handover_advice(other)}; then {adopt}",
        ),
        Conflict.DEPLOYMENT_NOT_ADOPTED: (f"{deployment} is someone else's", f"to take it, {adopt}"),
    }[refusal.conflict]


def handover_advice(reconciler: str) -> str:
    return _LET_GO.get(reconciler, f"have {reconciler} let go of it")


def _stop_tide_controller(controllers: Sequence[str]) -> str:
    """Say how to stop it. Katalyst's charts list controllers by name, so adding `*` would start all the others."""
    if not controllers:
        return "take tide out of katalyst-controller's --controllers (if it has none, pass --controllers=*,-tide)"
    others = [name for name in controllers if name != "tide"]
    if all(name.startswith("-") for name in others):
        return "scale katalyst-controller to 0, since it runs nothing but tide"
    return f"start katalyst-controller with --controllers={','.join([*others, '-tide'] if '*' in others else others)}"


def describe_violation(violation: Violation | PackViolation) -> str:
    message = violation.message if isinstance(violation, PackViolation) else violation_message(violation)
    return f"{violation.rule} ({'mandatory' if violation.mandatory else 'advisory'}): {message}"


def violation_message(violation: Violation) -> str:
    return f"{violation.subject} {describe_breach(violation.breach)}"


def describe_breach(breach: Breach) -> str:
    match breach:
        case ReserveTooSmall(reserved, size, floor, needed):
            return (
                f"reserves {reserved} of {size} nodes for online work, and minOnlineReserve ({floor}) asks for "
                f"{needed}; raise reserve.online"
            )
        case TooManyLent(offline, size, ceiling):
            return (
                f"would have {offline} of {size} nodes offline, more than maxLentShare ({ceiling}); "
                "raise minOnlineNodes or reserve.online"
            )
        case MidThresholdTooHigh(percent, most):
            return (
                f"has a threshold of {percent}%, above maxMidPercent ({most}); "
                "lower midCPUThresholdPercent and midMemoryThresholdPercent"
            )
        case MidOfferTooHigh(percents, most):
            shares = listed([f"{node} ({percent}%)" for node, percent in percents.items()])
            return f"would offer more than maxMidPercent ({most}) of {shares}; look for an override on the node"
        case ProtectedLoan(nodes):
            return f"would lend {listed(nodes)}, which protectedNodes names; take such nodes out of the pool"
        case DuringFreeze(window, PoolFacts(loans=loans)):
            return f"would lend {listed(list(loans))} during the freeze {window!r}"
        case DuringFreeze(window, facts):
            action = "offer more under new settings" if isinstance(facts, MidFacts) else "roll out a change"
            return f"would {action} during the freeze {window!r}"


def plan_errors(plan: Plan) -> list[str]:
    """Return the errors that fail a run, once the rest of the plan has been applied."""
    errors = (f"{name}: {error}" for name, cluster in plan.clusters.items() for error in cluster.errors)
    return [*plan.unread(refused=True), *_pool_and_object_errors(plan.written), *errors]


def plan_warnings(plan: Plan) -> Iterator[str]:
    yield from (f"observeOnly names {part}, so that part of the plan is not applied" for part in plan.observed)
    errors = set(_pool_and_object_errors(plan.written))
    yield from (line for line in _pool_and_object_errors(plan) if line not in errors)
    yield from plan.unread(refused=False)
    yield from plan.long_waits()
    for name, cluster in plan.clusters.items():
        lines = [*cluster.warnings, *(warning for pool in cluster.pools.values() for warning in pool.warnings)]
        lines += [*(mid_warnings(cluster.mid) if cluster.mid else ()), *cluster.member.warnings]
        yield from (f"{name}: {line}" for line in lines)
    yield from plan.inventory.warnings
    for key, planned in (*plan.workloads.items(), *plan.whole_objects.items()):
        yield from (f"{key}: {warning}" for warning in planned.warnings)


def mid_warnings(plan: MidPlan) -> list[str]:
    return [*plan.warnings, *by_message((node, describe_refusal(each)) for node, each in plan.refusals.items())]


def object_errors(plan: ObjectPlan) -> list[str]:
    outcome = "; the workload is left as it is" if plan.goal.split else ""
    return [*(describe_refusal(refusal) + outcome for refusal in plan.refusals), *plan.errors]


def _pool_and_object_errors(plan: Plan) -> Iterator[str]:
    for name, cluster in plan.clusters.items():
        for pool_name, pool in cluster.pools.items():
            if error := describe_refusal(pool.refusal) if pool.refusal else pool.error:
                yield f"{name}: pool {pool_name}: {error}"
    for key, planned in (*plan.workloads.items(), *plan.whole_objects.items()):
        yield from (f"{key}: {error}" for error in object_errors(planned))
