"""The annotations that record what was last applied, and by which stack."""

import hashlib
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import msgspec

from slackwater.federation.model.plan import ObjectGoal, Split
from slackwater.kube.fields import without_fields
from slackwater.kube.manifests import Manifest, pod_template
from slackwater.kube.marks import Mark
from slackwater.kube.object_kinds import object_key, row_of
from slackwater.kube.objects import PREFIX, Metadata, Object
from slackwater.kube.workloads import asks_to_be_kept

MEMBER_MARK = f"{PREFIX}member"
WORKLOAD_MARK = f"{PREFIX}workload"
OBJECT_MARK = f"{PREFIX}object"

_DIGEST_ROUNDS = 1000
_WITHOUT_SECRETS = ("ConfigMap", "Role", "RoleBinding", "Service", "ServiceAccount")


class FederationMark(Mark):
    stack: str


class MemberMark(FederationMark):
    ANNOTATION = MEMBER_MARK

    digest: str
    labels: dict[str, str]
    plugins: tuple[str, ...]
    found: dict[str, str]


class ObjectMark(FederationMark):
    ANNOTATION = OBJECT_MARK

    key: str = ""  # The first releases left it out of a workload's mark.
    digest: str
    adopted: bool
    keep: bool = False  # It is released, and not deleted.
    template: str = ""
    """For a Job or a Pod, a digest of its pod template, which cannot be changed. For a hook, that of its release."""

    def is_about(self, kind: str, metadata: Metadata) -> bool:
        if metadata.namespace:
            return self.key in ("", object_key(kind, metadata.namespace, metadata.name))
        return self.key.startswith(f"{kind} ") and self.key.endswith((f" {metadata.name}", f"/{metadata.name}"))


class WorkloadMark(ObjectMark):
    """The mark of an object whose replicas can be divided."""

    ANNOTATION = WORKLOAD_MARK

    member: str
    replicas: int  # As last applied here. It exceeds the share while replicas move away.
    split: Split


def read_mark(live: Object) -> ObjectMark | None:
    return WorkloadMark.read(live) if WORKLOAD_MARK in live.metadata.annotations else ObjectMark.read(live)


def object_mark(key: str, manifest: Manifest, applied: str, *, stack: str) -> ObjectMark:
    """Return the mark of an object that we create. `applied` is the manifest's digest."""
    row = row_of(manifest)
    # A workload's own annotation is read instead, since it does not keep one whose replicas move away.
    keep = row.is_kept or (not row.is_divided and asks_to_be_kept(manifest["metadata"].get("annotations", {})))
    template = manifest_digest(_fixed_part(manifest), stack=stack) if row.runs_once else ""
    return ObjectMark(stack=stack, key=key, digest=applied, adopted=False, keep=keep, template=template)


def _fixed_part(manifest: Manifest) -> Manifest:
    template = pod_template(manifest) or {}
    fixed: Manifest = template["spec"] if template is manifest else template
    return fixed


def manifest_digest(manifest: Mapping[str, Any], *, stack: str) -> str:
    """Salted and slow, because the manifest may hold a short secret. It never leaves the cluster."""
    rounds = 1 if manifest.get("kind") in _WITHOUT_SECRETS else _DIGEST_ROUNDS
    return _slow_hash(msgspec.json.encode(manifest, order="sorted"), stack, rounds)


def release_digest(goals: Iterable[ObjectGoal], member: str, *, stack: str) -> str:
    """Tells the run of a hook for this version of a release from any other."""
    ordered = sorted(goals, key=lambda goal: (goal.kind_name, goal.namespace, goal.name))
    return manifest_digest({"release": [_as_released(goal, member) for goal in ordered]}, stack=stack)


def _as_released(goal: ObjectGoal, member: str) -> Manifest:
    manifest = without_fields(goal.manifest_for(member), goal.ignored)
    # A move raises an autoscaler's minimum for a while, and says so in an annotation.
    is_autoscaler = goal.kind == "HorizontalPodAutoscaler"
    return without_fields(manifest, ("spec.minReplicas", "metadata")) if is_autoscaler else manifest


@lru_cache(maxsize=2**12)
def _slow_hash(content: bytes, stack: str, rounds: int) -> str:
    return hashlib.pbkdf2_hmac("sha256", content, f"{PREFIX}{stack}".encode(), rounds, dklen=8).hex()
