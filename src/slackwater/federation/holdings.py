"""One member's Deployment of a workload, and whose it is. The planner and the writer judge it alike."""

from dataclasses import dataclass
from functools import cached_property

from slackwater.federation.goals import Split
from slackwater.federation.marks import WORKLOAD_MARK, WorkloadMark
from slackwater.kube.annotations import decode_annotation
from slackwater.kube.objects import FIELD_MANAGER, ManagedMetadata
from slackwater.kube.workloads import RETAIN_REPLICAS, TRACKING_KEYS, Deployment

_ARGO_LABEL = "app.kubernetes.io/instance"
"""Argo CD's older way to claim an object. Helm charts set it too, so alone it proves nothing."""


def reconciler_of(metadata: ManagedMetadata) -> str | None:
    """The other reconciler that manages an object."""
    for key, reconciler in TRACKING_KEYS.items():
        if metadata.labels.get(key, metadata.annotations.get(key, "false")) != "false":
            return reconciler
    if _ARGO_LABEL in metadata.labels and any(each.manager.startswith("argocd") for each in metadata.managed_fields):
        return "Argo CD"
    return f"the {owner.kind} {owner.name}" if (owner := metadata.controller) else None


@dataclass(frozen=True, kw_only=True)
class Holding:
    member: str
    live: Deployment
    has_autoscaler: bool

    @cached_property
    def mark(self) -> WorkloadMark | None:
        return decode_annotation(self.live.metadata.annotations.get(WORKLOAD_MARK), WorkloadMark)

    @property
    def autoscaled(self) -> bool:
        """Its replica count is not ours."""
        return self.has_autoscaler or self.live.metadata.annotations.get(RETAIN_REPLICAS) == "true"

    @property
    def standing(self) -> int:
        """The replicas that it is meant to run now: a count changed by hand is not one."""
        return self.mark.replicas if self.mark and not self.autoscaled else self.live.spec.replicas

    @cached_property
    def reconciler(self) -> str | None:
        return reconciler_of(self.live.metadata)

    def is_ours(self, stack: str, split: Split) -> bool:
        """A Deployment whose mark was lost is still ours if we applied it and the split has it here."""
        if self.mark:
            return self.mark.stack == stack
        applied = any(entry.manager == FIELD_MANAGER for entry in self.live.metadata.managed_fields)
        return applied and self.member in split.shares

    def was_adopted(self, stack: str, split: Split) -> bool:
        return self.mark.adopted if self.mark else self.member in split.adopted or not self.is_ours(stack, split)

    def refusal(self, stack: str, split: Split, *, adopt: bool) -> str | None:
        """Why we must not write to it."""
        subject = f"the Deployment in {self.member}"
        if self.reconciler:
            return f"{subject} is managed by {self.reconciler}"
        if self.mark and self.mark.stack != stack:
            return f"{subject} belongs to the stack {self.mark.stack!r}"
        if not adopt and not self.is_ours(stack, split):
            return f"{subject} is someone else's; to take it, list {self.live.key} under `adopt` in fleet.yaml"
        return None
