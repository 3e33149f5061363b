"""The outlook: how many of a pool's idle nodes can be lent, and which workloads hold the rest."""

from collections.abc import Iterator, Sequence

from slackwater.kube.workloads import WorkloadName
from slackwater.plan.model import Plan
from slackwater.text import counted, indented, listed
from slackwater.tide.model.plan import Blocker, Outlook

_BLOCKERS_SHOWN = 5


def outlooks_of(plan: Plan) -> dict[str, Outlook]:
    return {name: pool.outlook for name, pool in plan.pools().items() if pool.outlook}


def outlook_title(pool: str, outlook: Outlook) -> str:
    return f"Pool {pool}: {counted(outlook.idle, 'node')} idle, {outlook.lendable:,} can be lent"


def outlook_lines(pool: str, outlook: Outlook, *, whole: bool = False) -> Iterator[str]:
    yield outlook_title(pool, outlook)
    yield from indented(blocker_lines(outlook, whole=whole))


def blocker_lines(outlook: Outlook, *, whole: bool = False) -> Iterator[str]:
    if outlook.lendable >= outlook.idle or not outlook.blockers:
        return
    shown = outlook.blockers if whole else outlook.blockers[:_BLOCKERS_SHOWN]
    yield "These workloads hold the rest:"
    for each in shown:
        yield f"  {each.workload} holds {counted(len(each.nodes), 'node')}, {each.frees:,} alone: its pod {each.cause}"
    if rest := outlook.blockers[len(shown) :]:
        namespaces = sorted({WorkloadName.parse(each.workload).namespace for each in rest})
        yield f"  and {len(rest):,} more, in {listed(namespaces)}; `slackwater plan --detail` lists them"
    if evictable := [each for each in shown if each.evictable]:
        freed = counted(min(_freed_by(evictable, outlook.blockers), outlook.idle - outlook.lendable), "more node")
        yield f"If their pods may be evicted, and their local data lost, this in fleet.yaml frees up to {freed}:"
        yield from ("  tide:", "    evictable:")
        yield from (f"      - {entry}" for entry in dict.fromkeys(each.evictable for each in evictable))


def _freed_by(evictable: Sequence[Blocker], blockers: Sequence[Blocker]) -> int:
    names = {each.workload for each in evictable}
    still_held = {node for each in blockers if each.workload not in names for node in each.nodes}
    return len({node for each in evictable for node in each.nodes} - still_held)
