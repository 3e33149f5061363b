"""A workload's live Deployments, who owns them, and the split last applied. The writer uses the same rules."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import msgspec

from slackwater.changes import Refusal
from slackwater.federation.members.member import Member
from slackwater.federation.members.ownership import Claims, reconciler_of
from slackwater.federation.model.marks import NOTE_NAMESPACE, NOTE_PREFIX, Note, WorkloadMark
from slackwater.federation.model.plan import Split
from slackwater.kube.marks import decode_annotation
from slackwater.kube.objects import FIELD_MANAGER, NAMESPACES
from slackwater.kube.workloads import DEPLOYMENTS, Deployment, asks_to_be_kept, retains_replicas


@dataclass(frozen=True, kw_only=True)
class MemberDeployment:
    member: str
    live: Deployment
    has_autoscaler: bool

    @cached_property
    def mark(self) -> WorkloadMark | None:
        return WorkloadMark.read(self.live)

    @property
    def autoscaled(self) -> bool:
        """True if something else controls `spec.replicas`. No autoscaler restarts what we have scaled to 0."""
        if self.mark and not (self.mark.replicas or self.live.spec.replicas):
            return False
        return self.has_autoscaler or retains_replicas(self.live.metadata.annotations)

    @property
    def desired_replicas(self) -> int:
        """The replicas that it should run now, ignoring a manual edit."""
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

    def is_released(self, stack: str, split: Split, *, has_left_git: bool) -> bool:
        """Whether removing it only takes our mark off."""
        return self.was_adopted(stack, split) or (has_left_git and asks_to_be_kept(self.live.metadata.annotations))

    def refusal(self, stack: str, split: Split, *, adopt: bool) -> Refusal | None:
        """Return why we must not write to it, if someone else owns it."""
        claims = Claims(self.reconciler, self.mark.stack if self.mark else None, self.is_ours(stack, split))
        return claims.refusal(member=self.member, workload=self.live.key, adopt=adopt)


@dataclass
class ObservedWorkload:
    """The Deployments and notes of one namespace and name, by member, whoever owns them."""

    deployments: dict[str, MemberDeployment] = field(default_factory=dict)
    notes: dict[str, Split] = field(default_factory=dict)

    def ours(self, stack: str, split: Split) -> dict[str, MemberDeployment]:
        """Return this stack's Deployments, except those that another reconciler has since claimed."""
        return {
            name: each for name, each in self.deployments.items() if each.is_ours(stack, split) and not each.reconciler
        }

    def last_split(self, stack: str, members: Mapping[str, Member]) -> Split:
        """Return the newest split in the marks and notes, or one with serial 0 if there is none."""
        marks = {name: each.mark for name, each in self.deployments.items() if each.mark and each.mark.stack == stack}
        splits = [*(mark.split for mark in marks.values()), *self.notes.values()]
        last = max(splits, key=lambda split: split.serial, default=Split())
        # A member that has a new name in fleet.yaml keeps its share.
        names = {mark.member: name for name, mark in marks.items() if mark.member not in members}
        if names.keys().isdisjoint(last.shares):
            return last

        def renamed(counts: Mapping[str, int]) -> dict[str, int]:
            return dict(sorted((names.get(member, member), count) for member, count in counts.items()))

        return msgspec.structs.replace(
            last,
            serial=last.serial + 1,
            shares=renamed(last.shares),
            receivers=renamed(last.receivers),
            adopted=tuple(sorted(names.get(member, member) for member in last.adopted)),
            stand_ins=last.stand_ins and msgspec.structs.replace(last.stand_ins, base=renamed(last.stand_ins.base)),
        )


def observe_workloads(members: Iterable[Member], *, stack: str) -> dict[str, ObservedWorkload]:
    observed: dict[str, ObservedWorkload] = defaultdict(ObservedWorkload)
    for member in members:
        state = member.state
        for live in state.all(DEPLOYMENTS):
            deployed = MemberDeployment(
                member=member.name, live=live, has_autoscaler=(DEPLOYMENTS.name, live.key) in member.autoscaled
            )
            observed[live.key].deployments[member.name] = deployed
        namespace = state.by_key(NAMESPACES).get(NOTE_NAMESPACE)
        for key, text in namespace.metadata.annotations.items() if namespace else ():
            if key.startswith(NOTE_PREFIX) and (note := decode_annotation(text, Note)) and note.stack == stack:
                observed[note.workload].notes[member.name] = note.split
    return dict(observed)
