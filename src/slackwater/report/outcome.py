"""What a plan comes to, in a few numbers."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from slackwater.changes import Cause
from slackwater.kube.quantity import Amounts, whole
from slackwater.mid import MID_CPU, MID_MEMORY, MidPlan
from slackwater.planning import Plan
from slackwater.tide.move_kinds import is_loan, is_reclaim
from slackwater.wording import counted


@dataclass(frozen=True, kw_only=True)
class Outcome:
    lent: int
    reclaimed: int
    evicted: int
    mid_cpu: int
    """Millicores gained; negative where more is withdrawn."""
    mid_memory: int
    replicas_moved: int
    replicas_added: int
    replicas_removed: int
    edits_repaired: int

    def phrases(self) -> Iterator[str]:
        """Only those that are not nil."""
        counts = [
            (self.lent, "node", "lent"),
            (self.reclaimed, "node", "reclaimed"),
            (self.evicted, "pod", "evicted"),
            (self.replicas_moved, "replica", "moved"),
            (self.replicas_added, "replica", "added"),
            (self.replicas_removed, "replica", "removed"),
            (self.edits_repaired, "hand edit", "repaired"),
        ]
        yield from (f"{counted(count, noun)} {verb}" for count, noun, verb in counts if count)
        if self.mid_cpu or self.mid_memory:
            yield f"Mid {mid_words(self.mid_cpu, self.mid_memory, sign='+')}"


def outcome_of(plan: Plan) -> Outcome:
    moves = [move for cluster in plan.clusters.values() for pool in cluster.pools.values() for move in pool.moves]
    gained: Counter[str] = Counter()
    for cluster in plan.clusters.values():
        for before, after in mid_steps(cluster.mid).values() if cluster.mid else ():
            gained.update(after)
            gained.subtract(before)
    moved = added = removed = 0
    for workload in plan.workloads.values():
        before, after = Counter(workload.reasoning.current), Counter(workload.replicas)
        grown, shrunk = (after - before).total(), (before - after).total()
        moved, added, removed = (
            moved + min(grown, shrunk),
            added + max(0, grown - shrunk),
            removed + max(0, shrunk - grown),
        )
    return Outcome(
        lent=sum(map(is_loan, moves)),
        reclaimed=sum(map(is_reclaim, moves)),
        evicted=sum(len(move.evicts) for move in moves),
        mid_cpu=gained[MID_CPU],
        mid_memory=gained[MID_MEMORY],
        replicas_moved=moved,
        replicas_added=added,
        replicas_removed=removed,
        edits_repaired=sum(change.cause is Cause.EDIT for _, change in plan.changes()),
    )


def headline(plan: Plan) -> str:
    return ", ".join(outcome_of(plan).phrases()) or ("no node or replica moves" if plan.changed else "no changes")


def mid_steps(plan: MidPlan) -> dict[str, tuple[Amounts, Amounts]]:
    """What each node whose values change advertises before and after."""
    after, before = plan.amounts(), dict[str, Amounts]()
    for change in plan.changes:
        key = change.field.removesuffix(" in allocatable")
        if key in (MID_CPU, MID_MEMORY):
            values = before.setdefault(change.name, dict(after[change.name]))
            values.pop(key, None)
            values |= {} if change.old is None else {key: whole(change.old)}
    return {node: (values, after[node]) for node, values in before.items()}


def mid_words(millicores: int, memory: int, *, sign: str = "") -> str:
    return f"{millicores / 1000:{sign},.1f} CPU, {memory / 2**30:{sign},.1f} GiB"


def advertised_words(values: Amounts) -> str:
    return mid_words(values.get(MID_CPU, 0), values.get(MID_MEMORY, 0)) if values else "none"
