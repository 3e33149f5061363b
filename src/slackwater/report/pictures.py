"""A plan as grids of nodes and bars of replicas, before and after. The HTML page draws these."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from slackwater.kube.nodes import NODES
from slackwater.kube.quantity import Amounts, amounts
from slackwater.kube.requests import effective_requests
from slackwater.kube.state import ClusterState
from slackwater.mid import MID_CPU, MID_MEMORY, MidPlan
from slackwater.report.mid_steps import advertised_words, mid_steps, mid_words
from slackwater.tide import Move, PoolPlan, Role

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
    before_words, after_words = _census(tile.before for tile in tiles), _census(tile.after for tile in tiles)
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


def _census(looks: Iterable[Look]) -> str:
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
