"""What all controllers do with pods."""

import zlib

import msgspec

from tests.simulation.cluster.objects import Json, is_controlled_by, name_of, namespace_of, reference_to
from tests.simulation.cluster.patches import merged
from tests.simulation.cluster.store import Store


def template_hash(template: Json) -> str:
    return f"{zlib.crc32(msgspec.json.encode(template, order='sorted')):08x}"


def pods_of(store: Store, owner: Json) -> list[Json]:
    return [pod for pod in store.all("pods", namespace_of(owner)) if is_controlled_by(pod, owner)]


def create_pod(store: Store, owner: Json, patch: Json | None = None) -> Json:
    metadata = {
        "generateName": f"{name_of(owner)}-",
        "namespace": namespace_of(owner),
        "ownerReferences": [reference_to(owner)],
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "status": {"phase": "Pending"}}
    return store.create(merged(merged(owner["spec"]["template"], pod), patch or {}))
