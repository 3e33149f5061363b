"""Reads Kubernetes objects as plain JSON."""

import math
import re
from collections import Counter
from datetime import UTC, datetime
from functools import lru_cache
from typing import Any

from tests.simulation.runtime.kernel import EPOCH, KERNEL

Json = dict[str, Any]

GPU = "nvidia.com/gpu"
_SUFFIXES = {"": 1000, "m": 1, "k": 10**6, "Ki": 1000 * 2**10, "Mi": 1000 * 2**20, "Gi": 1000 * 2**30}


def timestamp(after: float = 0) -> str:
    return _formatted(math.floor(KERNEL.now + after))


@lru_cache(maxsize=4096)
def _formatted(second: int) -> str:
    return datetime.fromtimestamp(EPOCH + second, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


@lru_cache(maxsize=4096)
def moment(written: str) -> float:
    """Return a timestamp as the kernel's time."""
    return datetime.fromisoformat(written).timestamp() - EPOCH


@lru_cache(maxsize=1024)
def thousandths(quantity: str | int) -> int:
    number, suffix = re.fullmatch(r"([\d.]+)(\w*)", str(quantity)).groups()
    return round(float(number) * _SUFFIXES[suffix])


def scaled(amount: int | str, total: int, *, round_up: bool) -> int:
    """Resolve a count or a percentage."""
    if isinstance(amount, int):
        return amount
    share = int(amount.removesuffix("%")) * total / 100
    return math.ceil(share) if round_up else math.floor(share)


def name_of(item: Json) -> str:
    return item["metadata"]["name"]


def namespace_of(item: Json) -> str:
    return item["metadata"].get("namespace", "")


def uid_of(item: Json) -> str:
    return item["metadata"]["uid"]


def labels_of(item: Json) -> dict[str, str]:
    return item["metadata"].get("labels") or {}


def annotations_of(item: Json) -> dict[str, str]:
    return item["metadata"].get("annotations") or {}


def owners_of(item: Json) -> list[Json]:
    return item["metadata"].get("ownerReferences") or []


def controller_of(item: Json) -> Json | None:
    for owner in owners_of(item):
        if owner.get("controller"):
            return owner
    return None


def is_controlled_by(item: Json, owner: Json) -> bool:
    controller = controller_of(item)
    return controller is not None and controller["uid"] == uid_of(owner)


def reference_to(owner: Json) -> Json:
    identity = {"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": name_of(owner), "uid": uid_of(owner)}
    return identity | {"controller": True, "blockOwnerDeletion": True}


def condition_of(item: Json, kind: str) -> Json:
    for condition in item.get("status", {}).get("conditions", ()):
        if condition["type"] == kind:
            return condition
    return {}


def node_of(pod: Json) -> str:
    return pod["spec"].get("nodeName", "")


def priority_of(pod: Json) -> int:
    return pod["spec"].get("priority", 0)


def is_terminating(item: Json) -> bool:
    return "deletionTimestamp" in item["metadata"]


def is_finished(pod: Json) -> bool:
    return pod["status"]["phase"] in ("Succeeded", "Failed")


def is_active(pod: Json) -> bool:
    return not (is_terminating(pod) or is_finished(pod))


def is_ready(pod: Json) -> bool:
    """A terminating pod has left its Services, whatever its condition says."""
    return not is_terminating(pod) and condition_of(pod, "Ready").get("status") == "True"


def is_unschedulable(pod: Json) -> bool:
    return not node_of(pod) and condition_of(pod, "PodScheduled").get("reason") == "Unschedulable"


def is_daemon(pod: Json) -> bool:
    return (controller_of(pod) or {}).get("kind") == "DaemonSet"


def taints_of(node: Json) -> list[Json]:
    return node["spec"].get("taints") or []


def requests_of(pod: Json) -> Counter[str]:
    """In thousandths. While a resize is under way, the larger of the two sizes counts."""
    spec = pod["spec"]
    total = Counter(pods=1000)
    for container in spec["containers"]:
        resources = container.get("resources", {})
        for resource, quantity in (resources.get("limits", {}) | resources.get("requests", {})).items():
            total[resource] += thousandths(quantity)
    for resource, quantity in spec.get("resources", {}).get("requests", {}).items():
        total[resource] = thousandths(quantity)
    for resource, quantity in pod.get("status", {}).get("resources", {}).get("requests", {}).items():
        total[resource] = max(total[resource], thousandths(quantity))
    return total
