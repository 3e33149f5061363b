"""Operators that own their pods directly: one of a kind that Slackwater cannot know, and KubeRay."""

from tests.simulation.cluster.controllers.pods import create_pod, pods_of
from tests.simulation.cluster.objects import Json, is_active, labels_of, name_of
from tests.simulation.cluster.store import Store

RAY_NODE_TYPE = "ray.io/node-type"


def reconcile_database(store: Store, database: Json) -> None:
    """A member comes back under its name, so only once its pod has gone."""
    pods = {name_of(pod): pod for pod in pods_of(store, database)}
    for number in range(database["spec"]["replicas"]):
        name = f"{name_of(database)}-{number}"
        if pods.pop(name, None) is None:
            create_pod(store, database, {"metadata": {"name": name}})
    for pod in pods.values():
        store.delete(pod)


def reconcile_ray(store: Store, ray: Json) -> None:
    """The workers do not outlive their head."""
    pods = [pod for pod in pods_of(store, ray) if is_active(pod)]
    workers = [pod for pod in pods if labels_of(pod)[RAY_NODE_TYPE] == "worker"]
    wanted = max(ray["spec"]["replicas"] - 1, 0)
    if len(workers) == len(pods):
        wanted = 0
        _create_ray_pod(store, ray, "head")
    for pod in workers[wanted:]:
        store.delete(pod)
    for _ in range(wanted - len(workers)):
        _create_ray_pod(store, ray, "worker")


def _create_ray_pod(store: Store, ray: Json, node_type: str) -> None:
    create_pod(store, ray, {"metadata": {"labels": {"ray.io/cluster": name_of(ray), RAY_NODE_TYPE: node_type}}})
