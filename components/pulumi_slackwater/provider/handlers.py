"""Maps each resource type to the writer that applies and removes it."""

import contextlib
import os
import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Generic

import grpc
from msgspec.structs import replace
from pulumi.runtime.proto import engine_pb2, engine_pb2_grpc

from pulumi_slackwater.protocol import (
    GoalT,
    ResourceType,
    decode_applications,
    decode_goal,
    encode_applications,
    encode_goal,
)
from pulumi_slackwater.provider.properties import Secret
from slackwater.engine.stored_applications import OWN_RESOURCE, RELEASED, decode_stored
from slackwater.federation.model.plan import ApplicationsGoal, MemberGoal
from slackwater.kube.api.client import client_for
from slackwater.kube.manifests import conceal
from slackwater.mid.plan import MidGoal
from slackwater.tide.model.plan import RolesGoal
from slackwater.writers.applications import apply_applications, remove_applications
from slackwater.writers.delegation import WATCHER_SOCKET, delegate_roles
from slackwater.writers.member import apply_member, release_member
from slackwater.writers.mid import apply_mid, withdraw_mid
from slackwater.writers.pool_object import PoolStatusGoal, remove_pool_object, write_pool_status
from slackwater.writers.roles import apply_roles, release_pool


@dataclass(frozen=True)
class Operation:
    """What a writer is given for one resource's create, update or delete. Safe to use from any thread."""

    engine: engine_pb2_grpc.EngineStub
    urn: str
    cancelled: threading.Event
    context: str
    """The kubeconfig context, for resources that lie in one cluster."""
    neighbours: Sequence[str]
    """The contexts of the stack's other clusters with pools, for a resource that drains."""

    def progress(self, message: str) -> None:
        self._log(engine_pb2.INFO, message, ephemeral=True)

    def warn(self, message: str) -> None:
        self._log(engine_pb2.WARNING, message)

    def _log(self, severity: engine_pb2.LogSeverity.ValueType, message: str, *, ephemeral: bool = False) -> None:
        # A dead engine must not stop a writer from removing its fences.
        with contextlib.suppress(grpc.RpcError):
            self.engine.Log(
                engine_pb2.LogRequest(severity=severity, message=message, urn=self.urn, ephemeral=ephemeral)
            )


@dataclass(frozen=True)
class Handler(Generic[GoalT]):
    goal: type[GoalT]
    apply: Callable[[GoalT, GoalT | None, Operation], GoalT]
    """Takes the goal and what was last achieved, and returns what is achieved now."""
    remove: Callable[[GoalT, Operation], None]

    def decode(self, properties: Mapping[str, Any]) -> GoalT:
        return decode_goal(properties, self.goal)

    def encode(self, achieved: GoalT) -> dict[str, Any]:
        encoded: dict[str, Any] = conceal(encode_goal(achieved), Secret)
        return encoded


class _ApplicationsHandler(Handler[ApplicationsGoal]):
    def decode(self, properties: Mapping[str, Any]) -> ApplicationsGoal:
        return decode_applications(properties)

    def encode(self, achieved: ApplicationsGoal) -> dict[str, Any]:
        return encode_applications(achieved, Secret)


class _OwnResourceHandler(Handler[ApplicationsGoal]):
    """Such a resource is only ever released, or destroyed with its Deployment before it has been."""

    def decode(self, properties: Mapping[str, Any]) -> ApplicationsGoal:
        goal = decode_stored(OWN_RESOURCE, properties)
        return replace(goal, only=next(iter(goal.objects), ""))

    def encode(self, achieved: ApplicationsGoal) -> dict[str, Any]:
        return {RELEASED: True}


def _remove_applications(goal: ApplicationsGoal, run: Operation) -> None:
    remove_applications(goal, progress=run.progress, warn=run.warn)


def _apply_roles(goal: RolesGoal, _: RolesGoal | None, run: Operation) -> RolesGoal:
    if goal.waits_for_pods and (socket := os.environ.get(WATCHER_SOCKET)):
        return delegate_roles(socket, run.context, goal, run)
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
    ResourceType.DEPLOYMENTS: _OwnResourceHandler(
        ApplicationsGoal, apply=lambda goal, *_: goal, remove=_remove_applications
    ),
    ResourceType.APPLICATIONS: _ApplicationsHandler(
        ApplicationsGoal,
        apply=lambda goal, previous, run: apply_applications(
            goal, previous=previous, progress=run.progress, warn=run.warn
        ),
        remove=_remove_applications,
    ),
}
