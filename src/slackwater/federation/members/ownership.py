"""Whose a live object is. The rules are the same for every kind, and for the planner and the writers."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple, Self

from slackwater.changes import Conflict, Refusal
from slackwater.federation.model.marks import ObjectMark
from slackwater.kube.listings import LiveObject
from slackwater.kube.objects import FIELD_MANAGER, NAMESPACES, ManagedMetadata
from slackwater.kube.workloads import TRACKING_KEYS

_ARGO_LABEL = "app.kubernetes.io/instance"
"""Argo CD's legacy tracking label. Helm charts set it too, so alone it proves nothing."""


class Claims(NamedTuple):
    """Who lays claim to an object."""

    reconciler: str | None
    stack: str | None
    """By its mark."""
    is_ours: bool

    def refusal(self, *, member: str, workload: str, adopt: bool) -> Refusal | None:
        """Return why we must not write to the object, if someone else owns it."""
        if self.is_ours and not self.reconciler:
            return None
        refuse = partial(Refusal, member=member, workload=workload)
        if self.reconciler:
            return refuse(conflict=Conflict.DEPLOYMENT_RECONCILER, other=self.reconciler)
        if self.stack is not None:
            return refuse(conflict=Conflict.DEPLOYMENT_STACK, other=self.stack)
        return None if adopt else refuse(conflict=Conflict.DEPLOYMENT_NOT_ADOPTED)


class MemberObject(NamedTuple):
    """A live object that is not a Deployment, as one stack sees it."""

    live: LiveObject
    mark: ObjectMark | None
    claims: Claims

    @classmethod
    def of(cls, live: LiveObject, *, kind: str, stack: str, like: "MemberObject | None" = None) -> Self:
        """`like` is the same object in another member. The two are mostly alike, and comparing them is quick."""
        metadata = live.metadata
        if like and like.mark and _has_the_same_claims(metadata, like.live.metadata):
            return cls(live, like.mark, like.claims)
        mark = ObjectMark.read(live)
        # Operators copy annotations to the objects that they make.
        if mark and not mark.is_about(kind, metadata):
            mark = None
        is_ours = mark.stack == stack if mark else _was_written_by_us(kind, metadata)
        return cls(live, mark, Claims(reconciler_of(metadata), mark.stack if mark else None, is_ours))

    @property
    def is_managed(self) -> bool:
        """It has this stack's mark, and no other reconciler has claimed it since."""
        return self.mark is not None and self.claims.is_ours and not self.claims.reconciler

    @property
    def was_adopted(self) -> bool:
        """Without a mark nobody can tell who created it, so it is never deleted."""
        return self.mark.adopted if self.mark else True

    @property
    def is_deletable(self) -> bool:
        return self.mark is not None and not (self.mark.adopted or self.mark.keep)


def _has_the_same_claims(one: ManagedMetadata, other: ManagedMetadata) -> bool:
    return (
        one.annotations == other.annotations
        and one.labels == other.labels
        and one.owner_references == other.owner_references
        and (_ARGO_LABEL not in one.labels or _is_written_by_argo(one) == _is_written_by_argo(other))
    )


def _is_written_by_argo(metadata: ManagedMetadata) -> bool:
    return any(each.manager.startswith("argocd") for each in metadata.managed_fields)


def _was_written_by_us(kind: str, metadata: ManagedMetadata) -> bool:
    """A namespace that a workload needed was created and not applied."""
    ours = (each for each in metadata.managed_fields if each.manager == FIELD_MANAGER)
    return any(each.operation == "Apply" or kind == NAMESPACES.name for each in ours)


def reconciler_of(metadata: ManagedMetadata) -> str | None:
    """Return the name of another reconciler that manages the object."""
    if reconciler := _tracked_by(metadata.labels) or _tracked_by(metadata.annotations):
        return reconciler
    if _ARGO_LABEL in metadata.labels and _is_written_by_argo(metadata):
        return "Argo CD"
    return f"the {owner.kind} {owner.name}" if metadata.owner_references and (owner := metadata.controller) else None


def _tracked_by(entries: Mapping[str, str]) -> str | None:
    for key, value in entries.items():
        if key in TRACKING_KEYS and value != "false":
            return TRACKING_KEYS[key]
    return None
