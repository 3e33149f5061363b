"""The garbage collector."""

from tests.simulation.cluster.objects import Json, is_terminating, namespace_of, owners_of, uid_of
from tests.simulation.cluster.store import Store, plural_of


def collect(store: Store, item: Json) -> None:
    """Delete an object whose owners have all gone. One that has another owner only loses the references."""
    dangling = [owner for owner in owners_of(item) if not _exists(store, owner, namespace_of(item))]
    if not dangling or is_terminating(item):
        return
    if len(dangling) == len(owners_of(item)):
        store.delete(item)
        return
    removals = [{"uid": owner["uid"], "$patch": "delete"} for owner in dangling]
    store.patch(item, {"metadata": {"ownerReferences": removals}})


def _exists(store: Store, owner: Json, namespace: str) -> bool:
    found = store.get(plural_of(owner["kind"]), owner["name"], namespace)
    return found is not None and uid_of(found) == owner["uid"]
