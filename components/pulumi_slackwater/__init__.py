"""Slackwater's Pulumi components and resource provider.

`Fleet` plans a stack once and builds the other components, each of which also works alone. A component registers its
part of the plan as the inputs of `resources`, in the format of `protocol`, and `provider` calls the writers on them.
`run` has what all components share in a run, `state` reads Pulumi's earlier state, and `policies` is the policy pack.
"""

from pulumi_slackwater.cnr_plugin import CnrPlugin
from pulumi_slackwater.federated_workload import FederatedWorkload
from pulumi_slackwater.fleet import Fleet
from pulumi_slackwater.member_cluster import MemberCluster
from pulumi_slackwater.mid_allocatable import MidAllocatable
from pulumi_slackwater.node_pool import NodePool

__all__ = ["CnrPlugin", "FederatedWorkload", "Fleet", "MemberCluster", "MidAllocatable", "NodePool"]
