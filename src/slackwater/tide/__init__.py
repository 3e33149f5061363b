"""Tide pools: which nodes to lend to offline work, and which to reclaim. No I/O, no clock and no Pulumi."""

from slackwater.tide.explain import explain_node
from slackwater.tide.planner import KINDS, plan_tide
from slackwater.tide.recheck import Eviction, Recheck, recheck, room_needed
from slackwater.tide.results import Action, Held, Move, PoolPlan, RolesGoal, Step
from slackwater.tide.roles import Role

__all__ = [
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
    "plan_tide",
    "recheck",
    "room_needed",
]
