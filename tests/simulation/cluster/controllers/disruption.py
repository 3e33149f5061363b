"""The disruption controller, which keeps the status of PodDisruptionBudgets."""

from tests.simulation.cluster.objects import Json, controller_of, is_ready, namespace_of, scaled, uid_of
from tests.simulation.cluster.selectors import selects
from tests.simulation.cluster.store import Store, plural_of

_WITH_A_SCALE = ("Deployment", "ReplicaSet", "StatefulSet")


def reconcile(store: Store, budget: Json) -> None:
    spec = budget["spec"]
    pods = [pod for pod in store.all("pods", namespace_of(budget)) if selects(spec["selector"], pod)]
    needs_scale = "maxUnavailable" in spec or isinstance(spec["minAvailable"], str)
    expected = _expected_scale(store, pods) if needs_scale else len(pods)
    if expected is None:
        last = {"currentHealthy": 0, "desiredHealthy": 0} | budget.get("status", {})
        store.set_status(budget, last | {"disruptionsAllowed": 0})
        return
    if "maxUnavailable" in spec:
        desired = max(expected - scaled(spec["maxUnavailable"], expected, round_up=True), 0)
    else:
        desired = scaled(spec["minAvailable"], expected, round_up=True)
    healthy = sum(map(is_ready, pods))
    status = {
        "expectedPods": expected,
        "desiredHealthy": desired,
        "currentHealthy": healthy,
        "disruptionsAllowed": max(healthy - desired, 0) if expected else 0,
        "observedGeneration": budget["metadata"]["generation"],
    }
    store.set_status(budget, status)


def _expected_scale(store: Store, pods: list[Json]) -> int | None:
    """Sum the replicas of the pods' controllers. One that has no scale fails the whole budget."""
    scales = {}
    for pod in filter(controller_of, pods):
        owner = _controller(store, pod)
        if owner is None or owner["kind"] not in _WITH_A_SCALE:
            return None
        if owner["kind"] == "ReplicaSet":
            owner = _controller(store, owner) or owner
        scales[uid_of(owner)] = owner["spec"]["replicas"]
    return sum(scales.values())


def _controller(store: Store, item: Json) -> Json | None:
    reference = controller_of(item)
    return reference and store.get(plural_of(reference["kind"]), reference["name"], namespace_of(item))
