"""A digest of all that decides how much a cluster can lend, but for where each online pod happens to run.

Each loan leaves it in the node's mark. While it still matches, the cluster is as that plan left it, and nothing more is
drained: such a gain would come only from how the scheduler shuffled the pods, and would evict some of them again.
"""

from collections import Counter
from collections.abc import Collection

from slackwater.changes import digest
from slackwater.declaration.pools import is_offline
from slackwater.kube.nodes import Node
from slackwater.tide.lend.simulation import Outcome
from slackwater.tide.model.marks import FENCE
from slackwater.tide.model.pods import belongs_to_node
from slackwater.tide.model.roles import Role, label_keys
from slackwater.tide.state.context import Scene
from slackwater.tide.state.pools import Member

AT_REST = "neither the pods nor the nodes have changed since the last loans, and a settled pool is not drained again"


def is_at_rest(scene: Scene, outcome: Outcome) -> bool:
    """`outcome` lends nothing."""
    recorded = {member.mark.situation for member in scene.members.values() if member.mark} - {""}
    return bool(recorded) and situation(scene, outcome) in recorded


def situation(scene: Scene, outcome: Outcome) -> str:
    """As it will be once the drafts are applied."""
    keys = [draft.pool.keys for draft in scene.drafts]
    ours = {FENCE}.union(*map(label_keys, keys), *(each.taint_keys for each in keys))
    receivers = {target for targets in outcome.replay.targets for target in targets}
    members = [_member(scene, scene.members[node], is_receiver=node in receivers) for node in sorted(scene.members)]
    nodes = [_node(node, ours) for node in scene.state.nodes]
    sizes = scene.census.allocatable[[*scene.rows, scene.census.rows["pods"]]].tolist()
    return digest(([(draft.pool, draft.windows) for draft in scene.drafts], members, nodes, sizes, _work(scene)))


def _node(node: Node, ours: Collection[str]) -> object:
    labels = {key: value for key, value in node.metadata.labels.items() if key not in ours}
    taints = [taint for taint in node.spec.taints if taint.key not in ours]
    return node.name, labels, taints, node.ready, node.spec.unschedulable


def _member(scene: Scene, member: Member, *, is_receiver: bool) -> object:
    node = member.index
    if not member.role.serves_online:
        lacks_taint = scene.needs_taint(member) and not member.drained
        return member.role, lacks_taint, lacks_taint and bool(scene.hold(member))
    is_held = bool(scene.draft_of[node].rails.cooldown if member.ends_offline_work else scene.hold(member))
    taken = scene.fixed[scene.rows, node] + (0 if member.ends_offline_work else scene.offline_work[scene.rows, node])
    is_busy = is_receiver or bool(scene.tenants[node].movers)
    return member.role, member.role is Role.ONLINE and is_held, is_busy, taken.tolist()


def _work(scene: Scene) -> Counter[str]:
    """How many pods of each kind compete for online room. Their names change with every eviction."""
    counts: Counter[str] = Counter()
    for family in scene.census.families:
        pod, shape = family.pods[0], family.shape
        if not (belongs_to_node(pod) or any(is_offline(pod, draft.pool.keys) for draft in scene.drafts)):
            kind = shape.namespace, pod.metadata.controller, shape.labels, shape.spec, shape.terminating
            counts[digest(kind)] += len(family.pods)
    return counts
