"""Evicts online pods from a node that stays online, for a waiting pod that can use no other.

It needs no fence: the replacements are scheduled while the evicted pods still hold their room.
"""

from datetime import UTC, datetime

from msgspec.structs import replace

from slackwater.kube.client import Client, ClusterError
from slackwater.kube.live import read_state
from slackwater.kube.nodes import Node
from slackwater.tide import KINDS, RolesGoal
from slackwater.tide.edits import NodeEdit
from slackwater.tide.marks import MARK, read_mark
from slackwater.tide.recheck import recheck_room
from slackwater.wording import listed
from slackwater.writers.events import NodeEvent, record_events
from slackwater.writers.eviction import NO_LONGER_THAT_POD, evict, is_about_the_pod
from slackwater.writers.node_edits import edit_nodes
from slackwater.writers.reporter import Reporter


def make_room(client: Client, goal: RolesGoal, reporter: Reporter) -> None:
    steps, now = {step.node: step for step in goal.pending if step.makes_room}, datetime.now(UTC)
    if not steps or reporter.cancelled.is_set():
        return
    evictions = recheck_room(read_state(client, KINDS), goal, now=now)
    if later := sorted(steps.keys() - evictions.keys()):
        reporter.warn(
            f"no pod is evicted from {listed(later)} in this run: their places are not free yet, or no pod waits"
        )

    def note(node: Node) -> NodeEdit | None:
        if not (mark := read_mark(node)):
            return None
        encoded = replace(mark, made_room_at=now).encode()
        return NodeEdit(labels={}, annotations={MARK: encoded}, remove_taints=(), add_taints=())

    # The mark comes first, so that no failure leads to a second round of evictions for the same pod.
    noted = edit_nodes(client, list(evictions), note).written
    for pod in (pod for name in noted for pod in evictions[name]):
        try:
            evict(client, pod)
        except ClusterError as error:
            if not is_about_the_pod(error):
                raise
            if error.status not in NO_LONGER_THAT_POD:
                reporter.warn(f"the eviction of {pod.key} is refused: {error.cause}")
    record_events(client, (NodeEvent(node, "MadeRoom", steps[name].reason) for name, node in noted.items()), reporter)
