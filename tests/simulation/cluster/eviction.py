"""The Eviction API."""

from tests.simulation.cluster.errors import ApiError
from tests.simulation.cluster.objects import Json, is_active, is_ready, name_of, namespace_of, timestamp
from tests.simulation.cluster.selectors import selects
from tests.simulation.cluster.store import Store


def evict(store: Store, pod: Json, options: Json, *, is_dry_run: bool) -> None:
    if is_active(pod) and pod["status"]["phase"] != "Pending":
        _charge_budget(store, pod, is_dry_run=is_dry_run)
    if is_dry_run:
        return
    condition = {"type": "DisruptionTarget", "status": "True", "reason": "EvictionByEvictionAPI"}
    store.patch(pod, {"status": {"conditions": [condition | {"lastTransitionTime": timestamp()}]}})
    store.delete(pod, grace=options.get("gracePeriodSeconds"))


def _charge_budget(store: Store, pod: Json, *, is_dry_run: bool) -> None:
    in_namespace = store.all("poddisruptionbudgets", namespace_of(pod))
    budgets = [budget for budget in in_namespace if selects(budget["spec"]["selector"], pod)]
    if not budgets:
        return
    if len(budgets) > 1:
        raise ApiError(500, "This pod has more than one PodDisruptionBudget")
    budget = budgets[0]
    status = budget["status"]
    if not is_ready(pod) and status["currentHealthy"] >= status["desiredHealthy"] > 0:
        return
    if status["disruptionsAllowed"] <= 0:
        raise ApiError(429, "Cannot evict pod as it would violate the pod's disruption budget.")
    if not is_dry_run:
        charged = {"disruptionsAllowed": status["disruptionsAllowed"] - 1, "disruptedPods": {name_of(pod): timestamp()}}
        store.patch(budget, {"status": charged})
