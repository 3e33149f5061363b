"""Moves replicas away from members that cannot run them: after a new template, by auto-migration, and by failover.

Each cause puts a limit on what a member runs. Replicas above it either move for good, or stay where they are and get
stand-ins elsewhere, which go again when the limit does.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta

import msgspec

from slackwater.declaration.units import format_duration
from slackwater.federation.model.plan import StandIns
from slackwater.federation.placement.filters import HOST_UNREACHABLE, MAX_CLUSTERS
from slackwater.federation.placement.webster import apportion, tie_break
from slackwater.federation.replicas.context import SplitContext
from slackwater.federation.replicas.select import Choice, most_for, preferences_for
from slackwater.kube.workloads import LiveWorkload, TemplateSpec
from slackwater.text import counted


@dataclass(frozen=True)
class Limit:
    replicas: int
    cause: str


@dataclass
class Relocation:
    shares: dict[str, int]
    """Without stand-ins."""
    extra: dict[str, int] = field(default_factory=dict)
    """The stand-ins in each member."""
    covered: tuple[str, ...] = ()
    failed: tuple[str, ...] = ()
    warnings: list[str] = field(default_factory=list)
    follows_demand: bool = False
    has_lost_an_autoscaler: bool = False
    """A failed member's live replicas are replaced by boosts, with or without stand-ins."""

    @property
    def stand_ins(self) -> StandIns | None:
        if not (self.extra or self.has_lost_an_autoscaler):
            return None
        return StandIns(covered=self.covered, failed=self.failed, base=self.shares)

    @property
    def totals(self) -> dict[str, int]:
        members = sorted({*self.shares, *self.extra})
        return {member: self.shares.get(member, 0) + self.extra.get(member, 0) for member in members}


def relocate(
    context: SplitContext, choice: Choice, shares: Mapping[str, int], *, is_usable: Callable[[str], bool]
) -> Relocation:
    """`is_usable` says whether a member has all that the workload's pods refer to."""
    result = Relocation(dict(shares))
    unfit, stuck, down = _unfit(context, shares), _stuck(context), _down(context, shares, result.warnings)
    if not (unfit or stuck or down or context.last.stand_ins):
        return result
    if context.holds_data:
        causes = (limit.cause for member, limit in (unfit | stuck | down).items() if member in shares)
        result.warnings += (f"{cause}, but a workload with a volume never moves by itself" for cause in causes)
        return result
    mover = _Mover(context, choice, result, closed={*unfit, *stuck, *down}, is_usable=is_usable)
    keeps = context.policy.auto_migration and context.policy.auto_migration.keep
    mover.move(unfit, leaves=True)
    moved = not keeps and mover.move(stuck, leaves=context.policy.max_clusters is not None)
    mover.stand_in((stuck if keeps else {}) | down, stuck=stuck)
    result.follows_demand = bool(moved or result.stand_ins or context.last.stand_ins)
    return result


def _unfit(context: SplitContext, shares: Mapping[str, int]) -> dict[str, Limit]:
    """Find the members whose pods are about to need something else, and that have too few nodes for that.

    Pods that need what they did before are left alone: admission may give them what the count of room lacks.
    """
    limits = {}
    for member, copy in context.found.items() if context.divides else ():
        rendering = context.renderings.of(member)
        if member not in context.current or not isinstance(copy.live, LiveWorkload):
            continue
        # The pods of a member that has been emptied may still be the old ones, and prove no room.
        is_refilled = bool(copy.mark and copy.wanted and shares.get(member) and not context.last.shares.get(member))
        if copy.autoscaled or (copy.mark and copy.mark.digest == rendering.digest and not is_refilled):
            continue
        new = msgspec.convert(context.replicas[rendering].template["spec"], TemplateSpec)
        is_alike = new.needs_the_same_as(copy.live.spec.template.spec) and not is_refilled
        if not is_alike and (room := context.room_afresh(member)) < shares.get(member, 0):
            limits[member] = Limit(room, f"{member} has room for {room} of its new pods")
    return limits


def _stuck(context: SplitContext) -> dict[str, Limit]:
    if not ((rule := context.policy.auto_migration) and context.divides):
        return {}
    limits, long_ago = {}, context.member_set.outages.now - timedelta(seconds=rule.after)
    for member, copy in context.ours.items():
        pods = [pod for each in context.own_pods.get(member, ()) for pod in each.pods]
        pods = [pod for pod in pods if not pod.metadata.deletion_timestamp]
        refusals = (pod.refusal.last_transition_time for pod in pods if pod.refusal)
        if (stuck := sum(since is not None and since <= long_ago for since in refusals)) and not copy.autoscaled:
            # Pods that are still to be created may yet fit, and a rollout's surge is no loss.
            running = max(len(pods), copy.wanted) - stuck
            cause = f"{member} has had {counted(stuck, 'pod')} unschedulable for {format_duration(rule.after)}"
            limits[member] = Limit(running, cause)
    return limits


def _down(context: SplitContext, shares: Mapping[str, int], warnings: list[str]) -> dict[str, Limit]:
    if (after := context.policy.failover_after) is None:
        return {}
    outages, last = context.member_set.outages, context.last
    # A failover that has happened lasts until the member is back, whatever else goes down.
    failed = {*outages.longer_than(after), *(last.stand_ins.failed if last.stand_ins else ())}
    limits = {}
    for member in sorted(each for each in context.member_set.unreachable if shares.get(each) or last.shares.get(each)):
        if member in failed:
            limits[member] = Limit(0, f"{member} has been unreachable for over {format_duration(after)}")
        elif outages.is_blind:
            warnings.append(f"{member} does not fail over, since most members cannot be read")
        elif since := outages.since.get(member):
            due = since + timedelta(seconds=after)
            warnings.append(f"{member} fails over if it is still unreachable at {due.isoformat(timespec='seconds')}")
    return limits


@dataclass(frozen=True)
class _Mover:
    context: SplitContext
    choice: Choice
    result: Relocation
    closed: Collection[str]
    is_usable: Callable[[str], bool]

    @property
    def _is_failing_over(self) -> bool:
        return not self.context.member_set.unreachable.isdisjoint(self.closed)

    @property
    def _waived(self) -> tuple[str, ...]:
        """The host may be in the member that has failed."""
        return (MAX_CLUSTERS, HOST_UNREACHABLE) if self._is_failing_over else (MAX_CLUSTERS,)

    def move(self, limits: Mapping[str, Limit], *, leaves: bool) -> bool:
        """With `leaves`, an emptied member is left out of the split, and so keeps its manifest until it is removed."""
        shares, has_moved = self.result.shares, False
        for member, limit in sorted(limits.items()):
            least = max(limit.replicas, preferences_for(member, self.context).min_replicas)
            if (surplus := shares.get(member, 0) - least) <= 0:
                continue
            gains = self._find_room(surplus, self._receivers())
            if not least and sum(gains.values()) < surplus:
                # A member that is emptied frees a place under maxClusters.
                wider = self._find_room(surplus, self._receivers(outranked=1))
                gains = wider if sum(wider.values()) == surplus else gains
            for receiver, count in gains.items():
                shares[receiver] = shares.get(receiver, 0) + count
                shares[member] -= count
            # A copy that is yet to be adopted has to be written, or it would go on running as it is.
            if leaves and not shares[member] and member in self.context.ours:
                del shares[member]
            has_moved |= bool(gains)
            outcome = f"so replicas move: {_words(gains)}" if gains else "and no other member has room"
            self.result.warnings.append(f"{limit.cause}, {outcome}")
        return has_moved

    def stand_in(self, limits: Mapping[str, Limit], *, stuck: Mapping[str, Limit]) -> None:
        context, shares, extra = self.context, self.result.shares, self.result.extra
        unreachable, earlier = context.member_set.unreachable, dict(self._earlier_stand_ins())
        above = {member: shares.get(member, 0) - each.replicas for member, each in limits.items()}
        missing = {member: count for member, count in above.items() if count > 0}
        # A member that is down may hold more than git now declares.
        wanted = sum(missing.values()) - (max(0, sum(shares.values()) - context.total) if context.divides else 0)

        def short() -> int:
            return wanted - sum(
                count for member, count in extra.items() if not (member in limits and member in unreachable)
            )

        def keep(member: str, most: int) -> None:
            if self._is_allowed(member) and (count := min(most, earlier[member] - extra.get(member, 0), short())) > 0:
                self._add_stand_ins({member: count})

        # Those in a member that is down cannot be removed.
        extra |= {member: count for member, count in earlier.items() if member in unreachable}
        holders = sorted(earlier.keys() - unreachable)
        for member in holders:
            keep(member, stuck[member].replicas - shares.get(member, 0) if member in stuck else wanted)
        in_use = sum(member in self.choice.filtered and member not in limits for member in extra)
        receivers = self._receivers(outranked=sum(not limits[member].replicas for member in missing) - in_use)
        self._add_stand_ins(self._find_room(short(), receivers))
        if unreachable & missing.keys():
            # A pod that waits may get a node from an autoscaler, and a member that is down runs nothing.
            for member in holders:
                keep(member, wanted)
            self._add_stand_ins(self._find_room(short(), receivers, must_fit=False))
        self.result.covered = tuple(sorted(missing))
        self.result.failed = tuple(sorted(limits.keys() & unreachable))
        serving = {member: count for member, count in extra.items() if member not in self.result.failed}
        lost = self.context.autoscaled_counts.keys() & self.result.failed
        self.result.has_lost_an_autoscaler = bool(lost)
        for member in sorted(missing.keys() - lost) if serving or self.context.divides else ():
            outcome = (
                f"so until that ends others stand in: {_words(serving)}"
                if serving
                else "and no other member can stand in"
            )
            self.result.warnings.append(f"{limits[member].cause}, {outcome}")
        for member in sorted(lost):
            replicas = counted(context.autoscaled_counts[member], "replica")
            self.result.warnings.append(f"{limits[member].cause}, so the others take over its last {replicas}")

    def _add_stand_ins(self, gains: Mapping[str, int]) -> None:
        for member, count in gains.items():
            self.result.extra[member] = self.result.extra.get(member, 0) + count

    def _earlier_stand_ins(self) -> Iterator[tuple[str, int]]:
        last, member_set = self.context.last, self.context.member_set
        for member in last.shares.keys() & member_set.members.keys():
            if (count := last.shares[member] - last.base.get(member, 0)) > 0:
                yield member, count

    def _is_allowed(self, member: str) -> bool:
        return not any(
            each.evicts and each.filter not in self._waived for each in self.choice.objections.get(member, ())
        )

    def _receivers(self, *, outranked: int = 0) -> list[str]:
        """Return the members that may grow, with so many of those that only `maxClusters` has left out."""
        context, objections, in_split = self.context, self.choice.objections, self.result.totals
        waived = self._waived
        open_members = [
            member
            for member in context.member_set.members
            if member not in self.closed and all(each.filter in waived for each in objections.get(member, ()))
            if self._is_failing_over or not ((copy := context.found.get(member)) and copy.autoscaled)
            if not context.refusal(member) and self.is_usable(member)
        ]
        is_limited = context.policy.max_clusters is not None
        chosen = [member for member in open_members if not is_limited or member not in objections or member in in_split]
        others = [member for member in open_members if member not in chosen] if outranked > 0 else []
        return [*chosen, *sorted(others, key=self._rank)[:outranked]]

    def _rank(self, member: str) -> tuple[int, int, bytes]:
        context = self.context
        fitting = min(context.room(member, context.total), context.total)
        return -fitting, -preferences_for(member, context).priority, tie_break(context.declared.short_key, member)

    def _find_room(self, count: int, receivers: Collection[str], *, must_fit: bool = True) -> dict[str, int]:
        """Return how many of `count` more replicas each receiver gets."""
        if count <= 0:
            return {}
        context, totals = self.context, self.result.totals
        most = {}
        for member in receivers:
            has, allowed = totals.get(member, 0), most_for(member, context, closed=False)
            most[member] = max(0, (min(allowed, context.room(member, has + count)) if must_fit else allowed) - has)
        weights = {member: self.choice.weights.get(member, 0) for member in receivers}
        gains = apportion(
            count, weights, least=dict.fromkeys(receivers, 0), most=most, workload=context.declared.short_key
        )
        return {member: gain for member, gain in gains.items() if gain}


def _words(counts: Mapping[str, int]) -> str:
    return ", ".join(f"{count} in {member}" for member, count in sorted(counts.items()))
