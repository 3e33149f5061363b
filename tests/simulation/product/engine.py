"""Stands in for Pulumi's engine: it takes the stack's lock, and calls the provider's handlers on a plan's goals."""

import os
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial
from types import SimpleNamespace

import msgspec

from pulumi_slackwater.protocol import ResourceType, encode_goal
from pulumi_slackwater.provider.handlers import HANDLERS, Operation
from slackwater.engine.handoff import Handoff
from slackwater.engine.runner import LockedError, StoppedError, UpdateError
from slackwater.errors import SlackwaterError
from slackwater.kube.api.client import client_for, read_cluster_id
from slackwater.kube.tide_pools import POOL_CRD, TIDE_POOL_CRDS, TIDE_POOLS
from slackwater.plan.model import Plan, written_declaration
from slackwater.report.preview import Preview
from slackwater.report.review import Review
from slackwater.report.text import render_text
from slackwater.tide.model.pool_object import pool_status
from slackwater.writers.delegation import WATCHER_SOCKET
from slackwater.writers.pool_object import PoolStatusGoal
from slackwater.writers.roles import apply_roles
from tests.simulation.histories.model import CLUSTER, STACK
from tests.simulation.runtime.kernel import KERNEL, Process

_SECONDS_TO_START = 2.0


@dataclass
class Update:
    plan: Plan
    process: Process
    began: float
    ended: float | None = None

    @cached_property
    def text(self) -> str:
        """The plan as `slackwater plan --detail` shows it."""
        return render_text(Review(self.plan), detail=True)


@dataclass
class Backend:
    """The stack's state and its lock, which outlive a run."""

    resources: dict[tuple[ResourceType, str], dict] = field(default_factory=dict)
    cluster_id: str = ""
    is_locked_by_another: bool = False
    updates: list[Update] = field(default_factory=list)
    previewed_at: float = -1.0

    @property
    def running(self) -> Update | None:
        """A killed run leaves its lock, which the next one releases."""
        last = self.updates[-1] if self.updates else None
        return last if last and last.ended is None and not last.process.is_dead else None


class Engine:
    has_project = True

    def __init__(
        self, backend: Backend, project: object = None, organization: str = "", should_stop: Callable | None = None
    ) -> None:
        self._backend = backend
        self._should_stop = should_stop or (lambda: False)
        self._cancelled = threading.Event()
        self._failures: list[str] = []

    def preview(self, handoff: Handoff) -> Preview:
        time.sleep(_SECONDS_TO_START)
        self._backend.previewed_at = KERNEL.now
        return Preview()

    def update(self, handoff: Handoff, environment: Mapping[str, str] = {}) -> None:
        time.sleep(_SECONDS_TO_START)
        if self._backend.is_locked_by_another or self._backend.running:
            raise LockedError(STACK, [])
        update = Update(handoff.plan, KERNEL.current.process, KERNEL.now)
        self._backend.updates.append(update)
        KERNEL.current.process.environment.update(environment)
        provider = threading.Thread(target=self._apply, args=[handoff])
        provider.start()
        while provider.is_alive():
            provider.join(1)
            if self._should_stop():
                self._cancelled.set()
        update.ended = KERNEL.now
        if self._cancelled.is_set():
            raise StoppedError("the run was cancelled")
        if self._failures:
            raise UpdateError(f"the update failed: {'; '.join(self._failures)}")

    def export_state(self, stack: str) -> dict:
        pins = {CLUSTER: f"{self._backend.cluster_id} at {CLUSTER}"} if self._backend.cluster_id else {}
        return {"deployment": {"resources": [{"outputs": {"clusterIds": pins}}]}}

    def prune_history(self, stack: str) -> None:
        """The stand-in keeps no history."""

    def _apply(self, handoff: Handoff) -> None:
        planned = handoff.plan.written.clusters[CLUSTER]
        cluster = written_declaration(handoff.declaration, handoff.plan).clusters[0]
        with self._step():
            self._backend.cluster_id = self._backend.cluster_id or read_cluster_id(client_for(CLUSTER))
        steps = [partial(self._apply_pool, pool, planned) for pool in cluster.pools]
        if planned.mid and cluster.colocation:
            steps.append(partial(self._write, ResourceType.MID_RESOURCES, CLUSTER, planned.mid.goal))
        threads = [threading.Thread(target=step) for step in steps]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        if not (self._failures or handoff.plan.is_reclaim_only):
            self._delete_all_but({CLUSTER, *(pool.name for pool in cluster.pools)})

    def _apply_pool(self, pool, planned) -> None:
        plan = planned.pools.get(pool.name)
        if not plan or plan.refusal:
            return
        achieved = self._write(ResourceType.NODE_ROLES, pool.name, plan.goal)
        pool_object = planned.pool_objects.get(pool.name)
        if not (achieved and pool_object):
            return
        status = PoolStatusGoal(pool=pool.name, status=pool_status(achieved.roles), pending=pool_object.needs_status)
        with self._step():
            if pool_object.changes:
                _apply_pool_object(pool, pool_object)
            self._write(ResourceType.POOL_STATUS, pool.name, status)

    def _write(self, kind: ResourceType, name: str, goal: msgspec.Struct) -> msgspec.Struct | None:
        """Like the provider's diff, skip a resource whose goal is its state."""
        handler = HANDLERS[kind]
        inputs = encode_goal(goal)
        state = self._backend.resources.get((kind, name))
        if inputs == state:
            return goal
        with self._step():
            previous = handler.decode(state) if state else None
            achieved = handler.apply(handler.decode(inputs), previous, self._operation(name))
            outputs = encode_goal(achieved)
            self._backend.resources[kind, name] = {key: outputs[key] for key in outputs if not key.startswith("__")}
            return achieved
        return None

    def _delete_all_but(self, names: set[str]) -> None:
        for (kind, name), state in list(self._backend.resources.items()):
            if name not in names:
                with self._step():
                    HANDLERS[kind].remove(HANDLERS[kind].decode(state), self._operation(name))
                    del self._backend.resources[kind, name]

    def _operation(self, name: str) -> Operation:
        engine = SimpleNamespace(Log=lambda request: print(request.message))
        return Operation(engine, name, self._cancelled, CLUSTER, ())

    @contextmanager
    def _step(self) -> Iterator[None]:
        try:
            yield
        except SlackwaterError as error:
            self._failures.append(str(error))


def _apply_pool_object(pool, planned) -> None:
    """Pulumi's Kubernetes provider applies these two."""
    client = client_for(CLUSTER)
    if planned.crd_annotations:
        metadata = POOL_CRD["metadata"] | {"annotations": planned.crd_annotations}
        client.apply(TIDE_POOL_CRDS.path(metadata["name"]), POOL_CRD | {"metadata": metadata})
    manifest = pool.manifest_with_defaults()
    metadata = manifest["metadata"] | {"annotations": planned.annotations}
    client.apply(TIDE_POOLS.path(pool.name), manifest | {"metadata": metadata})


class Delegation:
    """A call in place of the Unix socket over which the provider hands a drain to the watcher."""

    def __init__(self) -> None:
        self._clusters: Callable | None = None

    @contextmanager
    def serving_drains(self, clusters: Callable) -> Iterator[dict[str, str]]:
        self._clusters = clusters
        try:
            yield {WATCHER_SOCKET: os.devnull}
        finally:
            with suppress(KeyError):
                del KERNEL.current.process.environment[WATCHER_SOCKET]

    def delegate_roles(self, path: str, context: str, goal, reporter):
        live = self._clusters(context)
        return apply_roles(live.client, goal, reporter, live=live)
