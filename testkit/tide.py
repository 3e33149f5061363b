"""Plans one pool from builders' objects, and applies a plan to them as the writer and the scheduler would."""

from collections.abc import Iterable
from copy import deepcopy
from datetime import datetime
from typing import Any

import msgspec

from slackwater.declaration.guard_rails import PodRule
from slackwater.declaration.model import Cluster
from slackwater.declaration.pools import Pool, PoolKeys
from slackwater.declaration.units import Share
from slackwater.tide.model.node_patch import patch_for
from slackwater.tide.model.plan import PoolPlan
from slackwater.tide.planner import plan_tide
from testkit.objects import KEYS, NOW, RAILS_OFF, Json, state_of

STACK = "test"


def pool(
    name: str = "general", *, online: int | str = 0, offline: int | str = 0, keys: PoolKeys = KEYS, **rails: Any
) -> Pool:
    """A pool whose guard rails are off but for those given."""
    shares = {key: Share.parse(rails[key]) for key in ("headroom", "max_drains_per_run") if key in rails}
    shares |= {
        key: msgspec.convert(rails[key], tuple[PodRule, ...]) for key in ("evictable", "protected") if key in rails
    }
    return Pool(
        name=name,
        node_selector={"pool": name},
        reserve_online=Share.parse(online),
        reserve_offline=Share.parse(offline),
        keys=keys,
        rails=msgspec.structs.replace(RAILS_OFF, **rails | shares),
    )


def plan_all(items: Iterable[Json], *pools: Pool, now: datetime = NOW, planner=plan_tide) -> dict[str, PoolPlan]:
    return planner(Cluster(name="east", context="east", pools=pools), state_of(items), stack=STACK, now=now)


def plan(items: Iterable[Json], *, now: datetime = NOW, **settings: Any) -> PoolPlan:
    return plan_all(items, pool(**settings), now=now)["general"]


def moves(planned: PoolPlan) -> dict[str, str | None]:
    return {move.node: move.to_role for move in planned.moves}


def held(planned: PoolPlan) -> dict[str, str]:
    return {each.node: each.reason for each in planned.held}


def applied(items: Iterable[Json], *plans: PoolPlan, now: datetime = NOW) -> list[Json]:
    """The objects once the nodes are written and each evicted pod is where the plan put it."""
    items = deepcopy(list(items))
    views = {node.name: node for node in state_of(items).nodes}
    nodes = {item["metadata"]["name"]: item for item in items if item["kind"] == "Node"}
    places = {pod: place for each in plans for move in each.moves for pod, place in move.evicts.items()}
    for goal in (each.goal for each in plans):
        for step in goal.pending:
            view, metadata = views[step.node], nodes[step.node]["metadata"]
            edit = patch_for(view, step, goal, now=now)
            metadata["labels"] = edit.labels_after(view)
            annotations = metadata["annotations"] | edit.annotations
            metadata["annotations"] = {key: value for key, value in annotations.items() if value is not None}
            nodes[step.node]["spec"]["taints"] = msgspec.to_builtins(list(edit.taints_after(view)))
    for item in items:
        if item["kind"] == "Pod" and (key := "{namespace}/{name}".format(**item["metadata"])) in places:
            item["spec"]["nodeName"] = places[key]
    return [item for item in items if item["kind"] != "Pod" or item["spec"].get("nodeName", "") is not None]
