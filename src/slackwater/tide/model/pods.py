"""Questions about one pod: is it demand, is it part of its node, may it be evicted, can it be surged?"""

import re
from collections.abc import Iterable
from datetime import datetime

from slackwater.declaration.guard_rails import GuardRails
from slackwater.declaration.pools import HIGH_PRIORITY, POD_TYPE_LABEL, Label, PoolKeys, is_daemon, is_offline, requires
from slackwater.declaration.units import format_duration, parse_duration
from slackwater.kube.mid import is_marked_production, is_mid_pod
from slackwater.kube.pods import DO_NOT_DISRUPT, MIRROR, SAFE_TO_EVICT, Pod
from slackwater.kube.state import ClusterState
from slackwater.kube.taints import Taint, tolerated, tolerates_forever
from slackwater.tide.model.marks import room_fence

# A label selector and a field selector, which narrow a request to the pods that may be demand.
ONLINE_PODS = f"{POD_TYPE_LABEL}!=offline"
UNBOUND_PODS = "spec.nodeName="

_LOWEST_PRIORITY = -10
"""The cluster autoscaler adds no node for a pod below this either."""
# Where the scheduler has looked at nodes, each reason starts with their number.
_REFUSED_OUTRIGHT = re.compile(r"0/[0-9]+ nodes are available: [^0-9.]")
_SECONDS_TO_REPORT_A_STOP = 15
_SECONDS_OF_CLOCK_SKEW = 5
_USUAL_KEYS = PoolKeys()


def is_labelled_online(pod: Pod) -> bool:
    return pod.metadata.labels.get(POD_TYPE_LABEL) == "online"


def is_expendable(pod: Pod) -> bool:
    return (pod.spec.priority or 0) < _LOWEST_PRIORITY


def is_refused_outright(pod: Pod) -> bool:
    """Whether the scheduler refuses the pod before it looks at any node, as for a missing ResourceClaim or a quota."""
    return bool(pod.refusal and _REFUSED_OUTRIGHT.match(pod.refusal.message))


def wants_room(pod: Pod) -> bool:
    """Whether an unbound pod has a claim to room. A gated pod has none yet, and an expendable one never has."""
    if pod.spec.node_name or pod.metadata.deletion_timestamp or pod.spec.scheduling_gates:
        return False
    return not is_expendable(pod) and not waits_for_mid(pod)


def waits_for_mid(pod: Pod) -> bool:
    """Whether an unbound pod lives on Mid, and no room is kept for it.

    Mid is what running pods leave unused, so a reclaim would end the very pods whose room this one waits for. Until a
    service's pod is refused it may be the replacement of one that a drain has evicted, and keeps its room.
    """
    if is_labelled_online(pod) or not is_mid_pod(pod):
        return False
    return pod.refusal is not None or is_mid_batch(pod)


def is_mid_batch(pod: Pod) -> bool:
    """Whether it is batch work on Mid. That may be evicted at any time, so a loan need not find it a place."""
    if not runs_to_completion(pod) or is_labelled_online(pod):
        return False
    return is_mid_pod(pod) and not is_marked_production(pod)


def runs_to_completion(pod: Pod) -> bool:
    if pod.spec.restart_policy != "Always":
        return True
    controller = pod.metadata.controller
    return controller is not None and controller.kind == "Job"


def may_be_demand(pod: Pod) -> bool:
    """A cheap test of whether to plan at all. `PendingPods` makes the real decision."""
    return pod.refusal is not None and wants_room(pod) and not is_offline(pod, _USUAL_KEYS)


def seconds_left(pod: Pod, now: datetime) -> float:
    """What remains of a pod's grace period: all of it, unless the pod is terminating."""
    deadline = pod.metadata.deletion_timestamp
    return (deadline - now).total_seconds() if deadline else pod.spec.termination_grace_period_seconds


def is_overdue(pod: Pod, now: datetime) -> bool:
    """Whether a terminating pod has outlived its grace period, so that nothing says when it will go."""
    return seconds_left(pod, now) < -_SECONDS_TO_REPORT_A_STOP


def is_due(pod: Pod, now: datetime, *, within: float) -> bool:
    """Whether the pod is terminating, and can be counted on to go within so many seconds."""
    is_soon = seconds_left(pod, now) <= within + _SECONDS_OF_CLOCK_SKEW
    return bool(pod.metadata.deletion_timestamp) and is_soon and not is_overdue(pod, now)


def has_started_since(pod: Pod, moment: datetime) -> bool:
    """A bound pod that has yet to start counts. A start time has whole seconds."""
    started = pod.status.start_time
    return started is None or started >= moment.replace(microsecond=0)


def is_static(pod: Pod) -> bool:
    controller = pod.metadata.controller
    return MIRROR in pod.metadata.annotations or (controller is not None and controller.kind == "Node")


def is_confined(pod: Pod, every_keys: Iterable[PoolKeys]) -> bool:
    """Whether an offline pod can run only on lent nodes."""
    return any(requires(pod, keys.offline_label) for keys in every_keys)


def is_admitted(pod: Pod, node: str) -> bool:
    """Whether it may use the node while its room is kept for waiting pods."""
    return tolerated(room_fence(node), pod.spec.tolerations)


def belongs_to_node(pod: Pod) -> bool:
    """It comes and goes with its node, and never needs a place elsewhere."""
    return is_daemon(pod) or is_static(pod)


def nodes_named_by(pod: Pod) -> list[str]:
    """A DaemonSet names the node of an unbound pod in the pod's node affinity."""
    terms = pod.spec.required_nodes.node_selector_terms if pod.spec.required_nodes else ()
    return [name for term in terms for field in term.match_fields for name in field.values]


def can_preempt(pod: Pod, victim: Pod) -> bool:
    return pod.spec.preemption_policy != "Never" and (pod.spec.priority or 0) > (victim.spec.priority or 0)


def is_exposed_by_a_loan(pod: Pod, keys: PoolKeys) -> bool:
    """Whether it would stay on a lent node only because it tolerates every taint, and batch work could preempt it."""
    if belongs_to_node(pod) or is_expendable(pod) or is_mid_batch(pod) or (pod.spec.priority or 0) >= HIGH_PRIORITY:
        return False
    return all(toleration.key != keys.evict_online_taint.key for toleration in pod.spec.tolerations)


def deleted_by(taint: Taint, pod: Pod) -> bool:
    """A static pod runs on: only its mirror pod is deleted."""
    return taint.effect == "NoExecute" and not tolerates_forever(taint, pod.spec.tolerations) and not is_static(pod)


def offline_work(state: ClusterState, node: str, *, keys: PoolKeys) -> list[Pod]:
    """The pods that a reclaim of the node ends, whatever they tolerate. A DaemonSet's are left to its controller."""
    return [pod for pod in state.pods_on(node) if is_offline(pod, keys) and not belongs_to_node(pod)]


def deleted_by_taints(state: ClusterState, node: str, taints: Iterable[Taint], *, keys: PoolKeys) -> list[Pod]:
    """The pods, other than offline ones, that adding these taints would delete. Ask before any write that adds one."""
    return [
        pod
        for taint in taints
        for pod in state.pods_on(node)
        if deleted_by(taint, pod) and not (pod.metadata.deletion_timestamp or is_offline(pod, keys))
    ]


def selects(pod: Pod, label: Label) -> bool:
    """Whether the pod can only run, or by one of its terms asks to run, where the label's key is set."""
    required = pod.spec.required_nodes
    return label.key in pod.spec.node_selector or any(
        requirement.key == label.key and requirement.operator in ("In", "Exists")
        for term in (required.node_selector_terms if required else ())
        for requirement in term.match_expressions
    )


def needs_online_label(state: ClusterState, keys: PoolKeys) -> bool:
    """Whether a pool that goes must leave its nodes labelled online, because some pod selects the node type."""
    return any(selects(pod, keys.online_label) or selects(pod, keys.offline_label) for pod in state.pods)


def protection(pod: Pod, rails: GuardRails, now: datetime) -> str | None:
    """Why the pod is protected, as the rest of a sentence that starts with its name."""
    notes = pod.metadata.annotations
    if (value := notes.get(SAFE_TO_EVICT)) in ("false", "on-completion"):
        return f'is annotated {SAFE_TO_EVICT}: "{value}"'
    if (value := notes.get(DO_NOT_DISRUPT)) == "true":
        return f'is annotated {DO_NOT_DISRUPT}: "true"'
    if value and (left := _seconds_protected(value, pod, now)) > 0:
        return f'is annotated {DO_NOT_DISRUPT}: "{value}", which has {format_duration(left)} to run'
    return "is listed under `protected`" if any(rule.covers(pod) for rule in rails.protected) else None


def is_evictable(pod: Pod, rails: GuardRails) -> bool:
    """Whether the pod is opted in to eviction. Check `protection` first, which overrides this."""
    return pod.metadata.annotations.get(SAFE_TO_EVICT) == "true" or any(rule.covers(pod) for rule in rails.evictable)


def _seconds_protected(duration: str, pod: Pod, now: datetime) -> float:
    try:
        return parse_duration(duration) - (now - (pod.status.start_time or now)).total_seconds()
    except ValueError:  # such as "false"
        return 0
