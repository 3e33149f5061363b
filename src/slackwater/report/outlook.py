"""The outlook: how many of a pool's idle nodes can be lent, what holds the rest, and what would free them."""

from collections.abc import Iterator, Sequence

from slackwater.kube.workloads import WorkloadName
from slackwater.plan.advice import EVICTABLE, blockers_shown
from slackwater.plan.model import Plan
from slackwater.text import counted, indented, listed
from slackwater.tide.model.plan import Blocker, Outlook, Remedy

_PASSES_CEILING = "Raise the policy's maxLentShare too, or the plan that lends so much is refused"


def outlooks_of(plan: Plan) -> dict[str, Outlook]:
    return {name: pool.outlook for name, pool in plan.pools().items() if pool.outlook}


def outlook_title(pool: str, outlook: Outlook) -> str:
    return f"Pool {pool}: {outlook_counts(outlook)}"


def outlook_counts(outlook: Outlook) -> str:
    gpus = f" ({outlook.lendable_gpus:,} of their {counted(outlook.idle_gpus, 'GPU')})" if outlook.idle_gpus else ""
    return f"{counted(outlook.idle, 'node')} idle, {outlook.lendable:,} can be lent{gpus}"


def outlook_lines(pool: str, outlook: Outlook, *, whole: bool = False) -> Iterator[str]:
    yield outlook_title(pool, outlook)
    yield from indented(blocker_lines(outlook, whole=whole))


def blocker_lines(outlook: Outlook, *, whole: bool = False) -> Iterator[str]:
    if outlook.lendable >= outlook.idle:
        return
    shown = blockers_shown(outlook, detail=whole)
    if shown:
        yield from _workload_lines(shown, outlook.blockers[len(shown) :])
    if outlook.remedies is None:
        yield "`slackwater plan --detail` works out which settings would free the rest"
        return
    if rails := [remedy for remedy in outlook.remedies if remedy.setting != EVICTABLE]:
        yield "These guard rails hold nodes, each as planned with only that one lifted:"
    for remedy in rails:
        yield f"  {remedy.setting} costs {_gain(remedy, 'node')}: `{remedy.lines[0]}`"
        if remedy.passes_ceiling:
            yield f"    {_PASSES_CEILING}"
        if down := _taken_down(remedy, whole=whole):
            yield f"    With that, these will be down while their pod is replaced: {down}"
    for remedy in (remedy for remedy in outlook.remedies if remedy.setting == EVICTABLE):
        yield from _evictable_lines(remedy, whole=whole)
    if not outlook.remedies:
        yield "None of the changes that were tried frees a node; `slackwater explain NODE` says what holds a node"


def _workload_lines(shown: Sequence[Blocker], rest: Sequence[Blocker]) -> Iterator[str]:
    yield "These workloads hold the rest:"
    for blocker in shown:
        nodes = counted(len(blocker.nodes), "node")
        yield f"  {blocker.workload} holds {nodes}, {blocker.alone:,} alone: its pod {blocker.cause}"
    if rest:
        namespaces = sorted({WorkloadName.parse(blocker.workload).namespace for blocker in rest})
        yield f"  and {len(rest):,} more, in {listed(namespaces)}; `slackwater plan --detail` lists them"


def _evictable_lines(remedy: Remedy, *, whole: bool) -> Iterator[str]:
    if down := _taken_down(remedy, whole=whole):
        yield f"Once evictable, these will be down while their pod is replaced: {down}"
    if remedy.passes_ceiling:
        yield _PASSES_CEILING
    freed = _gain(remedy, "more node")
    yield f"If their pods may be evicted, and their local data lost, this in fleet.yaml frees up to {freed}:"
    yield "  tide:"
    yield from (f"    {line}" for line in remedy.lines)


def _taken_down(remedy: Remedy, *, whole: bool) -> str:
    return ", ".join(remedy.will_be_down) if whole else listed(remedy.will_be_down)


def _gain(remedy: Remedy, noun: str) -> str:
    return counted(remedy.frees, noun) + (f" ({counted(remedy.gpus, 'GPU')})" if remedy.gpus else "")
