"""Short histories that also run on the sandbox. As a program, this prints the stand-in's state after each step.

They are symmetrical, so that it does not matter how a scheduler breaks a tie.
"""

import json
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.simulation.checks.nodes import is_fenced, is_lent
from tests.simulation.cluster.objects import (
    Json,
    controller_of,
    is_ready,
    is_terminating,
    is_unschedulable,
    namespace_of,
    uid_of,
)
from tests.simulation.histories.model import Commit, Event, History, Node, Workload
from tests.simulation.runtime.kernel import KERNEL

_RAILS = {"surviveNodeLoss": False, "maxDrainsPerRun": "100%"}
_PERIOD = 120
UP = "up"


def _history(nodes: int, workloads: list[Workload], *events: Event, seconds: int, **rails: object) -> History:
    in_pool = tuple(Node(f"n{number}") for number in range(nodes))
    return History(0, in_pool, tuple(workloads), Commit(_RAILS | rails), UP, _PERIOD, seconds, events)


HISTORIES = {
    "a surge, a loan and a reclaim": _history(
        4,
        [
            Workload("web", "Deployment", 3, cpu=3, start_seconds=1, stop_seconds=0, service_selects_revision=True),
            Workload("batch", "Batch", 2, cpu=5, start_seconds=0, stop_seconds=0),
        ],
        Event(100, "scale", {"workload": "web", "replicas": 7}),
        seconds=200,
    ),
    "evictions under budgets": _history(
        3,
        [
            Workload("db", "StatefulSet", 3, cpu=0.5, start_seconds=0, stop_seconds=0, budget=("minAvailable", 2)),
            Workload("api", "Deployment", 3, start_seconds=0, stop_seconds=0, budget=("maxUnavailable", 1)),
        ],
        seconds=100,
        minOnlineNodes=2,
    ),
    "a surged pod's Deployment is scaled to 0": _history(
        2,
        [Workload("model", "Deployment", 2, start_seconds=3600, stop_seconds=0)],
        Event(100, "scale", {"workload": "model", "replicas": 0}),
        seconds=110,
        drainTimeout="3s",
    ),
}


def steps(history: History) -> list[Event]:
    """The events and the runs of `pulumi up`, in order."""
    runs = (Event(at, UP) for at in range(1, int(history.seconds), _PERIOD))
    return sorted([*runs, *history.events], key=lambda step: step.at)


def describe(nodes: list[Json], pods: list[Json], budgets: list[Json], first_uids: set[str]) -> dict[str, int]:
    """Count the nodes and pods in each state, without their names."""
    counts = Counter("lent" if is_lent(node) else "fenced" if is_fenced(node) else "online" for node in nodes)
    for pod in pods:
        age = "first" if uid_of(pod) in first_uids else "later"
        counts[f"{namespace_of(pod)}: {age} pods of a {(controller_of(pod) or {}).get('kind')}, {_state(pod)}"] += 1
    for budget in budgets:
        counts[f"{namespace_of(budget)}: disruptions allowed"] = budget["status"]["disruptionsAllowed"]
    return dict(sorted(counts.items()))


def _state(pod: Json) -> str:
    if is_terminating(pod):
        return "terminating"
    if is_unschedulable(pod):
        return "unschedulable"
    return "ready" if is_ready(pod) else "starting"


def _simulate(history: History, scratch: Path) -> list[dict[str, int]]:
    from tests.simulation.runner import World

    world = World(history, scratch)
    store = world.cluster.store
    first_uids = set()
    states = []

    def note() -> None:
        states.append(describe(*map(store.all, ("nodes", "pods", "poddisruptionbudgets")), first_uids))

    KERNEL.call_later(-KERNEL.now, lambda: first_uids.update(map(uid_of, store.all("pods"))))
    for end in (*(step.at for step in steps(history)[1:]), history.seconds):
        KERNEL.call_later(end - 1 - KERNEL.now, note)
    world.run()
    return states


if __name__ == "__main__":
    with TemporaryDirectory(prefix="simulation-") as folder:
        print(json.dumps({name: _simulate(history, Path(folder)) for name, history in HISTORIES.items()}, indent=1))
