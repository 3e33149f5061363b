"""The writer behind each type of resource."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic

from pulumi_slackwater.protocol import GoalT, ResourceType
from pulumi_slackwater.provider.operation import Operation
from slackwater.federation import MemberGoal, WorkloadGoal
from slackwater.mid import MidGoal
from slackwater.tide import RolesGoal
from slackwater.writers.member import apply_member, release_member
from slackwater.writers.member_clients import client_for
from slackwater.writers.mid import apply_mid, withdraw_mid
from slackwater.writers.pool_object import PoolStatusGoal, remove_pool_object, write_pool_status
from slackwater.writers.release import release_pool
from slackwater.writers.roles import apply_roles
from slackwater.writers.workload import apply_workload, remove_workload


@dataclass(frozen=True)
class Handler(Generic[GoalT]):
    goal: type[GoalT]
    apply: Callable[[GoalT, GoalT | None, Operation], GoalT]
    """Takes the goal and what was last achieved, and returns what is achieved now."""
    remove: Callable[[GoalT, Operation], None]


def _apply_roles(goal: RolesGoal, _: RolesGoal | None, run: Operation) -> RolesGoal:
    return apply_roles(client_for(run.context), goal, run, neighbours=run.neighbours)


def _apply_pool_status(goal: PoolStatusGoal, _: PoolStatusGoal | None, run: Operation) -> PoolStatusGoal:
    write_pool_status(client_for(run.context), goal)
    return goal


HANDLERS: dict[str, Handler[Any]] = {
    ResourceType.NODE_ROLES: Handler(
        RolesGoal,
        apply=_apply_roles,
        remove=lambda goal, run: release_pool(client_for(run.context), goal, run),
    ),
    ResourceType.POOL_STATUS: Handler(
        PoolStatusGoal,
        apply=_apply_pool_status,
        remove=lambda goal, run: remove_pool_object(client_for(run.context), goal.pool),
    ),
    ResourceType.MID_RESOURCES: Handler(
        MidGoal,
        apply=lambda goal, _, run: apply_mid(client_for(run.context), goal, progress=run.progress),
        remove=lambda goal, run: withdraw_mid(client_for(run.context), goal),
    ),
    ResourceType.MEMBER_STATUS: Handler(
        MemberGoal,
        apply=lambda goal, previous, run: apply_member(goal, previous=previous, progress=run.progress),
        remove=lambda goal, _: release_member(goal),
    ),
    ResourceType.DEPLOYMENTS: Handler(
        WorkloadGoal,
        apply=lambda goal, previous, run: apply_workload(goal, previous=previous, progress=run.progress, warn=run.warn),
        remove=lambda goal, _: remove_workload(goal),
    ),
}
