"""The annotations that record what was last applied, and by which stack."""

import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec

from slackwater.changes import digest
from slackwater.federation.model.plan import Split
from slackwater.kube.manifests import CLAIM, CRD, RUN_ONCE, Manifest, kind_of, object_key
from slackwater.kube.marks import Mark
from slackwater.kube.objects import PREFIX, Metadata, Time
from slackwater.kube.workloads import asks_to_be_kept

MEMBER_MARK = f"{PREFIX}member"
WORKLOAD_MARK = f"{PREFIX}workload"
OBJECT_MARK = f"{PREFIX}object"
NOTE_PREFIX = f"{PREFIX}split-"
NOTE_NAMESPACE = "default"  # Holds notes and inventories. Every cluster has it, and it cannot be deleted.

_DIGEST_ROUNDS = 1000
_WITHOUT_SECRETS = ("ConfigMap", "Role", "RoleBinding", "Service", "ServiceAccount")
# Deleting one of these deletes data, or the other objects in it or of it.
_NEVER_DELETED = (CLAIM, CRD, "Namespace", "PersistentVolume")


class FederationMark(Mark):
    stack: str


class MemberMark(FederationMark):
    ANNOTATION = MEMBER_MARK

    digest: str
    labels: dict[str, str]
    plugins: tuple[str, ...]
    found: dict[str, str]


class WorkloadMark(FederationMark):
    ANNOTATION = WORKLOAD_MARK

    member: str
    digest: str
    replicas: int  # As last applied here. It exceeds the share while replicas move away.
    adopted: bool
    split: Split


class ObjectMark(FederationMark):
    """On a propagated object of any other kind. It is the same in every member."""

    ANNOTATION = OBJECT_MARK

    key: str
    digest: str
    adopted: bool
    keep: bool  # It is released, and not deleted.
    template: str  # A digest of the pod template of a Job or a Pod, which cannot be changed.

    def is_about(self, kind: str, metadata: Metadata) -> bool:
        if metadata.namespace:
            return self.key == object_key(kind, metadata.namespace, metadata.name)
        return self.key.startswith(f"{kind} ") and self.key.endswith((f" {metadata.name}", f"/{metadata.name}"))


class Inventory(FederationMark):
    """What a stack has in one member, and what it knows of the others."""

    kinds: dict[str, list[str]]  # The namespaces of each "<API version> <kind>".
    objects: str  # Their IDs, separated by spaces.
    placements: dict[str, tuple[str, ...]]  # By ID, the members of each object that has `maxClusters`.
    outages: dict[str, Time]  # When each member was first found to be down.


class Note(FederationMark):
    """A copy of a split, kept in a second member (the witness) when only one member has the Deployment."""

    workload: str
    split: Split


def note_key(stack: str, workload: str) -> str:
    return NOTE_PREFIX + digest([stack, workload])


def inventory_key(stack: str) -> str:
    return f"{PREFIX}inventory-{digest(stack)}"


def object_mark(key: str, manifest: Manifest, applied: str, *, stack: str) -> ObjectMark:
    """Return the mark of an object that we create. `applied` is the manifest's digest."""
    kind, annotations = kind_of(manifest), manifest["metadata"].get("annotations", {})
    keep = kind in _NEVER_DELETED or asks_to_be_kept(annotations)
    template = manifest_digest(_fixed_part(manifest), stack=stack) if kind in RUN_ONCE else ""
    return ObjectMark(stack=stack, key=key, digest=applied, adopted=False, keep=keep, template=template)


def _fixed_part(manifest: Manifest) -> Manifest:
    fixed: Manifest = manifest["spec"] if manifest["kind"] == "Pod" else manifest["spec"]["template"]
    return fixed


def manifest_digest(manifest: Mapping[str, Any], *, stack: str) -> str:
    """Salted and slow, because snapshots show it and the manifest may hold a short secret."""
    content = msgspec.json.encode(manifest, order="sorted")
    rounds = 1 if manifest.get("kind") in _WITHOUT_SECRETS else _DIGEST_ROUNDS
    return hashlib.pbkdf2_hmac("sha256", content, f"{PREFIX}{stack}".encode(), rounds, dklen=8).hex()
