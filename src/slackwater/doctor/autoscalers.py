"""Checks that Cluster Autoscaler and Karpenter are set up to coexist with tide pools.

Both remove idle nodes, and a lent node without offline work is idle. Cluster Autoscaler also uses an existing node,
with its labels and taints, as the template for its node group.
"""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import datetime

from slackwater.declaration.pools import Pool
from slackwater.doctor.controllers import Controller, find_controllers
from slackwater.doctor.findings import Check, Finding
from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.kinds import LEASES
from slackwater.kube.objects import Kind, Object, View
from slackwater.kube.pods import DO_NOT_DISRUPT
from slackwater.kube.selectors import has_labels
from slackwater.kube.state import ClusterState
from slackwater.text import listed
from slackwater.tide.model.marks import FENCE

NODE_POOL_LABEL = "karpenter.sh/nodepool"
SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
_NAME = "cluster-autoscaler"
_STATUS_PREFIX = "status-taint.cluster-autoscaler.kubernetes.io/"


class _Budget(View):
    nodes: str = "10%"
    schedule: str | None = None
    reasons: tuple[str, ...] = ()

    @property
    def forbids_consolidation(self) -> bool:
        covers = not self.reasons or {"Empty", "Underutilized"} <= set(self.reasons)
        return self.nodes in ("0", "0%") and self.schedule is None and covers


class _Disruption(View):
    consolidate_after: str = "0s"
    budgets: tuple[_Budget, ...] = ()


class _Spec(View):
    replicas: int | None = None
    """Set on a NodePool of a fixed size."""
    disruption: _Disruption = _Disruption()


class _NodePool(Object):
    spec: _Spec = _Spec()

    @property
    def keeps_idle_nodes(self) -> bool:
        disruption = self.spec.disruption
        closed = any(budget.forbids_consolidation for budget in disruption.budgets)
        return self.spec.replicas is not None or disruption.consolidate_after == "Never" or closed


NODE_POOLS = Kind(api_version="karpenter.sh/v1", name="NodePool", plural="nodepools", view=_NodePool, custom=True)


def check_autoscaler(pools: Sequence[Pool], state: ClusterState, *, now: datetime) -> Iterator[Finding]:
    autoscalers = list(find_controllers(state, _NAME))
    # A cloud provider's autoscaler has no Deployment in the cluster. Only its leader election Lease shows it.
    leased = any(lease.name == _NAME and lease.is_held(now) for lease in state.all(LEASES))
    if not pools or not (autoscalers or leased):
        return
    taints = (taint for pool in pools for taint in pool.keys.taints)
    keys = sorted({FENCE, *(taint.key for taint in taints if not taint.key.startswith(_STATUS_PREFIX))})
    if not autoscalers or any(each.values("scale-down-enabled")[-1:] != ["false"] for each in autoscalers):
        yield from _removable_nodes(pools, state)
    for autoscaler in autoscalers:
        yield from _flag_findings(autoscaler, keys)
    if not autoscalers:
        yield Check.AUTOSCALER.advice(
            "a cluster autoscaler holds its lease, but its flags cannot be read, and it may copy our taints",
            f"have it run with {_status_flags(keys)}, or name the pools' taints {_STATUS_PREFIX}…",
        )
    yield Check.AUTOSCALER.advice(
        "the autoscaler copies a node's labels into its group's template, and no flag removes them: "
        "where it copied a lent node, it adds none for online pods, and may add some for offline pods",
        "give the pools' node groups a fixed size, and let a group outside the pools grow",
    )


def with_karpenter_pools(client: Client, state: ClusterState) -> ClusterState:
    """Add Karpenter's NodePools if they are readable. No plan needs them, so a failure is not an error."""
    if any(NODE_POOL_LABEL in node.metadata.labels for node in state.nodes):
        with suppress(ClusterError):
            return state.replacing({NODE_POOLS: client.list(NODE_POOLS)})
    return state


def check_karpenter(pools: Sequence[Pool], state: ClusterState) -> Iterator[Finding]:
    exposed: dict[str, list[str]] = {}
    for node in state.nodes:
        labels, is_protected = node.metadata.labels, node.metadata.annotations.get(DO_NOT_DISRUPT) == "true"
        if (
            NODE_POOL_LABEL in labels
            and not is_protected
            and any(has_labels(labels, each.node_selector) for each in pools)
        ):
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


def _removable_nodes(pools: Sequence[Pool], state: ClusterState) -> Iterator[Finding]:
    for pool in pools:
        nodes = (node for node in state.nodes if has_labels(node.metadata.labels, pool.node_selector))
        if exposed := [node.name for node in nodes if node.metadata.annotations.get(SCALE_DOWN_DISABLED) != "true"]:
            selector = ",".join(f"{key}={value}" for key, value in pool.node_selector.items())
            yield Check.AUTOSCALER.fault(
                f"the autoscaler may remove an idle lent node of the pool {pool.name}, "
                f"which then cannot be reclaimed: {listed(exposed)}",
                "annotate them, and have their node group annotate new ones:\n"
                f"kubectl annotate nodes --overwrite -l {selector} {SCALE_DOWN_DISABLED}=true",
            )


def _flag_findings(autoscaler: Controller, keys: Sequence[str]) -> Iterator[Finding]:
    subject = f"the autoscaler {autoscaler.deployment}"
    startup = {*autoscaler.values("startup-taint"), *autoscaler.values("ignore-taint")}
    prefixes = tuple(autoscaler.values("startup-taint-prefix"))
    if unready := [key for key in keys if key in startup or key.startswith(prefixes)]:
        yield Check.AUTOSCALER.fault(
            f"{subject} takes {listed(unready)} for a startup taint, so it counts such nodes as unready, "
            "and stops working when many are",
            "take that out of --startup-taint, --startup-taint-prefix and --ignore-taint; --status-taint is for this",
        )
    if copied := [key for key in keys if key not in autoscaler.values("status-taint")]:
        yield Check.AUTOSCALER.fault(
            f"{subject} can copy our taints into a group's template, and then adds no node there for pods that "
            "do not tolerate them",
            f"run it with {_status_flags(copied)}",
        )
    if autoscaler.values("new-pod-scale-up-delay")[-1:] in ([], ["0"], ["0s"]):
        yield Check.AUTOSCALER.advice(
            f"{subject} orders nodes at once for pods that a reclaim is about to serve",
            "run it with --new-pod-scale-up-delay=1m",
        )
    if autoscaler.values("balance-similar-node-groups")[-1:] == ["true"] and not autoscaler.values("balancing-label"):
        yield Check.AUTOSCALER.advice(
            f"{subject} balances groups whose labels and capacity match, which roles and Mid values undo",
            "name the labels that make groups alike with --balancing-label",
        )


def _status_flags(keys: Sequence[str]) -> str:
    return " ".join(f"--status-taint={key}" for key in keys)
