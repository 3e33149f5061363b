"""Why a pod may not be evicted, and so holds its node."""

from collections import Counter, defaultdict

from slackwater.declaration.guard_rails import GuardRails
from slackwater.declaration.pools import PoolKeys
from slackwater.kube.budgets import BUDGETS, Budget
from slackwater.kube.pods import DO_NOT_DISRUPT, SAFE_TO_EVICT, Pod
from slackwater.kube.state import ClusterState
from slackwater.kube.taints import outlasts, tolerated
from slackwater.scheduling import Census
from slackwater.tide.marks import FENCE_TAINT


class Holds:
    """Each answer completes a sentence that starts with the pod's name.

    A drain that has `started` closes budgets and thins workloads itself. Those then pace it, and hold nothing.
    """

    def __init__(self, state: ClusterState, census: Census, *, started: bool = False) -> None:
        self._census = census
        self._started = started
        self._budgets: dict[tuple[str, tuple[str, str] | None], list[Budget]] = defaultdict(list)
        for budget in state.all(BUDGETS):
            if selector := budget.spec.selector:
                self._budgets[budget.metadata.namespace, min(selector.match_labels.items(), default=None)].append(
                    budget
                )
        self._replicas: Counter[tuple[str, ...]] = Counter()
        for family in census.families:
            if family.pods[0].spec.node_name and not family.shape.terminating:
                self._replicas[_workload(family.pods[0])] += len(family.pods)

    def of_evicted(self, pod: Pod, rails: GuardRails) -> str | None:
        if pod.metadata.controller is None:
            return "has no controller, so nothing would replace it"
        return _protection(pod) or self._refusal(pod) or self._loss(pod, rails) or self._unknown(pod, rails)

    def of_daemon(self, pod: Pod, keys: PoolKeys) -> str | None:
        taints = (keys.evict_online_taint, keys.evict_offline_taint)
        missing = [taint for taint in taints if not outlasts(taint, pod.spec.tolerations)]
        if not missing or (_is_safe_to_evict(pod) and not _protection(pod)):
            return None
        wanted = " and ".join(f"{{key: {taint.key}, operator: Exists, effect: {taint.effect}}}" for taint in missing)
        return f"of the DaemonSet {_workload(pod)[-1]} does not tolerate both taints: add the toleration {wanted}"

    def _refusal(self, pod: Pod) -> str | None:
        """What the Eviction API would answer."""
        if pod.status.phase == "Pending":
            return None
        shortlists = (
            self._budgets.get((pod.metadata.namespace, label), ()) for label in (None, *pod.metadata.labels.items())
        )
        budgets = [budget for shortlist in shortlists for budget in shortlist if budget.covers(pod)]
        if len(budgets) > 1:
            names = ", ".join(sorted(budget.key for budget in budgets))
            return f"is under more than one PodDisruptionBudget ({names}), so the Eviction API refuses it"
        if not budgets or self._started or _may_go_unready(pod, budgets[0]):
            return None
        budget = budgets[0]
        if budget.status.disruptions_allowed <= 0:
            return f"is under the PodDisruptionBudget {budget.key}, which allows no disruption"
        observed = budget.status.observed_generation
        if observed is not None and observed < budget.metadata.generation:
            return f"is under the PodDisruptionBudget {budget.key}, whose status is out of date"
        return None

    def _loss(self, pod: Pod, rails: GuardRails) -> str | None:
        if _is_safe_to_evict(pod):
            return None
        remedy = f'and is not marked {SAFE_TO_EVICT}: "true"'
        for volume in pod.spec.volumes:
            if volume.host_path is not None:
                return f"has a hostPath volume, {remedy}"
            if volume.empty_dir and not volume.empty_dir.medium.startswith(("Memory", "HugePages")):
                return f"has an emptyDir on disk, {remedy}"
        if self._replicas[_workload(pod)] <= 1 and not (rails.evict_sole_replicas or self._started):
            _, kind, name = _workload(pod)
            return f"is the only pod of the {kind} {name}, and evictSoleReplicas is off"
        return None

    def _unknown(self, pod: Pod, rails: GuardRails) -> str | None:
        """What keeps us from saying where the pod's replacement would go."""
        spec = pod.spec
        if spec.resource_claims:
            return "has resource claims, which are not modelled"
        if spec.scheduler_name not in rails.compatible_schedulers:
            return f"uses the scheduler {spec.scheduler_name}, which is not in compatibleSchedulers and is not modelled"
        if claims := self._census.unknown_claims(pod):
            return f"mounts the claim {claims[0]}, whose volume is not known"
        if tolerated(FENCE_TAINT, spec.tolerations):
            return "tolerates every NoSchedule taint, the fence too, so its replacement could come straight back"
        return None


def _protection(pod: Pod) -> str | None:
    for annotation, value in ((SAFE_TO_EVICT, "false"), (DO_NOT_DISRUPT, "true")):
        if pod.metadata.annotations.get(annotation) == value:
            return f'is annotated {annotation}: "{value}"'
    return None


def _is_safe_to_evict(pod: Pod) -> bool:
    return pod.metadata.annotations.get(SAFE_TO_EVICT) == "true"


def _may_go_unready(pod: Pod, budget: Budget) -> bool:
    unready = any(condition.type == "Ready" and condition.status != "True" for condition in pod.status.conditions)
    is_met = budget.status.current_healthy >= budget.status.desired_healthy > 0
    return unready and (is_met or budget.spec.unhealthy_pod_eviction_policy == "AlwaysAllow")


def _workload(pod: Pod) -> tuple[str, str, str]:
    controller = pod.metadata.controller
    return (pod.metadata.namespace, controller.kind, controller.name) if controller else ("", "", "")
