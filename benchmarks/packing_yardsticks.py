"""What an integer solver lends, and what Katalyst's rule does."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
from ortools.sat.python import cp_model

from testkit.trace_pools import Fleet, least_allocated

_SCALE = 1_000_000


@dataclass(frozen=True)
class Lent:
    capacity: float
    evictions: int

    @property
    def percent(self) -> float:
        return self.capacity * 100


def solver(fleet: Fleet, *, seconds: float) -> Lent:
    """The most capacity in one step: a lent node's pods go wherever the solver likes, and the others stay."""
    model, free, counts = cp_model.CpModel(), fleet.free, Counter(fleet.pods)
    shapes, nodes = Counter(request for request, _ in fleet.pods), range(len(free))
    lent = [model.new_bool_var("") for _ in nodes]
    arrivals = {
        (shape, node): model.new_int_var(0, min(count, int(room)), "")
        for shape, count in shapes.items()
        for node in nodes
        if (room := min(has // asks for has, asks in zip(free[node], shape, strict=True) if asks)) > 0
    }
    for shape in shapes:
        leaving = sum(counts[shape, node] * lent[node] for node in nodes)
        model.add(sum(arrivals.get((shape, node), 0) for node in nodes) == leaving)
    for (node, row), has in np.ndenumerate(free):
        asked = sum(shape[row] * arrivals.get((shape, node), 0) for shape in shapes)
        model.add(asked <= int(has) * (1 - lent[node]))
    model.maximize(sum(round(share * _SCALE) * lent[node] for node, share in enumerate(fleet.capacity)))
    search = cp_model.CpSolver()
    search.parameters.max_time_in_seconds = seconds
    search.parameters.num_workers = 8  # fewer would leave out its neighbourhood searches
    if search.solve(model) not in (cp_model.OPTIMAL, cp_model.FEASIBLE):
        raise SystemExit(f"the solver found nothing in {seconds:g} s")
    chosen = np.array([search.boolean_value(each) for each in lent])
    return Lent(float(fleet.capacity[chosen].sum()), sum(int(chosen[node]) for _, node in fleet.pods))


def katalyst(fleet: Fleet) -> Lent:
    """Lend the least-used node, by bytes plus millicores, until that node's pods fit nowhere else."""
    free, pods, online, evictions = fleet.free, list(fleet.pods), list(range(len(fleet.sizes))), 0
    while len(online) > 1:
        used = fleet.sizes - free
        node = min(online, key=lambda each: used[each, 1] * 2**20 + used[each, 0])
        free[node] = -1
        leaving = [index for index, (_, host) in enumerate(pods) if host == node]
        for index in leaving:
            request = pods[index][0]
            if (target := least_allocated(request, free, fleet.sizes)) is None:
                return Lent(1 - float(fleet.capacity[online].sum()), evictions)
            free[target] -= request
            pods[index] = request, target
        online.remove(node)
        evictions += len(leaving)
    return Lent(1 - float(fleet.capacity[online].sum()), evictions)
