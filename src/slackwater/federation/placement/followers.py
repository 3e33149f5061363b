"""What a workload's pods refer to: whether each member will have it, and where the declared ones must follow."""

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field

from slackwater.declaration.workloads import DeclaredObject
from slackwater.federation.members.inventory import ObservedObjects
from slackwater.federation.model.rendering import Renderings
from slackwater.federation.placement.context import MemberSet
from slackwater.kube.manifests import Reference
from slackwater.kube.object_kinds import object_key
from slackwater.text import listed


@dataclass
class Following:
    """Where one object's leaders run."""

    leaders: list[str] = field(default_factory=list)
    members: set[str] = field(default_factory=set)
    follows_demand: bool = True
    """No leader changes because of git."""


@dataclass
class Check:
    errors: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    lacking: set[str] = field(default_factory=set)
    """The members that the errors are about."""


class Followers:
    def __init__(
        self,
        declared: Mapping[str, DeclaredObject],
        observed: ObservedObjects,
        member_set: MemberSet,
        *,
        generated: Collection[str],
        is_unattended: bool,
    ) -> None:
        self._is_unattended = is_unattended
        self._declared, self._observed, self._member_set = declared, observed, member_set
        self._generated = frozenset(generated)
        self.following: dict[str, Following] = defaultdict(Following)

    def check(self, renderings: Renderings, members: Collection[str], *, running: Collection[str]) -> Check:
        """Check that a leader can start in `members`. It is already there in those that are `running`."""
        check, leader = Check(), renderings.plain.declared
        unreachable = self._member_set.unreachable
        reachable = [each for each in members if each not in unreachable] if unreachable else members
        for member in renderings.errors.keys() & reachable if renderings.errors else ():
            check.errors.append(renderings.errors[member])
            check.lacking.add(member)
        if leader.overrides and (unknown := self._member_set.unknown_labels(leader.overrides, reachable)):
            check.errors.append(f"its overrides select by {listed(unknown)}, which only the unreachable host knows")
            check.lacking.update(reachable)
        for rendering, getting in renderings.by_rendering(reachable).items():
            for reference in (each for each in rendering.references if not each.optional):
                for problem, lacking in self._problems(renderings, reference, getting, running, check.warnings):
                    if lacking:
                        check.errors.append(
                            f"the {reference.kind} {reference.name} {problem.replace('{}', listed(lacking), 1)}"
                        )
                        check.lacking.update(lacking)
        check.errors.sort()
        return check

    def lead(self, key: str, renderings: Renderings, members: Collection[str], *, follows_demand: bool) -> None:
        """Have a leader's declared followers, and its namespace, go to its members."""
        leader = renderings.plain.declared
        if not self._declared:
            return
        self.add(object_key("Namespace", "", leader.namespace), key, members, follows_demand=follows_demand)
        for rendering, getting in renderings.by_rendering(members).items() if leader.leads else ():
            for each in rendering.references:
                self.add(
                    object_key(each.kind, leader.namespace, each.name), key, getting, follows_demand=follows_demand
                )

    def add(self, follower: str, leader: str, members: Collection[str], *, follows_demand: bool) -> None:
        if (declared := self._declared.get(follower)) and declared.follows:
            following = self.following[follower]
            following.leaders.append(leader)
            following.members.update(members)
            following.follows_demand &= follows_demand

    def _problems(
        self,
        renderings: Renderings,
        reference: Reference,
        members: Collection[str],
        running: Collection[str],
        warnings: list[str],
    ) -> Iterator[tuple[str, list[str]]]:
        """Yield each problem, with `{}` for the members that have it."""
        leader = renderings.plain.declared
        key = object_key(reference.kind, leader.namespace, reference.name)
        found = self._observed.find(reference.kind, leader.namespace, reference.name)
        coverage = self._observed.coverage(reference.kind, leader.namespace)
        if declared := self._declared.get(key):
            if not (declared.follows and leader.leads):
                passing = self._member_set.eligibility(declared.policy).passing if declared.policy else ()
                left_out = [each for each in members if each not in found and each not in passing]
                yield "does not follow it, and no policy takes it to {}", left_out
            others = (
                (each, found[each].claims) for each in members if each in found and not found[each].claims.is_ours
            )
            refusing = [
                each for each, claims in others if claims.refusal(member=each, workload=key, adopt=declared.adopt)
            ]
            yield "is someone else's in {}", refusing
            if blind := (coverage.faults.keys() - coverage.unlisted) | coverage.unserved:
                yield "cannot be written in {}", [each for each in members if each in blind and each not in running]
            return
        leaving = [each for each in members if each in found and found[each].is_managed and found[each].is_deletable]
        # What a watcher has never seen declared may be in a file that only an apply has.
        if not self._is_unattended or self._observed.was_watched(key):
            yield "has left git, but is still needed in {}", leaving
        absent = [] if key in self._generated else [each for each in members if each not in found]
        unknown = [each for each in absent if each in coverage.faults or (each in coverage.partial and each in running)]
        if unknown:
            cause = coverage.faults.get(unknown[0], "the snapshot lists none")
            warnings.append(f"the {reference.kind} {reference.name} was not looked for in {listed(unknown)}: {cause}")
        advice = f"if the application makes it, list {key!r} under `generated`"
        yield f"is neither declared nor in {{}} ({advice})", [each for each in absent if each not in unknown]
