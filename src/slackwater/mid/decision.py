"""Decides whether a node's Mid values are written, kept, or left to another owner."""

from collections.abc import Mapping
from datetime import datetime
from fractions import Fraction
from functools import cache, cached_property

import msgspec
from msgspec.structs import replace

from slackwater.changes import Cause, Conflict, Refusal, digest
from slackwater.declaration.colocation import Colocation, Strategy
from slackwater.declaration.model import Cluster
from slackwater.kube.kinds import LEASES
from slackwater.kube.nodes import Node
from slackwater.kube.state import ClusterState
from slackwater.kube.usage import Usage
from slackwater.mid.formula import DISABLED_FOR_NODE, NoOffer, Offer, capacity_of, make_offer
from slackwater.mid.lent_nodes import closed_to_mid
from slackwater.mid.marks import KOORDINATOR, Fields, FromPrometheus, MidMark, MidValues, Published, fields_of
from slackwater.mid.measurements import Load, Measurements, offer_reading, spare_reading
from slackwater.mid.node_metrics import NODE_METRICS, RESOURCES
from slackwater.mid.overrides import declared_for, read_overrides
from slackwater.mid.plan import MidWrite
from slackwater.mid.pods import MidPods
from slackwater.mid.shortage import Shortage, memory_shortage, offer_shortage

_DISABLED = NoOffer("`enable` is false for the cluster", disabled=True)


class Decision(msgspec.Struct, frozen=True, kw_only=True):
    live: Published
    offer: Offer | NoOffer
    values: MidValues | None  # What the node will advertise.
    reason: str = ""
    write: MidWrite | None = None
    cause: Cause = Cause.DEMAND
    refusal: Refusal | None = None  # Set if another stack or Koordinator owns the values.
    skipped: tuple[str, ...] = ()


class Decider:
    def __init__(
        self,
        cluster: Cluster,
        state: ClusterState,
        *,
        stack: str,
        now: datetime,
        moved: Mapping[str, bool] | None = None,
    ) -> None:
        """`moved` has the nodes whose role the same plan changes, and whether each will be offline."""
        self._cluster, self._stack, self._now = cluster, stack, now
        self._koordinator_runs = any(each.name == KOORDINATOR and each.is_held(now) for each in state.all(LEASES))
        self.pods = MidPods(state)
        self._closed = closed_to_mid(cluster, state, moved or {})
        self._digest = digest(cluster.colocation)
        self._metrics = state.by_key(NODE_METRICS)
        self.published = {node.name: Published.on(node) for node in state.nodes}
        self.measurements: Measurements | None = None
        self._source, self._vouched_at = None, None
        if cluster.has_mid_from_prometheus:
            self._digest = digest((cluster.colocation, cluster.mid_source, cluster.mid_eviction_percent))
            self._source = FromPrometheus(
                read_at=now.replace(microsecond=0), eviction_percent=cluster.mid_eviction_percent
            )
            self._vouched_at = self._last_vouched(state.usage)
            self.measurements = Measurements(state.usage, self.pods, vouched_at=self._vouched_at, now=now)

    @cached_property
    def applied_digests(self) -> set[str]:
        return {live.mark.digest for live in self.published.values() if live.mark and live.mark.stack == self._stack}

    def decide(self, node: str) -> Decision:
        live, colocation = self.published[node], self._cluster.colocation
        return self._declared(colocation, live) if colocation else self._undeclared(live)

    def shortage(self, decision: Decision) -> Shortage | None:
        """Say whether Mid pods must leave the node. One that has opted out keeps them until its memory runs short."""
        node = decision.live.node
        if not (self.measurements and self.pods.holding_mid(node.name)) or decision.refusal:
            return None
        percent, strategy = self._cluster.mid_eviction_percent, self.strategy_of(node)
        if not isinstance(load := self.measurements.load(node, strategy), Load):
            return None
        protected = [rule for pool in self._cluster.pools for rule in pool.rails.at(self._now).protected]
        if pressing := memory_shortage(load, protected, percent=percent, now=self._now):
            return pressing
        # A Prometheus that has lost its data lowers every offer to nothing, though no node is fuller for that.
        if not (strategy.static or self.measurements.has_any_history):
            return None
        return offer_shortage(load, spare, protected, now=self._now) if (spare := self.spare(decision)) else None

    def spare(self, decision: Decision) -> Offer | None:
        """Return what the node would offer if it had no Mid pod, and went by what was measured alone."""
        if not (self.measurements and isinstance(offer := decision.offer, Offer)):
            return None
        percent = self._cluster.mid_eviction_percent
        found = self._measured(self.measurements, decision.live.node, offer.strategy, percent, to_spare=True)
        return found if isinstance(found, Offer) else None

    def strategy_of(self, node: Node) -> Strategy:
        return read_overrides(node).over(declared_for(node, self._cluster.colocation or Colocation())[0])

    def _undeclared(self, live: Published) -> Decision:
        offer = NoOffer("git declares no slo-controller-config for this cluster", disabled=True)
        if live.mark is None or live.other_stack(self._stack):
            return Decision(live=live, offer=offer, values=live.values, reason="this stack has not written to it")
        return Decision(
            live=live,
            offer=offer,
            values=live.values if live.held_by_koordinator else None,
            reason="what this stack wrote is removed",
            write=MidWrite(node=live.node.name),
            cause=Cause.DECLARATION,
        )

    def _declared(self, colocation: Colocation, live: Published) -> Decision:
        declared, _ = declared_for(live.node, colocation)
        enabled = colocation.strategy.enable
        offer = self._offer(live.node, declared) if enabled else _DISABLED
        skipped = read_overrides(live.node).skipped if enabled else ()
        if refusal := self._refusal(live):
            return Decision(live=live, offer=offer, values=live.values, refusal=refusal, skipped=skipped)
        if isinstance(offer, NoOffer) and offer.keeps_values:
            return replace(self._kept(live, offer), skipped=skipped)
        taking_over = live.held_by_koordinator
        is_new_source = live.mark is not None and (live.mark.prometheus is None) != (self._source is None)
        if taking_over:
            reason = f"its keys are taken over from {KOORDINATOR}"
        elif live.edited:
            reason = "its values were changed after Slackwater wrote them"
        elif is_new_source and live.fields:
            reason = "midSource has changed"
        elif not (reason := _reason_to_write(offer, live.fields) or self._reason_to_renew(live)):
            kept = "its live values are within resourceDiffThreshold" if live.fields else "it advertises none already"
            return Decision(live=live, offer=offer, values=live.values, reason=kept, skipped=skipped)
        mark = MidMark(
            version=1,
            stack=self._stack,
            digest=self._digest,
            settings=declared,
            values=_values(offer),
            took_over=taking_over or live.taken_before,
            prometheus=self._source,
        )
        is_declared = taking_over or is_new_source or self._caused_by_git(live, offer)
        return Decision(
            live=live,
            offer=offer,
            values=mark.values,
            reason=reason,
            write=MidWrite(node=live.node.name, mark=mark),
            cause=Cause.DECLARATION if is_declared else Cause.DEMAND,
            skipped=skipped,
        )

    def _kept(self, live: Published, offer: NoOffer) -> Decision:
        """Through a blip a node keeps what was last written, though an edit is still undone and the cap still holds."""
        kept = Decision(live=live, offer=offer, values=live.values, reason="its values stay until Prometheus is read")
        if not live.mark or live.held_by_koordinator:
            return kept
        strategy, capacity, values = self.strategy_of(live.node), capacity_of(live.node), live.mark.values
        if values:
            values = MidValues(*(min(getattr(values, name), strategy.cap(name, capacity[name])) for name in RESOURCES))
        if fields_of(values) == live.fields:
            return kept
        write = MidWrite(node=live.node.name, mark=replace(live.mark, values=values))
        reason = "its last values are restored, within the cap"
        return replace(kept, values=values, reason=reason, write=write, cause=Cause.DECLARATION)

    def _offer(self, node: Node, declared: Strategy, source: FromPrometheus | None = None) -> Offer | NoOffer:
        if node.name in self._closed:
            # Nothing can use the old offer, so its withdrawal is never overdue.
            reason = "it is lent to offline work, and no Mid pod tolerates its taint"
            return NoOffer(reason, disabled=True, stale_since=self._now)
        overrides = read_overrides(node)
        strategy = overrides.over(declared)
        if self.measurements:
            percent = source.eviction_percent if source else self._cluster.mid_eviction_percent
            return self._measured(self.measurements, node, strategy, percent)
        return make_offer(node, self.pods, self._metrics.get(node.name), overrides.reservation, strategy, now=self._now)

    def _measured(
        self, measurements: Measurements, node: Node, strategy: Strategy, percent: int, *, to_spare: bool = False
    ) -> Offer | NoOffer:
        if not strategy.enable:
            return DISABLED_FOR_NODE
        if isinstance(load := measurements.load(node, strategy), NoOffer):
            return load
        read, load = (spare_reading, load.without_ended()) if to_spare else (offer_reading, load)
        if isinstance(estimate := measurements.estimate(load, strategy, is_wary=not to_spare), NoOffer):
            return estimate
        return Offer(node, self.pods, read(load, estimate, percent), read_overrides(node).reservation, strategy)

    def _last_vouched(self, usage: Usage | None) -> datetime | None:
        """A watcher vouches for the values while it runs, since it would withdraw those that had gone stale."""
        marks = (live.mark for live in self.published.values() if live.mark and live.mark.stack == self._stack)
        times = [mark.prometheus.read_at for mark in marks if mark.prometheus and mark.values]
        watched_at = usage and (self._now if usage.reading_since else usage.watched_at)
        return max([*times, watched_at] if watched_at else times, default=None)

    def _reason_to_renew(self, live: Published) -> str:
        is_due = self._vouched_at is not None and live.node.name == self._node_to_renew
        return "no watcher runs, so its mark records that Prometheus still answers" if is_due else ""

    @cached_property
    def _node_to_renew(self) -> str | None:
        """One mark speaks for the cluster. Without it, a blip after hours of steady values would look long."""
        age = (self._now - (self._vouched_at or self._now)).total_seconds()
        for name, live in self.published.items():
            strategy = self.strategy_of(live.node)
            is_due = live.mark and live.mark.values and age > strategy.degrade_minutes * 60 / 2
            if is_due and not self._refusal(live) and isinstance(self._offer(live.node, strategy), Offer):
                return name
        return None

    def _refusal(self, live: Published) -> Refusal | None:
        if other := live.other_stack(self._stack):
            return Refusal(conflict=Conflict.MID_STACK, other=other)
        # With colocation off, Koordinator deletes the keys as we write them, and a deletion names no field manager.
        if self._koordinator_runs and live.edited and not live.fields and not self._cluster.take_over_mid:
            return Refusal(conflict=Conflict.MID_DELETED)
        if live.held_by_koordinator and (live.taken_before or not self._cluster.take_over_mid):
            return Refusal(conflict=Conflict.MID_REWRITTEN if live.taken_before else Conflict.MID_OWNED)
        return None

    def _caused_by_git(self, live: Published, offer: Offer | NoOffer) -> bool:
        """A new digest is not enough, since settings that moved no value past the threshold were never written."""
        if live.mark is None:
            return self._digest not in self.applied_digests
        if live.mark.digest == self._digest:
            return False
        applied, former = fields_of(live.mark.values), self._offer(live.node, live.mark.settings, live.mark.prometheus)
        only_now_due = _reason_to_write(offer, applied) and not _reason_to_write(former, applied)
        return bool(only_now_due or _reason_to_write(offer, fields_of(_values(former))))


@cache
def _as_fraction(written: float) -> Fraction:
    return Fraction(str(written))


def _values(offer: Offer | NoOffer) -> MidValues | None:
    return offer.values if isinstance(offer, Offer) else None


def _reason_to_write(offer: Offer | NoOffer, fields: Fields) -> str:
    """Return why `fields` must be rewritten for this offer, or "" if they may stay."""
    if isinstance(offer, NoOffer):
        return "both keys are removed" if fields else ""
    if fields.keys() != fields_of(offer.values).keys():
        return "a key is missing"
    threshold = _as_fraction(offer.strategy.diff_threshold)
    for resource, (key, new) in zip(RESOURCES, offer.values.amounts().items(), strict=True):
        old = fields["allocatable", key]
        if old != fields["capacity", key]:
            return f"{key} differs between capacity and allocatable"
        if old > offer.cap(resource):
            return f"the live {key} is above the cap"
        if abs(new - old) * threshold.denominator > old * threshold.numerator:
            return f"{key} has moved by more than resourceDiffThreshold"
    return ""
