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
from slackwater.kube.nodes import NODES
from slackwater.tide.model.plan import PoolPlan
from slackwater.tide.planner import plan_tide
from slackwater.tide.state.projection import project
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
    before = state_of(items)
    after = project(before, plans, now=now)
    nodes, places = after.by_key(NODES), {pod.key: pod.spec.node_name for pod in after.pods}
    gone = {pod.key for pod in before.pods} - places.keys()
    for item in list(items):
        metadata = item["metadata"]
        if item["kind"] == "Node":
            node = nodes[metadata["name"]]
            metadata |= {"labels": node.metadata.labels, "annotations": node.metadata.annotations}
            item["spec"]["taints"] = msgspec.to_builtins(list(node.spec.taints))
        elif item["kind"] == "Pod" and places.get(key := "{namespace}/{name}".format(**metadata)):
            item["spec"]["nodeName"] = places[key]
        elif item["kind"] == "Pod" and key in gone:
            item.clear()
    return list(filter(None, items))
