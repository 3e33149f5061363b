"""Reads the API servers' logs, tells each write to the checks with the update that made it, and tells the story."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from tests.simulation.applications.histories.manifests import WORKLOADS, Key, application_of, declared, image_of, key_of
from tests.simulation.applications.histories.model import Application, Commit
from tests.simulation.checks.findings import BaseAudit, BaseCheck
from tests.simulation.cluster.objects import Json, annotations_of, name_of
from tests.simulation.cluster.server import Request
from tests.simulation.cluster.store import Change
from tests.simulation.runtime.kernel import KERNEL, Process

if TYPE_CHECKING:
    from tests.simulation.applications.member.cluster import MemberCluster
    from tests.simulation.applications.world import World
    from tests.simulation.product.processes import Outcome


@dataclass
class Run:
    """One update."""

    number: int
    commit: Commit
    process: Process
    began: float
    printed: str
    """What its process printed since its last update."""
    plan: object
    writes: list["Write"] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)

    @property
    def is_unattended(self) -> bool:
        return self.process.name == "watch"

    @property
    def declared(self) -> dict[Key, Json]:
        return declared(self.commit)

    @cached_property
    def planned(self) -> dict[str, Json]:
        """The plan of each object, as in a saved plan."""
        return msgspec.json.decode(msgspec.json.encode(self.plan.objects))


class Write(NamedTuple):
    """A change that Slackwater has made to an application's object."""

    cluster: "MemberCluster"
    before: Json | None
    after: Json | None
    run: Run

    @property
    def item(self) -> Json:
        return self.after or self.before

    @property
    def key(self) -> Key:
        return key_of(self.item)

    @property
    def kind(self) -> str:
        return self.item["kind"]

    @property
    def application(self) -> Application | None:
        """As the run's commit means it."""
        return self.run.commit.application(application_of(self.item))

    @property
    def rolls_out(self) -> bool:
        return self.kind in WORKLOADS and bool(self.after) and _template(self.before) != _template(self.after)

    def __str__(self) -> str:
        return f"{described(self.key)} in {self.cluster.name}"


class Check(BaseCheck):
    """Overrides the hooks that it needs. Each is called just after the thing has happened."""

    def on_event(self) -> None: ...

    def on_run(self, run: Run) -> None: ...

    def on_write(self, write: Write) -> None: ...

    def on_refused(self, cluster: "MemberCluster", request: Request, run: Run) -> None:
        """A server has found a write or a dry run invalid."""

    def on_end_of_run(self, run: Run, state: Json) -> None:
        """`state` is what Pulumi stores unencrypted. A killed run has no end."""

    def on_change(self, cluster: "MemberCluster", change: Change) -> None:
        """Anyone's change to any object."""

    def on_outcome(self, outcome: "Outcome") -> None: ...

    def on_tick(self) -> None: ...

    def on_end(self) -> None: ...


class Audit(BaseAudit):
    hooks = Check

    def __init__(self, world: "World") -> None:
        super().__init__(world)
        self.runs: list[Run] = []
        self.files: list[Path] = []
        """What the commands were asked to save."""
        self.last_apply: Outcome | None = None
        self.last_event = -math.inf
        self.last_kill = -math.inf
        self._last_change = -math.inf
        self._left_unread: set[str] = set()
        self._printed: dict[Process, int] = {}

    @property
    def is_at_rest(self) -> bool:
        """Nothing has changed since the last apply began, and no member is down."""
        is_whole = not any(cluster.is_down for cluster in self.world.clusters.values())
        last = self.last_apply
        return is_whole and last is not None and last.began > max(self._last_change, self.last_event)

    def start(self, checks: Iterable[type[BaseCheck]]) -> None:
        super().start(checks)
        for cluster in self.world.clusters.values():
            cluster.server.auditors.append(partial(self._hear_request, cluster))
            cluster.store.listeners.append(partial(self._hear_change, cluster))

    def has_left_unread(self, cluster: "MemberCluster") -> bool:
        """Whether an update went by a fleet.yaml that lacks the cluster, which its plan could not read."""
        return cluster.name in self._left_unread

    def new_file(self) -> Path:
        self.files.append(self.world.scratch / f"saved-{len(self.files)}")
        return self.files[-1]

    def note(self, line: str) -> None:
        self.story.append((KERNEL.now, line))

    def hear_event(self, what: str) -> None:
        self.note(f"* {what}")
        if what == "kill strikes":
            self.counts["kill"] += 1
            self.last_kill = KERNEL.now
        self.last_event = KERNEL.now

    def hear_run(self, plan: object, number: int) -> None:
        process = KERNEL.current.process
        printed = "".join(process.output[self._printed.get(process, 0) :])
        self._printed[process] = len(process.output)
        self.runs.append(Run(number, self.world.product.repository.commits[number], process, KERNEL.now, printed, plan))
        members = {member.cluster for member in self.runs[-1].commit.members}
        unread = {name for name, cluster in self.world.clusters.items() if self.world.may_be_unread(cluster)}
        self._left_unread = (self._left_unread | unread) - members
        self.counts["update"] += 1
        self.note(f"`{process.name}` updates by commit {number}")
        self._tell("on_run", self.runs[-1])

    def hear_end_of_run(self, failures: list[str], state: Json) -> None:
        self.runs[-1].failures = failures
        for failure in failures:
            self.note(f"  it fails: {failure.splitlines()[0][:200]}")
        self._tell("on_end_of_run", self.runs[-1], state)

    def hear_outcome(self, outcome: "Outcome") -> None:
        if outcome.arguments[0] == "apply":
            self.last_apply = outcome
        if outcome.arguments[0] != "apply" or outcome.exit_code:
            self.note(f"`{outcome.arguments[0]}` exits {outcome.exit_code}")
        self._tell("on_outcome", outcome)

    def hear_end_of_event(self) -> None:
        self._tell("on_event")

    def tick(self) -> None:
        self._tell("on_tick")

    def _hear_change(self, cluster: "MemberCluster", change: Change) -> None:
        if change.plural != "leases" or "inventory" in name_of(change.new or change.old):
            self._last_change = KERNEL.now
        self._tell("on_change", cluster, change)

    def _hear_request(self, cluster: "MemberCluster", request: Request) -> None:
        self.counts["requests"] += 1
        if request.method == "GET" or request.target.plural in ("leases", "events"):
            return
        run = self.runs[-1] if self.runs and self.runs[-1].process is request.client else None
        if run is None:
            self._checks[0].fail("a write outside an update", f"{request.method} {request.target}", promise=7)
        elif request.status == 422 or request.message.startswith("failed to create typed patch"):
            self._tell("on_refused", cluster, request, run)
        elif request.status == 200 and request.is_write and request.before != request.after:
            self._hear_write(Write(cluster, request.before, request.after, run))

    def _hear_write(self, write: Write) -> None:
        if write.kind == "Namespace" and write.after:
            return
        happening = "deletion" if write.after is None else "change" if write.before else "creation"
        self.counts[happening] += 1
        self.note(f"  {happening}: {write}{_size(write)}")
        write.run.writes.append(write)
        self._tell("on_write", write)


def described(key: Key) -> str:
    kind, namespace, name = key
    return f"{kind} {namespace}/{name}" if namespace else f"{kind} {name}"


def is_marked(item: Json | None) -> bool:
    return item is not None and any(key.startswith("slackwater") for key in annotations_of(item))


def _template(workload: Json | None) -> Json | None:
    return workload and workload["spec"]["template"]


def _size(write: Write) -> str:
    if write.kind not in WORKLOADS:
        return ""
    ready = write.item.get("status", {}).get("readyReplicas", 0)
    return f", {write.item['spec']['replicas']} of {image_of(write.item).rpartition('/')[2]}, {ready} ready"
