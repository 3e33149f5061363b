"""Tide pools: which nodes to lend to offline work, and which to reclaim. No I/O, no clock and no Pulumi."""

from slackwater.tide.demand import room_needed
from slackwater.tide.explain import explain_node, explain_pods
from slackwater.tide.planner import FOR_LOANS, FOR_PRECISION, KINDS, plan_tide
from slackwater.tide.recheck import Eviction, Recheck, recheck
from slackwater.tide.results import Action, Held, Move, PoolPlan, RolesGoal, Step
from slackwater.tide.retreat import plan_tide_retreat
from slackwater.tide.roles import Role

__all__ = [
    "FOR_LOANS",
    "FOR_PRECISION",
    "KINDS",
    "Action",
    "Eviction",
    "Held",
    "Move",
    "PoolPlan",
    "Recheck",
    "Role",
    "RolesGoal",
    "Step",
    "explain_node",
    "explain_pods",
    "plan_tide",
    "plan_tide_retreat",
    "recheck",
    "room_needed",
]
