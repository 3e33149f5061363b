"""Member clusters, their resource plugins, and how workloads' replicas are split among them."""

from slackwater.federation.explanation import explain_workload
from slackwater.federation.goals import MemberGoal, Resources, WorkloadGoal
from slackwater.federation.members import member_kinds
from slackwater.federation.planner import plan_federation
from slackwater.federation.results import FederationPlan, MemberPatch, MemberPlan, WorkloadPlan
from slackwater.federation.views import FEDERATED_CLUSTERS, HOST_KINDS

__all__ = [
    "FEDERATED_CLUSTERS",
    "HOST_KINDS",
    "FederationPlan",
    "MemberGoal",
    "MemberPatch",
    "MemberPlan",
    "Resources",
    "WorkloadGoal",
    "WorkloadPlan",
    "explain_workload",
    "member_kinds",
    "plan_federation",
]
