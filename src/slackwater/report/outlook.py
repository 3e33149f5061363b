"""How far each pool could go, and what stands in the way. Plans and `doctor` lead with this."""

from collections.abc import Iterator, Sequence

from slackwater.plan.model import Plan
from slackwater.text import counted, listed
from slackwater.tide.model.plan import Blocker, Outlook

_FEW = 5


def outlooks_of(plan: Plan) -> dict[str, Outlook]:
    pools = ((f"{name}/{key}", pool) for name, cluster in plan.clusters.items() for key, pool in cluster.pools.items())
    return {name: pool.outlook for name, pool in pools if pool.outlook}


def outlook_title(pool: str, outlook: Outlook) -> str:
    return f"Pool {pool}: {counted(outlook.idle, 'node')} idle, {outlook.lendable:,} can be lent"


def outlook_lines(pool: str, outlook: Outlook, *, whole: bool = False) -> Iterator[str]:
    yield outlook_title(pool, outlook)
    yield from (f"  {line}" for line in blocker_lines(outlook, whole=whole))


def blocker_lines(outlook: Outlook, *, whole: bool = False) -> Iterator[str]:
    """Nothing where every idle node can be lent."""
    if outlook.lendable >= outlook.idle or not outlook.blockers:
        return
    shown = outlook.blockers if whole else outlook.blockers[:_FEW]
    yield "These workloads hold the rest:"
    for each in shown:
        yield f"  {each.workload} holds {counted(len(each.nodes), 'node')}, {each.frees:,} alone: its pod {each.cause}"
    if rest := outlook.blockers[len(shown) :]:
        namespaces = sorted({each.workload.split()[1].partition("/")[0] for each in rest})
        yield f"  and {len(rest):,} more, in {listed(namespaces)}; `slackwater plan --detail` lists them"
    if lifted := [each for each in shown if each.evictable]:
        freed = counted(min(_freed_by(lifted, outlook.blockers), outlook.idle - outlook.lendable), "more node")
        yield f"If their pods may be evicted, and their local data lost, this in fleet.yaml frees up to {freed}:"
        yield from ("  tide:", "    evictable:")
        yield from (f"      - {entry}" for entry in dict.fromkeys(each.evictable for each in lifted))


def _freed_by(lifted: Sequence[Blocker], blockers: Sequence[Blocker]) -> int:
    names = {each.workload for each in lifted}
    still_held = {node for each in blockers if each.workload not in names for node in each.nodes}
    return len({node for each in lifted for node in each.nodes} - still_held)
