"""The plan as one page that needs no other file and no network.

A plan as grids of nodes and bars of replicas, before and after. The HTML page draws these.
"""

import base64
import hashlib
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import jinja2

from slackwater.kube.nodes import NODES
from slackwater.kube.pods import effective_requests
from slackwater.kube.quantity import Amounts, amounts
from slackwater.kube.state import ClusterState, Snapshot
from slackwater.mid.marks import MID_CPU, MID_MEMORY
from slackwater.mid.plan import MidPlan
from slackwater.plan.model import ClusterPlan
from slackwater.report.effects import ALWAYS_SHOWN, Tally, advertised_words, mid_steps, mid_words, tally_of
from slackwater.report.messages import describe_violation, plan_errors, plan_warnings
from slackwater.report.outlook import blocker_lines, outlooks_of
from slackwater.report.review import REMOVED, Review
from slackwater.text import counted, printable
from slackwater.tide.model.plan import Move, PoolPlan
from slackwater.tide.model.roles import Role

OUTSIDE = "outside"
_ORDER = (Role.RESERVE_ONLINE, Role.ONLINE, Role.OFFLINE, Role.RESERVE_OFFLINE, OUTSIDE)


@dataclass(frozen=True)
class Look:
    """A node on one side of the plan."""

    kind: str
    percent: int
    caption: str


@dataclass(frozen=True, kw_only=True)
class Tile:
    name: str
    before: Look
    after: Look
    changes: bool
    notes: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Grid:
    """Both sides list the nodes in one order, so that a node keeps its place."""

    tiles: list[Tile]
    before: str
    after: str


class Loads:
    """The largest share of any one resource that a node's pods request, before and after a cluster's moves."""

    def __init__(self, state: ClusterState, moves: Iterable[Move]) -> None:
        self._sizes = {node.name: amounts(node.status.allocatable) for node in state.nodes}
        self._before = {name: Counter[str]() for name in self._sizes}
        self._after = {name: Counter[str]() for name in self._sizes}
        places = {pod: place for move in moves for pod, place in move.evicts.items()}
        for pod in state.pods:
            if (home := pod.spec.node_name) in self._sizes:
                requests = effective_requests(pod.spec)
                self._before[home].update(requests)
                if place := places.get(pod.key, home):
                    self._after[place].update(requests)

    def percents(self, node: str) -> tuple[int, int]:
        return _percent(self._before[node], self._sizes[node]), _percent(self._after[node], self._sizes[node])


def pool_grid(pool: PoolPlan, loads: Loads) -> Grid:
    moves, held = {move.node: move for move in pool.moves}, {each.node: each.reason for each in pool.held}
    tiles = []
    for name in sorted({*pool.nodes, *moves}):
        move, role = moves.get(name), pool.nodes.get(name)
        kinds = (str(each or OUTSIDE) for each in (move.from_role if move else role, role))
        before, after = (
            Look(kind, load, f"{kind}, {load}%") for kind, load in zip(kinds, loads.percents(name), strict=True)
        )
        notes = (*(_move_notes(move) if move else ()), *([f"held: {held[name]}"] if name in held else ()))
        tiles.append(Tile(name=name, before=before, after=after, changes=move is not None, notes=notes))
    tiles.sort(key=lambda tile: (_ORDER.index(tile.before.kind), _ORDER.index(tile.after.kind), -tile.before.percent))
    before_words, after_words = _pod_index(tile.before for tile in tiles), _pod_index(tile.after for tile in tiles)
    return Grid(tiles=tiles, before=before_words, after=after_words)


def mid_grid(plan: MidPlan, state: ClusterState) -> Grid:
    nodes = state.by_key(NODES)
    steps = {name: (values, values) for name, values in plan.amounts().items()} | mid_steps(plan)
    tiles = []
    for name, (old, new) in steps.items():
        size = amounts(nodes[name].status.capacity)
        tiles.append(Tile(name=name, before=_offer(old, size), after=_offer(new, size), changes=old != new))
    tiles.sort(key=lambda tile: (-tile.after.percent, -tile.before.percent, tile.name))
    before, after = (_total(step[side] for step in steps.values()) for side in (0, 1))
    return Grid(tiles=tiles, before=before, after=after)


def _move_notes(move: Move) -> tuple[str, ...]:
    evictions = (f"evicts {pod}" + (f", which fits on {place}" if place else "") for pod, place in move.evicts.items())
    return (move.reason, *evictions)


def _pod_index(looks: Iterable[Look]) -> str:
    counts = Counter(look.kind for look in looks)
    return ", ".join(f"{counts[kind]:,} {kind}" for kind in _ORDER if counts[kind])


def _offer(values: Amounts, size: Amounts) -> Look:
    offered = {"cpu": values.get(MID_CPU, 0), "memory": values.get(MID_MEMORY, 0)}
    return Look("mid" if values else OUTSIDE, _percent(offered, size), advertised_words(values))


def _total(offers: Iterable[Amounts]) -> str:
    total = sum(map(Counter, offers), Counter[str]())
    return mid_words(total[MID_CPU], total[MID_MEMORY])


def _percent(taken: Mapping[str, int], size: Amounts) -> int:
    return max((round(100 * amount / size[key]) for key, amount in taken.items() if size.get(key)), default=0)


_PAGE = Path(__file__).with_name("page")


def render_html(review: Review, snapshot: Snapshot, *, findings: Mapping[str, Sequence[str]]) -> str:
    """`findings` are titled lists of lines, shown above the pictures."""
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_PAGE),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"counted": counted, "printable": printable}
    script, plan, total = (_PAGE / "page.js").read_text(encoding="utf-8"), review.plan, tally_of(review.done)
    faults = {
        REMOVED: review.removals(),
        "Policy violations": list(map(describe_violation, plan.violations)),
        "Errors": plan_errors(plan),
    }
    return templates.get_template("page.html").render(
        plan=plan,
        outcome=review.headline,
        figures={each.label: f"{total[each]:,}" for each in Tally if total[each] or each in ALWAYS_SHOWN},
        mid_gained=mid_words(total[MID_CPU], total[MID_MEMORY], sign="+"),
        faults=faults,
        outlooks={name: (each, list(blocker_lines(each))) for name, each in outlooks_of(plan).items()},
        findings={**findings, "Warnings": list(plan_warnings(plan))},
        fields=[f"{effect.section}: {line}" for effect in review.effects if not effect.drawn for line in effect.lines],
        pictures={
            name: _pictures(cluster, state)
            for name, cluster in plan.clusters.items()
            if (state := snapshot.reachable.get(name))
        },
        style=(_PAGE / "page.css").read_text(encoding="utf-8"),
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _pictures(cluster: ClusterPlan, state: ClusterState) -> tuple[dict[str, Grid], Grid | None]:
    loads = Loads(state, (move for pool in cluster.pools.values() for move in pool.moves))
    pools = {name: pool_grid(pool, loads) for name, pool in cluster.pools.items()}
    return pools, mid_grid(cluster.mid, state) if cluster.mid else None
