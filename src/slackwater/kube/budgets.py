"""Pod disruption budgets."""

from slackwater.kube.objects import Kind, Object, View
from slackwater.kube.selectors import LabelSelector


class BudgetSpec(View, frozen=True, kw_only=True):
    selector: LabelSelector | None = None
    unhealthy_pod_eviction_policy: str = "IfHealthyBudget"


class BudgetStatus(View, frozen=True, kw_only=True):
    observed_generation: int | None = None
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0


class Budget(Object, frozen=True, kw_only=True):
    spec: BudgetSpec = BudgetSpec()
    status: BudgetStatus = BudgetStatus()

    def covers(self, pod: Object) -> bool:
        selector = self.spec.selector
        same_namespace = pod.metadata.namespace == self.metadata.namespace
        return same_namespace and selector is not None and selector.matches(pod.metadata.labels)


BUDGETS = Kind(api_version="policy/v1", name="PodDisruptionBudget", plural="poddisruptionbudgets", view=Budget)
