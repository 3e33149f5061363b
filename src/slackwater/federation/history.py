"""What the members tell of each workload: who has its Deployment, and the split last applied."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import msgspec

from slackwater.federation.goals import Split
from slackwater.federation.holdings import Holding
from slackwater.federation.marks import NOTE_NAMESPACE, NOTE_PREFIX, Note
from slackwater.federation.members import Member
from slackwater.federation.views import AUTOSCALERS
from slackwater.kube.annotations import decode_annotation
from slackwater.kube.objects import NAMESPACES
from slackwater.kube.state import ClusterState
from slackwater.kube.workloads import DEPLOYMENTS


@dataclass
class Sightings:
    """Everything of one namespace and name, by member, whoever it belongs to."""

    holdings: dict[str, Holding] = field(default_factory=dict)
    notes: dict[str, Split] = field(default_factory=dict)

    def ours(self, stack: str, split: Split) -> dict[str, Holding]:
        """One that another reconciler has claimed since is ours no longer."""
        return {
            name: each for name, each in self.holdings.items() if each.is_ours(stack, split) and not each.reconciler
        }

    def last_split(self, stack: str, members: Mapping[str, Member]) -> Split:
        """With serial 0 where this stack has left no trace."""
        marks = {name: each.mark for name, each in self.holdings.items() if each.mark and each.mark.stack == stack}
        splits = [*(mark.split for mark in marks.values()), *self.notes.values()]
        last = max(splits, key=lambda split: split.serial, default=Split())
        # A member that has a new name in fleet.yaml keeps its share.
        names = {mark.member: name for name, mark in marks.items() if mark.member not in members}
        if names.keys().isdisjoint(last.shares):
            return last
        return msgspec.structs.replace(
            last,
            serial=last.serial + 1,
            shares=dict(sorted((names.get(member, member), count) for member, count in last.shares.items())),
            receivers=dict(sorted((names.get(member, member), count) for member, count in last.receivers.items())),
            adopted=tuple(sorted(names.get(member, member) for member in last.adopted)),
        )


def gather_sightings(members: Iterable[Member], *, stack: str) -> dict[str, Sightings]:
    sightings: dict[str, Sightings] = defaultdict(Sightings)
    for member in members:
        if not isinstance(state := member.state, ClusterState):
            continue
        autoscaled = {autoscaler.deployment_key for autoscaler in state.all(AUTOSCALERS)}
        for live in state.all(DEPLOYMENTS):
            holding = Holding(member=member.name, live=live, has_autoscaler=live.key in autoscaled)
            sightings[live.key].holdings[member.name] = holding
        namespace = state.by_key(NAMESPACES).get(NOTE_NAMESPACE)
        for key, text in namespace.metadata.annotations.items() if namespace else ():
            if key.startswith(NOTE_PREFIX) and (note := decode_annotation(text, Note)) and note.stack == stack:
                sightings[note.workload].notes[member.name] = note.split
    return dict(sightings)
