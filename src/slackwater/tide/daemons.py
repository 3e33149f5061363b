"""The DaemonSet pods that a lent node lacks, and will get when it is reclaimed."""

from collections import defaultdict

import numpy as np

from slackwater.declaration.sides import is_daemon
from slackwater.kube.pods import Pod
from slackwater.kube.state import ClusterState
from slackwater.kube.workloads import DAEMON_SETS
from slackwater.scheduling import Census, NodeTable
from slackwater.scheduling.arrays import Mask, mask_of
from slackwater.scheduling.census import UNBOUND
from slackwater.scheduling.layout import Batch


def take_census(state: ClusterState) -> Census:
    """A census that also has a shape for each DaemonSet's next pod."""
    return Census(state, templates=[each.pod() for each in state.all(DAEMON_SETS)])


def returning_daemons(state: ClusterState, census: Census, reclaimed: NodeTable, *, lent: Mask) -> list[Batch]:
    """`reclaimed` shows the `lent` nodes with the labels and taints of online ones."""
    present: dict[tuple[str, str], list[int]] = defaultdict(list)
    for family in census.families:
        if is_daemon(pod := family.pods[0]) and (owner := pod.metadata.controller) and not family.shape.terminating:
            nodes = family.nodes if family.nodes[0] != UNBOUND else _destination(pod, census)
            present[pod.metadata.namespace, owner.name] += nodes
    batches: list[Batch] = []
    for daemon_set, shape in zip(state.all(DAEMON_SETS), census.template_shapes, strict=True):
        running = mask_of(present[daemon_set.metadata.namespace, daemon_set.name], reclaimed.size)
        batches.append((shape, np.flatnonzero(lent & ~running & reclaimed.admission(shape).admitted).tolist()))
    return batches


def _destination(pod: Pod, census: Census) -> list[int]:
    """A DaemonSet names the node of an unbound pod in the pod's node affinity."""
    terms = pod.spec.required_nodes.node_selector_terms if pod.spec.required_nodes else ()
    names = (name for term in terms for field in term.match_fields for name in field.values)
    return [census.node_index[name] for name in names if name in census.node_index]
