"""Cuts a Mid plan down to its withdrawals."""

from msgspec.structs import replace

from slackwater.kube.nodes import NODES
from slackwater.kube.state import ClusterState
from slackwater.mid.marks import Published
from slackwater.mid.results import MidPlan


def withdrawals(plan: MidPlan, state: ClusterState, *, only_marked: bool = False) -> MidPlan:
    """With `only_marked`, values that the stack did not write are left alone too."""
    nodes = state.by_key(NODES)
    live = {write.node: Published.on(nodes[write.node]) for write in plan.goal.pending}
    withdrawn = {
        node
        for node, published in live.items()
        if published.values and node not in plan.goal.nodes and (published.mark or not only_marked)
    }
    left = {node: published.values for node, published in live.items() if node not in withdrawn}
    kept = {node: values for node, planned in plan.goal.nodes.items() if (values := left.get(node, planned))}
    return replace(
        plan,
        nodes=plan.nodes | left,
        changes=tuple(change for change in plan.changes if change.name in withdrawn),
        is_retreat=True,
        goal=replace(
            plan.goal, nodes=kept, pending=tuple(each for each in plan.goal.pending if each.node in withdrawn)
        ),
    )
