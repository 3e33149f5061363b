"""The annotations that record what was last applied, and by which stack."""

import hashlib
from collections.abc import Mapping
from typing import Any

import msgspec

from slackwater.changes import digest
from slackwater.federation.model.plan import Split
from slackwater.kube.marks import Mark
from slackwater.kube.objects import PREFIX

MEMBER_MARK = f"{PREFIX}member"
WORKLOAD_MARK = f"{PREFIX}workload"
NOTE_PREFIX = f"{PREFIX}split-"
NOTE_NAMESPACE = "default"  # Holds a witness's notes. Every cluster has it, and it cannot be deleted.

_DIGEST_ROUNDS = 1000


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


class Note(FederationMark):
    """A copy of a split, kept in a second member (the witness) when only one member has the Deployment."""

    workload: str
    split: Split


def note_key(stack: str, workload: str) -> str:
    return NOTE_PREFIX + digest([stack, workload])


def manifest_digest(manifest: Mapping[str, Any], *, stack: str) -> str:
    """Salted and slow, because snapshots show it and the manifest may hold a short secret."""
    content = msgspec.json.encode(manifest, order="sorted")
    return hashlib.pbkdf2_hmac("sha256", content, f"{PREFIX}{stack}".encode(), _DIGEST_ROUNDS, dklen=8).hex()
