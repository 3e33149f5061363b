"""Karpenter, which by default removes a node as soon as it is empty, as a lent node without offline work is."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

from slackwater.declaration.pools import Pool
from slackwater.doctor.findings import Check, Finding
from slackwater.kube.client import Client, ClusterError
from slackwater.kube.objects import Kind, Object, View
from slackwater.kube.pods import DO_NOT_DISRUPT
from slackwater.kube.selectors import has_labels
from slackwater.kube.state import ClusterState
from slackwater.wording import listed

NODE_POOL_LABEL = "karpenter.sh/nodepool"


class _Budget(View, frozen=True, kw_only=True):
    nodes: str = "10%"
    schedule: str | None = None
    reasons: tuple[str, ...] = ()

    @property
    def forbids_consolidation(self) -> bool:
        covers = not self.reasons or {"Empty", "Underutilized"} <= set(self.reasons)
        return self.nodes in ("0", "0%") and self.schedule is None and covers


class _Disruption(View, frozen=True, kw_only=True):
    consolidate_after: str = "0s"
    budgets: tuple[_Budget, ...] = ()


class _Spec(View, frozen=True, kw_only=True):
    replicas: int | None = None
    """Set on a NodePool of a fixed size."""
    disruption: _Disruption = _Disruption()


class _NodePool(Object, frozen=True, kw_only=True):
    spec: _Spec = _Spec()

    @property
    def keeps_idle_nodes(self) -> bool:
        disruption = self.spec.disruption
        closed = any(budget.forbids_consolidation for budget in disruption.budgets)
        return self.spec.replicas is not None or disruption.consolidate_after == "Never" or closed


NODE_POOLS = Kind(api_version="karpenter.sh/v1", name="NodePool", plural="nodepools", view=_NodePool, custom=True)


def with_karpenters_pools(client: Client, state: ClusterState) -> ClusterState:
    """No plan needs them, so they are left out where they cannot be read."""
    if any(NODE_POOL_LABEL in node.metadata.labels for node in state.nodes):
        with suppress(ClusterError):
            return ClusterState({**state.objects, NODE_POOLS: client.list(NODE_POOLS)}, unhealthy=state.unhealthy)
    return state


def check_karpenter(pools: Sequence[Pool], state: ClusterState) -> Iterator[Finding]:
    exposed: dict[str, list[str]] = {}
    for node in state.nodes:
        labels, is_held = node.metadata.labels, node.metadata.annotations.get(DO_NOT_DISRUPT) == "true"
        if NODE_POOL_LABEL in labels and not is_held and any(has_labels(labels, each.node_selector) for each in pools):
            exposed.setdefault(labels[NODE_POOL_LABEL], []).append(node.name)
    known = state.by_key(NODE_POOLS)
    for name, nodes in sorted(exposed.items()):
        if name in known and known[name].keeps_idle_nodes:
            yield Check.AUTOSCALER.advice(
                f"Karpenter may order a node in its NodePool {name} for pods that a reclaim is about to serve",
                "give that NodePool `limits` at its present size",
            )
            continue
        unread = "" if name in known else ", which could not be read,"
        yield Check.AUTOSCALER.fault(
            f"Karpenter's NodePool {name}{unread} may remove an idle lent node, which then cannot be reclaimed: "
            f"{listed(nodes)}",
            "take those nodes out of the tide pool, or turn consolidation off:\n"
            f"kubectl patch nodepools.karpenter.sh {name} --type=merge "
            """-p '{"spec": {"disruption": {"consolidateAfter": "Never"}}}'""",
        )
