"""The rules. None objects to a reclaim or to withdrawing Mid.

A rule about a setting is silent while the plan only retreats, so that a bad setting in git cannot keep nodes lent.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from fnmatch import fnmatchcase

import msgspec

from slackwater.declaration.policy_settings import PolicySettings
from slackwater.kube.selectors import has_labels
from slackwater.policy.facts import Facts, MidFacts, PoolFacts, WorkloadFacts
from slackwater.text import listed


class Violation(msgspec.Struct, frozen=True, kw_only=True):
    rule: str
    subject: str
    message: str
    mandatory: bool

    def __str__(self) -> str:
        return f"{self.rule} ({'mandatory' if self.mandatory else 'advisory'}): {self.subject} {self.message}"


@dataclass(frozen=True)
class Rule:
    name: str
    description: str
    check: Callable[[Facts, PolicySettings, datetime], Iterator[str]]


def judge(all_facts: Iterable[Facts], settings: PolicySettings, now: datetime) -> tuple[Violation, ...]:
    return tuple(
        Violation(rule=rule.name, subject=facts.subject, message=message, mandatory=rule.name not in settings.advisory)
        for facts in all_facts
        for rule in RULES
        for message in rule.check(facts, settings, now)
    )


def _reserve_floor(facts: Facts, settings: PolicySettings, _: datetime) -> Iterator[str]:
    floor = settings.min_online_reserve
    if isinstance(facts, PoolFacts) and floor and (facts.loans or not facts.reclaims):
        needed = min(facts.size, floor.rounded_up(facts.size))
        if facts.online_reserve < needed:
            yield (
                f"reserves {facts.online_reserve} of {facts.size} nodes for online work, and minOnlineReserve "
                f"({floor}) asks for {needed}; raise reserve.online"
            )


def _lent_ceiling(facts: Facts, settings: PolicySettings, _: datetime) -> Iterator[str]:
    ceiling = settings.max_lent_share
    if isinstance(facts, PoolFacts) and ceiling and facts.loans and facts.offline > ceiling.rounded_down(facts.size):
        yield (
            f"would have {facts.offline} of {facts.size} nodes offline, more than maxLentShare ({ceiling}); "
            "raise minOnlineNodes or reserve.online"
        )


def _mid_ceiling(facts: Facts, settings: PolicySettings, _: datetime) -> Iterator[str]:
    ceiling = settings.max_mid_percent
    if not isinstance(facts, MidFacts) or ceiling is None:
        return
    if facts.declared_percent > ceiling and (facts.raises or not facts.reclaims):
        yield (
            f"has a threshold of {facts.declared_percent}%, above maxMidPercent ({ceiling}); "
            "lower midCPUThresholdPercent and midMemoryThresholdPercent"
        )
    elif facts.raised_percent:
        nodes = listed([f"{node} ({percent}%)" for node, percent in facts.raised_percent.items()])
        yield f"would offer more than maxMidPercent ({ceiling}) of {nodes}; look for an override on the node"


def _protected_nodes(facts: Facts, settings: PolicySettings, _: datetime) -> Iterator[str]:
    protected = [
        node
        for node, labels in (facts.loans.items() if isinstance(facts, PoolFacts) else ())
        if any(fnmatchcase(node, pattern) for pattern in settings.protected_names)
        or any(has_labels(labels, selector) for selector in settings.protected_selectors)
    ]
    if protected:
        yield f"would lend {listed(protected)}, which protectedNodes names; take such nodes out of the pool"


def _freeze_windows(facts: Facts, settings: PolicySettings, now: datetime) -> Iterator[str]:
    match facts:
        case PoolFacts(loans=loans) if loans:
            action = f"would lend {listed(list(loans))}"
        case MidFacts(raises_by_declaration=True):
            action = "would offer more under new settings"
        case WorkloadFacts(rolls_out=True):
            action = "would roll out a change"
        case _:
            return
    yield from (f"{action} during the freeze {each.window.name!r}" for each in settings.freezes if each.covers(now))


RULES = (
    Rule("online-reserve-floor", "Each pool keeps an online reserve of at least minOnlineReserve.", _reserve_floor),
    Rule("lent-share-ceiling", "No loan leaves more than maxLentShare of a pool offline.", _lent_ceiling),
    Rule("mid-ceiling", "No Mid threshold or offer is above maxMidPercent.", _mid_ceiling),
    Rule("protected-nodes", "No node in protectedNodes is lent.", _protected_nodes),
    Rule("freeze-windows", "Nothing is lent or rolled out during freezeWindows.", _freeze_windows),
)
