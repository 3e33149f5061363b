"""Member clusters, their resource plugins, and how workloads' replicas are split among them."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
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

_MODULES = ("goals", "results", "views", "members", "explanation", "planner")


def __getattr__(name: str) -> object:
    """Import on first use, so that `validate`, which needs only the plugins' names, does not pay for the planner."""
    if name not in __all__:
        raise AttributeError(name)
    modules = (import_module(f"{__name__}.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))
