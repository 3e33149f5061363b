"""What etcd holds. A stored object is never changed in place, so old versions can be kept and compared."""

from collections import defaultdict
from collections.abc import Callable
from random import Random
from typing import NamedTuple

from tests.simulation.cluster.objects import Json, is_finished, moment, name_of, namespace_of, node_of, timestamp
from tests.simulation.cluster.patches import merged


class Change(NamedTuple):
    version: int
    plural: str
    old: Json | None
    new: Json | None


def plural_of(kind: str) -> str:
    return kind.lower() + ("es" if kind.endswith("s") else "s")


class Store:
    def __init__(self, random: Random) -> None:
        self.version = 1
        self.changes: defaultdict[str, list[Change]] = defaultdict(list)
        self.listeners: list[Callable[[Change], None]] = []
        self._random = random
        self._objects: defaultdict[str, dict[str, dict[str, Json]]] = defaultdict(dict)

    def get(self, plural: str, name: str, namespace: str = "") -> Json | None:
        return self._objects[plural].get(namespace, {}).get(name)

    def all(self, plural: str, namespace: str = "") -> list[Json]:
        if namespace:
            return list(self._objects[plural].get(namespace, {}).values())
        return [item for items in self._objects[plural].values() for item in items.values()]

    def create(self, manifest: Json, plural: str = "") -> Json:
        metadata = dict(manifest["metadata"])
        if "name" not in metadata:
            metadata["name"] = metadata["generateName"] + "".join(self._random.choices("bcdfghjklmnpqrstvwxz", k=5))
        metadata |= {"uid": f"{self._random.getrandbits(64):016x}", "creationTimestamp": timestamp(), "generation": 1}
        return self._put(plural or plural_of(manifest["kind"]), None, manifest | {"metadata": metadata})

    def replace(self, new: Json) -> Json:
        plural = plural_of(new["kind"])
        old = self.get(plural, name_of(new), namespace_of(new))
        if new == old:
            return old
        generation = old["metadata"]["generation"] + (new.get("spec") != old.get("spec"))
        return self._put(plural, old, new | {"metadata": new["metadata"] | {"generation": generation}})

    def patch(self, item: Json, patch: Json) -> Json:
        """Apply a strategic patch to the newest version of the object."""
        return self.replace(merged(self.newest(item), patch, strategic=True))

    def set_status(self, item: Json, status: Json) -> None:
        if item.get("status") != status:
            self.replace(self.newest(item) | {"status": status})

    def newest(self, item: Json) -> Json | None:
        found = self.get(plural_of(item["kind"]), name_of(item), namespace_of(item))
        return found if found and found["metadata"]["uid"] == item["metadata"]["uid"] else None

    def delete(self, item: Json, *, grace: int | None = None) -> None:
        """A pod on a node only begins to terminate, and a second deletion can shorten its grace period."""
        if (item := self.newest(item)) is None:
            return
        if item["kind"] == "Pod" and grace is None:
            grace = item["spec"].get("terminationGracePeriodSeconds", 30)
        if item["kind"] != "Pod" or grace == 0 or not node_of(item) or is_finished(item):
            self._remove(item)
            return
        metadata = item["metadata"]
        if "deletionTimestamp" not in metadata:
            deadline = timestamp(grace)
        elif grace < metadata["deletionGracePeriodSeconds"]:
            began = moment(metadata["deletionTimestamp"]) - metadata["deletionGracePeriodSeconds"]
            deadline = timestamp(max(began + grace - moment(timestamp()), 1))
        else:
            return
        self.patch(item, {"metadata": {"deletionTimestamp": deadline, "deletionGracePeriodSeconds": grace}})

    def _put(self, plural: str, old: Json | None, new: Json) -> Json:
        self.version += 1
        new["metadata"]["resourceVersion"] = str(self.version)
        self._objects[plural].setdefault(namespace_of(new), {})[name_of(new)] = new
        self._tell(Change(self.version, plural, old, new))
        return new

    def _remove(self, item: Json) -> None:
        self.version += 1
        plural = plural_of(item["kind"])
        del self._objects[plural][namespace_of(item)][name_of(item)]
        self._tell(Change(self.version, plural, item, None))

    def _tell(self, change: Change) -> None:
        self.changes[change.plural].append(change)
        for listener in self.listeners:
            listener(change)
