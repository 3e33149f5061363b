"""Whose a live object is. The rules are the same for every kind, and for the planner and the writers."""

from collections.abc import Mapping
from functools import partial
from typing import NamedTuple, Self

from slackwater.changes import Conflict, Refusal
from slackwater.federation.model.kinds import Autoscaler
from slackwater.federation.model.marks import ObjectMark, WorkloadMark, read_mark
from slackwater.federation.model.plan import Split
from slackwater.kube.object_kinds import kind_named
from slackwater.kube.objects import FIELD_MANAGER, NAMESPACES, LiveObject, ManagedMetadata
from slackwater.kube.workloads import TRACKING_KEYS, LiveWorkload, asks_to_be_kept, retains_replicas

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
    """A live object, as one stack sees it."""

    kind: str
    live: LiveObject
    mark: ObjectMark | None
    claims: Claims
    autoscaler: Autoscaler | None = None

    @classmethod
    def of(
        cls,
        live: LiveObject,
        *,
        kind: str,
        stack: str,
        autoscaler: Autoscaler | None = None,
        like: "MemberObject | None" = None,
    ) -> Self:
        """`like` is the same object in another member. The two are mostly alike, and comparing them is quick."""
        metadata = live.metadata
        if like and like.mark and _has_the_same_claims(metadata, like.live.metadata):
            return cls(kind, live, like.mark, like.claims, autoscaler)
        mark = read_mark(live)
        # Operators copy annotations to the objects that they make.
        if mark and not mark.is_about(kind, metadata):
            mark = None
        is_ours = mark.stack == stack if mark else _was_written_by_us(kind, metadata)
        return cls(kind, live, mark, Claims(reconciler_of(metadata), mark.stack if mark else None, is_ours), autoscaler)

    @property
    def is_managed(self) -> bool:
        """It has this stack's mark, and no other reconciler has claimed it since."""
        return self.mark is not None and self.claims.is_ours and not self.claims.reconciler

    def is_in(self, split: Split | None, member: str) -> bool:
        """Like `is_managed`, but the other members' split vouches for a mark that was lost."""
        if self.mark or not split:
            return self.is_managed
        return self.claims.is_ours and not self.claims.reconciler and member in split.shares

    def was_adopted(self, split: Split | None = None, member: str = "") -> bool:
        """Without a record of who created it, it is never deleted."""
        if self.mark:
            return self.mark.adopted
        return not (split and self.is_in(split, member)) or member in split.adopted

    @property
    def is_kept(self) -> bool:
        """It is to outlast its manifest."""
        return bool(self.mark and self.mark.keep) or asks_to_be_kept(self.live.metadata.annotations)

    @property
    def is_deletable(self) -> bool:
        return not (self.was_adopted() or self.is_kept)

    @property
    def workload_mark(self) -> WorkloadMark | None:
        return self.mark if isinstance(self.mark, WorkloadMark) else None

    @property
    def wanted(self) -> int:
        """How many pods it asks for now."""
        counts = kind_named(self.kind).counts
        return counts.wanted(self.live) if counts and isinstance(self.live, LiveWorkload) else 0

    @property
    def available(self) -> int:
        counts = kind_named(self.kind).counts
        return counts.available(self.live) if counts and isinstance(self.live, LiveWorkload) else 0

    @property
    def is_singleton(self) -> bool:
        is_recreated = isinstance(self.live, LiveWorkload) and self.live.spec.strategy.type == "Recreate"
        return is_recreated and self.wanted == 1 and not self.autoscaled

    @property
    def is_ready(self) -> bool:
        live = self.live
        if not isinstance(live, LiveWorkload):
            return True
        is_unseen = live.metadata.generation and live.status.observed_generation is None
        return not is_unseen and self.available >= self.wanted

    @property
    def autoscaled(self) -> bool:
        """True if something else controls `spec.replicas`. No autoscaler restarts what we have scaled to 0."""
        if not (self.autoscaler or retains_replicas(self.live.metadata.annotations)):
            return False
        mark = self.workload_mark
        return not mark or bool(mark.replicas or self.wanted)

    @property
    def desired_replicas(self) -> int:
        """The replicas that it should run now, ignoring a manual edit."""
        mark = self.workload_mark
        return mark.replicas if mark and not self.autoscaled else self.wanted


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
