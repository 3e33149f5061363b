"""The policy rules. None blocks a reclaim or a Mid withdrawal.

Rules about settings pass while a plan only reclaims or withdraws, so a bad setting in git cannot keep nodes lent.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase

import msgspec

from slackwater.declaration.policy_settings import PolicySettings
from slackwater.declaration.units import Share
from slackwater.kube.selectors import has_labels
from slackwater.policy.facts import Facts, MidFacts, PoolFacts, WorkloadFacts


class _Breach(msgspec.Struct, frozen=True, tag=True):
    pass


class ReserveTooSmall(_Breach, frozen=True):
    reserved: int
    size: int
    floor: Share
    needed: int


class TooManyLent(_Breach, frozen=True):
    offline: int
    size: int
    ceiling: Share


class MidThresholdTooHigh(_Breach, frozen=True):
    percent: int
    ceiling: int


class MidOfferTooHigh(_Breach, frozen=True):
    percents: dict[str, int]
    ceiling: int


class ProtectedLoan(_Breach, frozen=True):
    nodes: tuple[str, ...]


class DuringFreeze(_Breach, frozen=True):
    window: str
    facts: Facts


Breach = ReserveTooSmall | TooManyLent | MidThresholdTooHigh | MidOfferTooHigh | ProtectedLoan | DuringFreeze


class Violation(msgspec.Struct, frozen=True, kw_only=True):
    rule: str
    subject: str
    breach: Breach
    mandatory: bool


@dataclass(frozen=True)
class Rule:
    name: str
    description: str
    check: Callable[[Facts, PolicySettings, datetime], Iterator[Breach]]


def judge(all_facts: Iterable[Facts], settings: PolicySettings, now: datetime) -> tuple[Violation, ...]:
    return tuple(
        Violation(rule=rule.name, subject=facts.subject, breach=breach, mandatory=rule.name not in settings.advisory)
        for facts in all_facts
        for rule in RULES
        for breach in rule.check(facts, settings, now)
    )


def _reserve_floor(facts: Facts, settings: PolicySettings, _: datetime) -> Iterator[Breach]:
    floor = settings.min_online_reserve
    if isinstance(facts, PoolFacts) and floor and (facts.loans or not facts.reclaims):
        needed = min(facts.size, floor.rounded_up(facts.size))
        if facts.online_reserve < needed:
            yield ReserveTooSmall(facts.online_reserve, facts.size, floor, needed)


def _lent_ceiling(facts: Facts, settings: PolicySettings, _: datetime) -> Iterator[Breach]:
    ceiling = settings.max_lent_share
    if isinstance(facts, PoolFacts) and ceiling and facts.loans and facts.offline > ceiling.rounded_down(facts.size):
        yield TooManyLent(facts.offline, facts.size, ceiling)


def _mid_ceiling(facts: Facts, settings: PolicySettings, _: datetime) -> Iterator[Breach]:
    ceiling = settings.max_mid_percent
    if not isinstance(facts, MidFacts) or ceiling is None:
        return
    if facts.declared_percent > ceiling and (facts.raises or not facts.reclaims):
        yield MidThresholdTooHigh(facts.declared_percent, ceiling)
    elif facts.raised_percent:
        yield MidOfferTooHigh(facts.raised_percent, ceiling)


def _protected_nodes(facts: Facts, settings: PolicySettings, _: datetime) -> Iterator[Breach]:
    protected = tuple(
        node
        for node, labels in (facts.loans.items() if isinstance(facts, PoolFacts) else ())
        if any(fnmatchcase(node, pattern) for pattern in settings.protected_names)
        or any(has_labels(labels, selector) for selector in settings.protected_selectors)
    )
    if protected:
        yield ProtectedLoan(protected)


def _freeze_windows(facts: Facts, settings: PolicySettings, now: datetime) -> Iterator[Breach]:
    match facts:
        case PoolFacts(loans=loans) if not loans:
            return
        case PoolFacts() | MidFacts(raises_by_declaration=True) | WorkloadFacts(rolls_out=True):
            yield from (DuringFreeze(each.window.name, facts) for each in settings.freezes if each.covers(now))


RULES = (
    Rule("online-reserve-floor", "Each pool keeps an online reserve of at least minOnlineReserve.", _reserve_floor),
    Rule("lent-share-ceiling", "No loan leaves more than maxLentShare of a pool offline.", _lent_ceiling),
    Rule("mid-ceiling", "No Mid threshold or offer is above maxMidPercent.", _mid_ceiling),
    Rule("protected-nodes", "No node in protectedNodes is lent.", _protected_nodes),
    Rule("freeze-windows", "Nothing is lent or rolled out during freezeWindows.", _freeze_windows),
)
