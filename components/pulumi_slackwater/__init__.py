"""Slackwater's Pulumi components. `Fleet` builds the others from a stack's files; each also works alone."""

from pulumi_slackwater.cnr_plugin import CnrPlugin
from pulumi_slackwater.federated_workload import FederatedWorkload
from pulumi_slackwater.fleet import Fleet
from pulumi_slackwater.member_cluster import MemberCluster
from pulumi_slackwater.mid_allocatable import MidAllocatable
from pulumi_slackwater.node_pool import NodePool

__all__ = ["CnrPlugin", "FederatedWorkload", "Fleet", "MemberCluster", "MidAllocatable", "NodePool"]
