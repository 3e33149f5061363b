"""Histories that are written out, for what takes longer than the generator's do."""

from tests.simulation.histories.model import Commit, Event, History, Node, Workload

SCALE_UPS = 15
_SECONDS_BETWEEN_SCALE_UPS = 300


def _behind_a_gateway(latency: float) -> History:
    """Every request is slow for good, and each scale-up needs a reclaim."""
    seconds = (SCALE_UPS + 1) * _SECONDS_BETWEEN_SCALE_UPS
    events = [Event(100, "slow_down", {"latency": latency, "seconds": seconds})]
    for at in range(_SECONDS_BETWEEN_SCALE_UPS, seconds, _SECONDS_BETWEEN_SCALE_UPS):
        events.append(Event(at, "scale", {"workload": "web", "replicas": 2}))
        events.append(Event(at + 60, "scale", {"workload": "web", "replicas": 1}))
    nodes = tuple(Node(f"n{number}") for number in range(3))
    commit = Commit({"headroom": "0%", "surviveNodeLoss": False, "cooldown": "0s"})
    return History(0, nodes, (Workload("web", "Deployment", 1, cpu=6),), commit, "watch", 60, seconds, tuple(events))


WRITTEN = {f"gateway-{latency}": _behind_a_gateway(latency) for latency in (0.5, 1.2, 5)}
