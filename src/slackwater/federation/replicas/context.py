"""What dividing one workload's replicas starts from: the last split, and the copies that run now."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from slackwater.changes import digest
from slackwater.declaration.propagation import Policy
from slackwater.federation.capacity.estimator import ReplicaEstimator
from slackwater.federation.capacity.template import Replica
from slackwater.federation.members.ownership import MemberObject
from slackwater.federation.model.plan import Split
from slackwater.federation.model.rendering import Rendering
from slackwater.federation.placement.context import ObjectContext, Weighed
from slackwater.federation.placement.weights import resource_to_split_by
from slackwater.kube.pod_groups import PodGroup, requested


@dataclass(frozen=True, kw_only=True)
class SplitContext(ObjectContext):
    last: Split
    own_pods: Mapping[str, Sequence[PodGroup]]
    last_counts: Mapping[str, int]
    """What the inventories record of its autoscaled members."""

    @cached_property
    def replica(self) -> Replica:
        """Without overrides."""
        return self.replicas[self.renderings.plain]

    @property
    def holders(self) -> set[str]:
        return self.present | (self.last.shares.keys() & self.member_set.unreachable)

    @cached_property
    def policy(self) -> Policy:
        return self.declared.policy or Policy()

    @cached_property
    def divides(self) -> bool:
        """A chart that leaves the count to its autoscaler has none to divide, and every member gets that autoscaler."""
        return self.policy.divide and (self.declared.replicas is not None or self.declared.least_replicas is None)

    @cached_property
    def resource(self) -> str:
        requests = {name: amount for each in self.replicas.values() for name, amount in each.requests.items()}
        return resource_to_split_by(requests, katalyst=self.member_set.katalyst)

    @cached_property
    def weights_are_given(self) -> bool:
        return any(preferences.weight is not None for preferences in self.policy.placement.values())

    @cached_property
    def basis(self) -> str:
        return digest([self.policy, self.replica.requests])

    @cached_property
    def ours(self) -> dict[str, MemberObject]:
        return {member: copy for member, copy in self.found.items() if copy.is_in(self.last, member)}

    @cached_property
    def autoscaled_counts(self) -> dict[str, int]:
        """What the autoscalers ask for, or last did in a member that is down or has just been given up."""
        unseen = self.member_set.unreachable | (self.last.base.keys() - self.member_set.members.keys())
        down = {member: count for member, count in self.last_counts.items() if member in unseen}
        return down | {member: copy.wanted for member, copy in self.ours.items() if copy.autoscaled}

    @cached_property
    def current(self) -> dict[str, int]:
        """The split last applied without its stand-ins, plus the replicas of the copies that will be adopted."""
        return {member: count for member, count in self._counts.items() if member in self.member_set.members}

    @cached_property
    def running(self) -> dict[str, int]:
        """`current`, with the stand-ins."""
        counts = self.current | (self.last.shares | self.scaled if self.last.stand_ins else {})
        return {member: counts[member] for member in sorted(counts) if member in self.member_set.members}

    @cached_property
    def total(self) -> int:
        """The declared count. Without one, it is what runs now, under this name or a former one, or else 1."""
        if self.declared.replicas is not None:
            return self.declared.replicas
        if self._counts:
            return sum(self._counts.values()) if self.divides else max(self._counts.values())
        if self.found or self.last.serial:
            return 0
        if self.declared.least_replicas is None and (counts := [each.copy.wanted for each in self.predecessors]):
            return sum(counts) if self.divides else max(counts)
        return self.declared.least_replicas or 1

    @cached_property
    def replaced(self) -> Counter[str]:
        """By member, the autoscaled replicas that it takes over from itself under a former name."""
        counts = Counter[str]()
        for member, copy in self.predecessors if self.declared.least_replicas is not None else ():
            counts.update({member: copy.wanted} if copy.autoscaled else {})
        return counts

    @cached_property
    def scaled(self) -> dict[str, int]:
        """The live replica counts, if git declares none. A member with an unfinished move is left out."""
        if self.declared.replicas is not None:
            return {}
        return {
            member: copy.wanted
            for member, copy in self.ours.items()
            if (mark := copy.workload_mark) and not copy.autoscaled and mark.split.serial == self.last.serial
            if mark.replicas == self.last.shares.get(member) == self.last.base.get(member)
        }

    @cached_property
    def _counts(self) -> dict[str, int]:
        adoptable = {
            member: copy.desired_replicas
            for member, copy in self.found.items()
            if not (copy.workload_mark or member in self.last.shares)
            if copy.desired_replicas and not self.refusal(member) and (self.declared.adopt or copy.is_managed)
        }
        return adoptable | self.last.base | self.scaled

    def is_redeclared(self, split: Split) -> bool:
        """Whether git's count, policy or requests differ from those of that split."""
        return split.basis != self.basis or self.declared.replicas not in (None, split.total)

    @cached_property
    def may_rebalance(self) -> bool:
        """True if running replicas may be moved to match the weights."""
        is_asked = self.member_set.rebalance or (self.is_redeclared(self.last) and not self.policy.avoid_disruption)
        return is_asked and not self.holds_data

    def weighed(self, members: Sequence[str]) -> Weighed:
        """Weigh the members, counting the requests of the workload's own pods as available."""
        return self.member_set.weighed(members, self.resource, taken=self._taken)

    @cached_property
    def _taken(self) -> dict[str, int]:
        taken = {}
        for member, groups in self.own_pods.items():
            if summary := self.member_set.members[member].summary:
                counted = (group for group in groups if not any(group is each for each in summary.unplaceable))
                taken[member] = requested(counted, summary.places).get(self.resource, 0)
        return taken

    def room(self, member: str, enough: int) -> int:
        """Return how many replicas fit, including those that already run. Counting may stop at `enough`."""
        if member in self.member_set.unreachable:
            return self.current.get(member, 0)
        return self._estimators[self.renderings.of(member)].count(member, enough)

    def room_afresh(self, member: str) -> int:
        """Return how many replicas fit in the place of those that run."""
        return self._estimators[self.renderings.of(member)].count_afresh(member)

    def reserve(self, shares: Mapping[str, int]) -> None:
        """Reserve room for the replicas that are not on a node yet."""
        for rendering, members in self.renderings.by_rendering(shares.keys() & self.member_set.reachable).items():
            unbound, uncreated = {}, {}
            for member in members:
                groups = [
                    each for each in self.own_pods.get(member, ()) if not each.example.metadata.deletion_timestamp
                ]
                if (count := shares[member] - sum(len(each.pods) for each in groups if each.nodes[0])) > 0:
                    unbound[member] = count
                    if (count := shares[member] - sum(len(each.pods) for each in groups)) > 0:
                        uncreated[member] = count
            self.member_set.reserve(self.replicas[rendering], unbound=unbound, uncreated=uncreated)

    @cached_property
    def _estimators(self) -> dict[Rendering, ReplicaEstimator]:
        return {rendering: self.member_set.estimators.of(replica) for rendering, replica in self.replicas.items()}
