"""Decides whether a node's Mid values are written, kept, or left to another owner."""

from datetime import datetime
from fractions import Fraction
from functools import cache, cached_property

import msgspec

from slackwater.changes import Cause, Conflict, Refusal, digest
from slackwater.declaration.colocation import Colocation, Strategy
from slackwater.declaration.model import Cluster
from slackwater.kube.kinds import LEASES
from slackwater.kube.nodes import Node
from slackwater.kube.state import ClusterState
from slackwater.mid.formula import NoOffer, Offer, make_offer
from slackwater.mid.marks import KOORDINATOR, Fields, MidMark, MidValues, Published, fields_of
from slackwater.mid.node_metrics import NODE_METRICS, RESOURCES
from slackwater.mid.overrides import declared_for, read_overrides
from slackwater.mid.plan import MidWrite
from slackwater.mid.pods import MidPods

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
    def __init__(self, cluster: Cluster, state: ClusterState, *, stack: str, now: datetime) -> None:
        self._cluster, self._stack, self._now = cluster, stack, now
        self._koordinator_runs = any(each.name == KOORDINATOR and each.is_held(now) for each in state.all(LEASES))
        self.pods = MidPods(state)
        self._digest = digest(cluster.colocation)
        self._metrics = state.by_key(NODE_METRICS)
        self.published = {node.name: Published.on(node) for node in state.nodes}

    @cached_property
    def applied_digests(self) -> set[str]:
        return {live.mark.digest for live in self.published.values() if live.mark and live.mark.stack == self._stack}

    def decide(self, node: str) -> Decision:
        live, colocation = self.published[node], self._cluster.colocation
        return self._declared(colocation, live) if colocation else self._undeclared(live)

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
        taking_over = live.held_by_koordinator
        if taking_over:
            reason = f"its keys are taken over from {KOORDINATOR}"
        elif live.edited:
            reason = "its values were changed after Slackwater wrote them"
        elif not (reason := _reason_to_write(offer, live.fields)):
            kept = "its live values are within resourceDiffThreshold" if live.fields else "it advertises none already"
            return Decision(live=live, offer=offer, values=live.values, reason=kept, skipped=skipped)
        mark = MidMark(
            version=1,
            stack=self._stack,
            digest=self._digest,
            settings=declared,
            values=_values(offer),
            took_over=taking_over or live.taken_before,
        )
        return Decision(
            live=live,
            offer=offer,
            values=mark.values,
            reason=reason,
            write=MidWrite(node=live.node.name, mark=mark),
            cause=Cause.DECLARATION if taking_over or self._caused_by_git(live, offer) else Cause.DEMAND,
            skipped=skipped,
        )

    def _offer(self, node: Node, declared: Strategy) -> Offer | NoOffer:
        overrides, metric = read_overrides(node), self._metrics.get(node.name)
        return make_offer(node, self.pods, metric, overrides.reservation, overrides.over(declared), now=self._now)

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
        applied, former = fields_of(live.mark.values), self._offer(live.node, live.mark.settings)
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
