"""The Job controller, for Jobs whose `podFailurePolicy` ignores disruptions."""

from tests.simulation.cluster.controllers.pods import create_pod, pods_of
from tests.simulation.cluster.objects import Json, is_active, is_finished
from tests.simulation.cluster.store import Store


def reconcile(store: Store, job: Json) -> None:
    pods = pods_of(store, job)
    active = [pod for pod in pods if is_active(pod)]
    wanted = min(job["spec"]["parallelism"], job["spec"]["completions"] - sum(map(is_finished, pods)))
    for _ in range(wanted - len(active)):
        create_pod(store, job)
    for pod in active[wanted:]:
        store.delete(pod)
