"""Writes a TideNodePool's status, and removes the object and its CRD where they are ours alone."""

from slackwater.kube.api.client import Client
from slackwater.kube.objects import PREFIX
from slackwater.kube.tide_pools import POOL_CRD, TIDE_POOL_CRDS, TIDE_POOLS
from slackwater.tide.model.ownership import FINALIZER
from slackwater.tide.model.pool_object import PoolMark, is_only_ours
from slackwater.value import Value


class PoolStatusGoal(Value):
    pool: str
    status: dict[str, dict[str, list[str]]]
    pending: bool = False


def write_pool_status(client: Client, goal: PoolStatusGoal) -> None:
    client.merge_patch(TIDE_POOLS.path(goal.pool, subresource="status"), {"status": goal.status})


def remove_pool_object(client: Client, name: str) -> None:
    """Delete a pool that we created. One that was there before us, or that Katalyst now runs, only loses our marks."""
    if live := client.get(TIDE_POOLS, name):
        mark = PoolMark.read(live)
        if mark and mark.created and FINALIZER not in live.metadata.finalizers:
            client.delete(TIDE_POOLS.path(name), uid=live.metadata.uid)
        else:
            ours = [key for key in live.metadata.annotations if key.startswith((PREFIX, "pulumi.com/"))]
            client.merge_patch(TIDE_POOLS.path(name), {"metadata": {"annotations": dict.fromkeys(ours)}})
    crd = client.get(TIDE_POOL_CRDS, POOL_CRD["metadata"]["name"])
    if crd and is_only_ours(crd) and not client.list(TIDE_POOLS):
        client.delete(TIDE_POOL_CRDS.path(crd.name), uid=crd.metadata.uid)
