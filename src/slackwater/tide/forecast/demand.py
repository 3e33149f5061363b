"""Turns workloads' replica counts into what they ask of each pool, and that into the room to keep for them."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
from msgspec.structs import replace

from slackwater.declaration.guard_rails import Forecast
from slackwater.declaration.units import format_duration
from slackwater.kube.history import MINUTE, History
from slackwater.kube.pods import Pod
from slackwater.kube.state import ClusterState
from slackwater.kube.workloads import DEPLOYMENTS, workload_of
from slackwater.scheduling.arrays import Numbers
from slackwater.scheduling.pod_index import PodIndex
from slackwater.scheduling.shapes import Shape
from slackwater.tide.forecast.model import MINUTES_NEEDED, MINUTES_USED, peak_bounds
from slackwater.tide.model.plan import Rise
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.pools import PoolState

SECONDS_FRESH = 15 * MINUTE

Weights = tuple[tuple[str, float], ...]
"""What one replica of each workload asks of a pool, in one resource."""


class _Rises(NamedTuple):
    first_minute: int
    amounts: Numbers


class _Series(NamedTuple):
    first_minute: int
    demand: Numbers


# A backtest asks again for each minute. The model is causal, so it answers for all of them at once.
_computed: WeakKeyDictionary[History, dict[tuple[Weights, Forecast], _Rises]] = WeakKeyDictionary()
# Loans ask for a longer lead than reclaims, of the same demand.
_demands: WeakKeyDictionary[PoolState, "Demand"] = WeakKeyDictionary()


def forecast(context: PlanningContext) -> None:
    """Set each pool's `rise`, or warn of why it has none."""
    pools = [pool for pool in context.pools if pool.rails.forecast and pool.pool_nodes]
    if not (pools and (history := context.state.history)):
        return
    for pool in pools:
        demand = history if isinstance(history, str) else Demand(context, pool, history)
        outcome = demand if isinstance(demand, str) else demand.rise(pool.rails.forecast, context.now)
        if isinstance(demand, Demand):
            _demands[pool] = demand
        if isinstance(outcome, str):
            pool.warnings.append(f"the pool {pool.name} has no forecast, so it only reacts to demand: {outcome}")
        else:
            pool.rise = outcome


def rise_within(pool: PoolState, settings: Forecast, now: datetime) -> Rise | None:
    """Forecast with other settings for a pool that has a `rise`. The result is never below that."""
    demand = _demands.get(pool)
    return at_least(demand.rise(settings, now), pool.rise) if demand else pool.rise


def at_least(rise: Rise | str | None, floor: Rise | None) -> Rise | None:
    if not (isinstance(rise, Rise) and floor):
        return floor
    amounts = {resource: max(amount, floor.amounts[resource]) for resource, amount in rise.amounts.items()}
    return floor if amounts == floor.amounts else replace(rise, amounts=amounts)


class Demand:
    """A workload that can run elsewhere too counts with the pool's share of the nodes that admit it."""

    def __init__(self, context: PlanningContext, pool: PoolState, history: History) -> None:
        self._history = history
        sizes, ours = context.pod_index.allocatable[context.pod_index.rows["cpu"]], context.mask(pool.pool_nodes)
        resources = context.headroom_resources
        weights: dict[str, list[tuple[str, float]]] = {resource: [] for resource in resources}
        for workload, shape in sorted(_online_shapes(context, history).items()):
            admitting = sizes * context.all_online.filter_result(shape).admitted
            if share := admitting @ ours:
                for resource in (each for each in resources if shape.requests.get(each)):
                    weights[resource].append((workload, float(shape.requests[resource] * share / admitting.sum())))
        self._weights = {resource: tuple(each) for resource, each in weights.items() if each}
        self._known: dict[tuple[str, Forecast], _Rises] = {}
        self._series: dict[tuple[str, int], _Series] = {}

    def rise(self, settings: Forecast | None, now: datetime) -> Rise | str | None:
        """Return by how much demand may rise within the lead time, or why that is not known."""
        history, seconds = self._history, int(now.timestamp())
        if not (settings and self._weights):
            return None
        if seconds - history.end > SECONDS_FRESH:
            return f"its history ended {format_duration(seconds - history.end)} ago"
        minute = min(seconds, history.end) // MINUTE
        amounts = {resource: self._at(resource, settings, minute) for resource in self._weights}
        if any(map(np.isnan, amounts.values())):
            has, needs = max(seconds - history.start, 0) // 3600, -(-MINUTES_NEEDED // 60)
            return f"it has {has} hours of history, and needs {needs}"
        rounded = {resource: round(amount) for resource, amount in amounts.items()}
        return Rise(lead=settings.lead, confidence=settings.confidence, amounts=rounded)

    def _at(self, resource: str, settings: Forecast, minute: int) -> float:
        rises = self._known.get((resource, settings))
        if rises is None or minute < rises.first_minute:
            computed, key = _computed.setdefault(self._history, {}), (self._weights[resource], settings)
            if key not in computed or minute < computed[key].first_minute:
                if (resource, minute) not in self._series:
                    self._series[resource, minute] = _summed(self._history, self._weights[resource], since=minute)
                computed[key] = _rises(self._series[resource, minute], settings, since=minute)
            rises = self._known[resource, settings] = computed[key]
        return float(rises.amounts[minute - rises.first_minute])


def _summed(history: History, weights: Weights, *, since: int) -> _Series:
    first = min(max(-(-history.start // MINUTE), since - MINUTES_USED), since)
    times = np.arange(first, history.end // MINUTE + 1) * MINUTE
    demand = np.zeros(len(times))
    for workload, weight in weights:
        demand += weight * np.maximum(history.series[workload].at(times), 0)
    return _Series(first, demand)


def _rises(series: _Series, settings: Forecast, *, since: int) -> _Rises:
    first, demand = series
    lead = max(round(settings.lead / MINUTE), 1)
    bounds = peak_bounds(demand, first_minute=first, lead=lead, confidence=settings.confidence, since=since - first)
    return _Rises(since, (bounds - demand)[since - first :])


def _online_shapes(context: PlanningContext, history: History) -> dict[str, Shape]:
    templates = pod_templates(context.state, history)
    online = {workload: pod for workload, pod in templates.items() if context.is_online_pod(pod)}
    return dict(zip(online, PodIndex(ClusterState({}), templates=list(online.values())).template_shapes, strict=True))


def pod_templates(state: ClusterState, history: History) -> Mapping[str, Pod]:
    """Return the pod that each workload of the history would add, if the cluster shows that."""
    return {workload: pod for workload, pod in _candidates(state) if workload in history.series}


def _candidates(state: ClusterState) -> Iterator[tuple[str, Pod]]:
    """The best comes last: a pod of the workload's largest group. A Deployment at zero has only its template."""
    yield from ((each.key, each.pod()) for each in state.all(DEPLOYMENTS))
    for group in sorted(state.pod_groups, key=lambda each: len(each.pods)):
        if (workload := workload_of(group.example)).kind in ("Deployment", "ReplicaSet", "StatefulSet"):
            yield workload.key, group.example.replica()
