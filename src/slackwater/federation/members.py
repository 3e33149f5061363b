"""A member as the planner sees it: its declaration, its FederatedCluster and what was read from it."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from slackwater.declaration.model import Cluster, Declaration
from slackwater.federation.marks import MEMBER_MARK, MemberMark
from slackwater.federation.plugins import running_plugins
from slackwater.federation.summary import Summary
from slackwater.federation.views import AUTOSCALERS, FederatedCluster
from slackwater.kube.annotations import decode_annotation
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import NAMESPACES, Kind
from slackwater.kube.pods import PODS
from slackwater.kube.state import ClusterState, Unreachable
from slackwater.kube.workloads import DEPLOYMENTS


def member_kinds(declaration: Declaration, cluster: Cluster) -> tuple[Kind[Any], ...]:
    """Deployments are read even when none is declared: one that has just left git must still be found."""
    plugin_kinds = [kind for plugin in running_plugins(declaration, cluster).values() for kind in plugin.kinds]
    return tuple(dict.fromkeys([NODES, PODS, NAMESPACES, DEPLOYMENTS, AUTOSCALERS, *plugin_kinds]))


@dataclass(frozen=True, kw_only=True)
class Member:
    cluster: Cluster
    state: ClusterState | Unreachable
    summary: Summary | None
    """`None` for a member that could not be read."""
    federated: FederatedCluster | None
    lent: Collection[str]

    @cached_property
    def name(self) -> str:
        return self.cluster.name

    @cached_property
    def mark(self) -> MemberMark | None:
        return (
            decode_annotation(self.federated.metadata.annotations.get(MEMBER_MARK), MemberMark)
            if self.federated
            else None
        )

    @cached_property
    def labels(self) -> Mapping[str, str]:
        """The labels that policies select by, as they will be once this plan is applied."""
        live = self.federated.metadata.labels if self.federated else {}
        ours, found = (self.mark.labels, self.mark.found) if self.mark else ({}, {})
        others = {key: value for key, value in live.items() if key not in ours}
        return others | {key: found[key] for key in ours if key in found} | self.cluster.labels

    @cached_property
    def namespaces(self) -> Collection[str]:
        """Empty where the snapshot lists none, which says nothing about which exist."""
        return self.state.by_key(NAMESPACES) if isinstance(self.state, ClusterState) else ()
