"""Finds the nodes whose Mid pods must give way, and chooses the fewest and least valuable of them."""

import math
from collections.abc import Collection, Iterable, Iterator
from datetime import datetime
from enum import StrEnum

from slackwater.declaration.guard_rails import PodRule
from slackwater.kube.mid import CLASS_LABEL, PROD_PRIORITY, is_marked_production, is_mid_pod
from slackwater.kube.objects import Time
from slackwater.kube.pods import DO_NOT_DISRUPT, MIRROR, SAFE_TO_EVICT, Pod, effective_requests
from slackwater.kube.quantity import Amounts, format_amount
from slackwater.kube.usage import WHOLE_NODE
from slackwater.mid.formula import Offer
from slackwater.mid.marks import KEYS, MID_MEMORY
from slackwater.mid.measurements import RELIEF_PERCENT, Load
from slackwater.value import Value

GRACE_UNDER_PRESSURE = 30
"""The most seconds that a pod gets to stop while its node runs out of memory."""
# After this, older figures say too little of what a node uses now.
_SECONDS_SAMPLES_LAST = 300
# cAdvisor measures each cgroup at a time of its own.
_SECONDS_OF_ONE_SCRAPE = 30
_SECONDS_TO_REPORT_A_STOP = 60


class Lack(StrEnum):
    MEMORY = "memory"
    """The node's memory use is above the threshold."""
    OFFER = "offer"
    """Its Mid pods hold more than it can spare."""


class Candidate(Value):
    pod: str
    frees: Amounts


class Shortage(Value):
    lack: Lack
    reason: str
    measured_at: Time
    excess: Amounts
    candidates: tuple[Candidate, ...]
    """The least valuable first."""

    def victims(self, *, gone: Collection[str] = (), refused: Collection[str] = ()) -> list[str]:
        """Return the pods that are still to go. As in the scheduler's preemption, each that can stay is reprieved."""
        certain = [each for each in self.candidates if each.pod in gone]
        chosen = [each for each in self.candidates if each.pod not in gone and each.pod not in refused]
        lacking = self._left([*certain, *chosen])
        for candidate in reversed(chosen.copy()):
            without = [each for each in chosen if each is not candidate]
            if self._left([*certain, *without]) == lacking:
                chosen = without
        return [each.pod for each in chosen]

    def _left(self, evicted: Collection[Candidate]) -> Amounts:
        return {key: max(0, n - sum(each.frees.get(key, 0) for each in evicted)) for key, n in self.excess.items()}


def memory_shortage(load: Load, protected: Collection[PodRule], *, percent: int, now: datetime) -> Shortage | None:
    if not (load.mid and _is_recent(load, now)):
        return None
    every_sample, load = load.samples, load.without_ended()
    leaving = {pod.key for pod in load.mid if _is_leaving(pod, now, within=GRACE_UNDER_PRESSURE)}
    staying = [pod for pod in load.mid if pod.key not in leaving]
    used = load.with_system([*load.production, *staying])["memory"]
    if root := load.samples.get(WHOLE_NODE):
        # The root cgroup still holds the pods that are stopping, and those that have gone since it was measured.
        here = {WHOLE_NODE, *(pod.key for pod in (*load.production, *load.mid))}
        gone = (each for key, each in every_sample.items() if key not in here)
        freed = sum(each.memory for each in gone if each.time >= root.time - _SECONDS_OF_ONE_SCRAPE)
        used = max(used, root.memory - freed - sum(_memory_of(pod, load) for pod in load.mid if pod.key in leaving))
    if used <= load.memory_at(percent) or not staying:
        return None
    greedy = {pod.key for pod in staying if _memory_of(pod, load) > _held(pod).get(MID_MEMORY, 0)}
    ranked = _ranked(staying, protected, now, first=greedy)
    return Shortage(
        lack=Lack.MEMORY,
        reason=f"it uses {math.ceil(100 * used / max(load.memory_at(100), 1))}% of its memory, "
        f"above the threshold of {percent}%",
        measured_at=load.time,
        excess={"memory": used - load.memory_at(percent - RELIEF_PERCENT)},
        candidates=tuple(Candidate(pod=pod.key, frees={"memory": _memory_of(pod, load)}) for pod in ranked),
    )


def offer_shortage(load: Load, spare: Offer, protected: Collection[PodRule], *, now: datetime) -> Shortage | None:
    """The node may advertise up to resourceDiffThreshold too much, so pods that have taken that much may stay."""
    staying = [pod for pod in load.mid if not pod.metadata.deletion_timestamp]
    spared = spare.values.amounts()
    held = {key: sum(_held(pod).get(key, 0) for pod in staying) for key in KEYS}
    over = [key for key in KEYS if held[key] - spared[key] > held[key] * spare.strategy.diff_threshold]
    if not (over and _is_recent(load, now)):
        return None
    figures = (f"{_rounded(key, held[key])} of {key}, and it can spare {_rounded(key, spared[key])}" for key in over)
    return Shortage(
        lack=Lack.OFFER,
        reason=f"its Mid pods hold {'; and '.join(figures)}",
        measured_at=load.time,
        excess={key: held[key] - spared[key] for key in over},
        candidates=tuple(Candidate(pod=pod.key, frees=_held(pod)) for pod in _ranked(staying, protected, now)),
    )


def why_never_evicted(pod: Pod) -> str | None:
    """Return why `watch` leaves a pod alone although it asks for Mid."""
    owner = pod.metadata.controller
    if MIRROR in pod.metadata.annotations or (owner and owner.kind in ("DaemonSet", "Node")):
        return "it belongs to its node, and would be back at once"
    if is_marked_production(pod):
        return f"it counts as production, by its label {CLASS_LABEL} or a priority of {PROD_PRIORITY} or more"
    if not is_mid_pod(pod):
        return "it counts as production, since it requests more ordinary resources than Mid"
    return None


def _ranked(
    pods: Iterable[Pod], protected: Collection[PodRule], now: datetime, *, first: Collection[str] = ()
) -> Iterator[Pod]:
    def value(pod: Pod) -> tuple[object, ...]:
        metadata, notes = pod.metadata, pod.metadata.annotations
        is_precious = (
            notes.get(SAFE_TO_EVICT) in ("false", "on-completion")
            or notes.get(DO_NOT_DISRUPT, "false") != "false"
            or any(rule.covers(pod) for rule in protected)
        )
        age = now - (pod.status.start_time or now)
        is_bare = metadata.controller is None
        return not metadata.deletion_timestamp, is_precious, pod.spec.priority or 0, pod.key not in first, is_bare, age

    for pod in sorted(pods, key=value):
        is_stuck = (deadline := pod.metadata.deletion_timestamp) is not None and deadline < now
        if _held(pod) and not (is_stuck or why_never_evicted(pod)):
            yield pod


def _held(pod: Pod) -> Amounts:
    return {key: amount for key, amount in effective_requests(pod.spec).items() if key in KEYS}


def _memory_of(pod: Pod, load: Load) -> int:
    sample = load.samples.get(pod.key)
    return max(1, sample.memory if sample else _held(pod).get(MID_MEMORY, 0))


def _is_leaving(pod: Pod, now: datetime, *, within: float) -> bool:
    deadline = pod.metadata.deletion_timestamp
    slack = _SECONDS_TO_REPORT_A_STOP
    return deadline is not None and -slack < (deadline - now).total_seconds() < within + slack


def _is_recent(load: Load, now: datetime) -> bool:
    return (now - load.time).total_seconds() <= _SECONDS_SAMPLES_LAST


def _rounded(key: str, amount: int) -> str:
    return format_amount(key, amount - amount % 2**20 if key == MID_MEMORY else amount)
