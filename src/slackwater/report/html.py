"""The plan as a self-contained HTML page, which draws nodes and replicas before and after."""

import base64
import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from slackwater.kube.nodes import NODES
from slackwater.kube.quantity import Amounts, amounts
from slackwater.kube.state import ClusterState, Snapshot
from slackwater.mid.marks import MID_CPU, MID_MEMORY
from slackwater.mid.plan import MidPlan
from slackwater.plan.model import ClusterPlan
from slackwater.report.effects import ALWAYS_SHOWN, Tally, advertised_words, mid_steps, mid_words, tally_of
from slackwater.report.messages import describe_violation, eviction_lines, plan_errors, plan_warnings
from slackwater.report.outlook import blocker_lines, outlook_counts, outlooks_of
from slackwater.report.review import REMOVED, Review
from slackwater.report.templates import PAGE, render_page
from slackwater.tide.model.plan import PoolPlan
from slackwater.tide.model.roles import Role
from slackwater.tide.state.projection import project

_OUTSIDE = "outside"
_ORDER = (Role.RESERVE_ONLINE, Role.ONLINE, Role.OFFLINE, Role.RESERVE_OFFLINE, _OUTSIDE)


class Side(NamedTuple):
    """How a node is drawn, before or after the plan."""

    kind: str
    percent: int
    caption: str


class Tile(NamedTuple):
    name: str
    before: Side
    after: Side
    changes: bool
    notes: Sequence[str] = ()


class Grid(NamedTuple):
    """Both sides list the nodes in one order, so that a node keeps its place."""

    tiles: list[Tile]
    before: str
    after: str


def render_html(review: Review, snapshot: Snapshot, *, findings: Mapping[str, Sequence[str]]) -> str:
    """Render the page. `findings` are titled lists of lines, shown above the pictures."""
    script, plan, total = (PAGE / "page.js").read_text(encoding="utf-8"), review.plan, tally_of(review.done)
    faults = {
        REMOVED: review.removals(),
        "Policy violations": list(map(describe_violation, plan.violations)),
        "Errors": plan_errors(plan),
    }
    return render_page(
        "page.html",
        plan=plan,
        outcome=review.headline,
        figures={each.label: f"{total[each]:,}" for each in Tally if total[each] or each in ALWAYS_SHOWN},
        mid_gained=mid_words(total, sign="+"),
        faults=faults,
        outlooks={
            name: (outlook_counts(outlook), list(blocker_lines(outlook))) for name, outlook in outlooks_of(plan).items()
        },
        findings={**findings, "Warnings": list(plan_warnings(plan))},
        fields=[f"{effect.section}: {line}" for effect in review.effects if not effect.drawn for line in effect.lines],
        pictures={
            name: _pictures(cluster, state, plan.now)
            for name, cluster in plan.clusters.items()
            if (state := snapshot.reachable.get(name))
        },
        script=script,
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _pictures(cluster: ClusterPlan, state: ClusterState, now: datetime) -> tuple[dict[str, Grid], Grid | None]:
    before, after = _loads(state), _loads(project(state, cluster.pools.values(), now=now))
    pools = {name: _pool_grid(pool, before, after) for name, pool in cluster.pools.items()}
    return pools, _mid_grid(cluster.mid, state) if cluster.mid else None


def _loads(state: ClusterState) -> dict[str, int]:
    """Return, for each node, the percentage that its pods request of its fullest resource."""
    requested: dict[str, Counter[str]] = defaultdict(Counter)
    for group in state.pod_groups:
        requests = group.requests
        for node in group.nodes:
            requested[node].update(requests)
    return {node.name: _percent(requested[node.name], amounts(node.status.allocatable)) for node in state.nodes}


def _pool_grid(pool: PoolPlan, load_before: Mapping[str, int], load_after: Mapping[str, int]) -> Grid:
    moves, held = {move.node: move for move in pool.moves}, {each.node: each.reason for each in pool.held}
    tiles = []
    for name in sorted({*pool.nodes, *moves}):
        move, role = moves.get(name), pool.nodes.get(name)
        before, after = (
            _role_side(move.from_role if move else role, load_before[name]),
            _role_side(role, load_after[name]),
        )
        notes = [move.reason, *eviction_lines(move)] if move else []
        notes += [f"held: {held[name]}"] if name in held else []
        tiles.append(Tile(name, before, after, changes=move is not None, notes=notes))
    tiles.sort(key=lambda tile: (_ORDER.index(tile.before.kind), _ORDER.index(tile.after.kind), -tile.before.percent))
    return Grid(tiles, _role_counts(tile.before for tile in tiles), _role_counts(tile.after for tile in tiles))


def _mid_grid(plan: MidPlan, state: ClusterState) -> Grid:
    nodes = state.by_key(NODES)
    steps = {name: (values, values) for name, values in plan.amounts().items()} | mid_steps(plan)
    tiles = []
    for name, (old, new) in steps.items():
        size = amounts(nodes[name].status.capacity)
        tiles.append(Tile(name, _mid_side(old, size), _mid_side(new, size), changes=old != new))
    tiles.sort(key=lambda tile: (-tile.after.percent, -tile.before.percent, tile.name))
    before, after = (mid_words(*(step[side] for step in steps.values())) for side in (0, 1))
    return Grid(tiles, before, after)


def _role_side(role: Role | None, load: int) -> Side:
    return Side(role or _OUTSIDE, load, f"{role or _OUTSIDE}, {load}%")


def _role_counts(sides: Iterable[Side]) -> str:
    counts = Counter(side.kind for side in sides)
    return ", ".join(f"{counts[kind]:,} {kind}" for kind in _ORDER if counts[kind])


def _mid_side(values: Amounts, size: Amounts) -> Side:
    offered = {"cpu": values.get(MID_CPU, 0), "memory": values.get(MID_MEMORY, 0)}
    return Side("mid" if values else _OUTSIDE, _percent(offered, size), advertised_words(values))


def _percent(taken: Mapping[str, int], size: Amounts) -> int:
    return max((round(100 * amount / size[key]) for key, amount in taken.items() if size.get(key)), default=0)
