"""Sorts the unbound pods by what they ask of the pools."""

from collections.abc import Sequence
from datetime import datetime

from slackwater.declaration.sides import is_offline
from slackwater.kube.pods import Pod
from slackwater.kube.state import ClusterState
from slackwater.scheduling import Census, Family
from slackwater.scheduling.census import UNBOUND
from slackwater.tide.drafts import Draft
from slackwater.tide.pod_types import is_overdue, wants_room


class Queue:
    def __init__(self, state: ClusterState, census: Census, drafts: Sequence[Draft], *, now: datetime) -> None:
        self.online: list[Family] = []
        """Online pods that need a node. A loan leaves them their room."""
        self.demand: list[Family] = []
        """Those of them that the scheduler has refused. Nodes are reclaimed for these."""
        self.offline: list[Family] = []
        """Offline pods that the scheduler has refused."""
        self.nominated: list[tuple[Family, int]] = []
        """Pods for which preemption is making room on a node."""
        self.obstructed: list[tuple[Family, str]] = []
        """Online pods that no node can take, and why."""
        offline_nodes = {each.node.name for draft in drafts for each in draft.members if not each.role.serves_online}

        def has_nomination(pod: Pod) -> bool:
            node = pod.status.nominated_node_name
            is_usable = node in census.node_index and node not in offline_nodes
            return is_usable and not any(is_overdue(victim, now) for victim in state.pods_on(node))

        for family in (each for each in census.families if each.nodes[0] == UNBOUND and not each.shape.terminating):
            pod = family.pods[0]
            if any(is_offline(pod, draft.pool.keys) for draft in drafts):
                self.offline += [family] if pod.refusal and not census.storage.needs(pod).obstacle else []
            elif has_nomination(pod):
                self.nominated.append((family, census.node_index[pod.status.nominated_node_name]))
            elif not wants_room(pod):
                continue
            elif obstacle := census.storage.needs(pod).obstacle:
                self.obstructed.append((family, obstacle))
            else:
                self.online.append(family)
                self.demand += [family] if pod.refusal else []
