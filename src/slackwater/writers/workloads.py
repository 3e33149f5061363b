"""Applies and removes a workload's Deployments, member by member.

One member's failure must not block the others, so failures are collected and raised together.
"""

import math
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial

import msgspec

from slackwater.errors import PartlyWrittenError, SlackwaterError
from slackwater.federation.members.deployments import MemberDeployment
from slackwater.federation.model.marks import NOTE_NAMESPACE, WORKLOAD_MARK, Note, note_key
from slackwater.federation.model.plan import Split, WorkloadGoal
from slackwater.federation.rollout.diff import next_mark
from slackwater.federation.rollout.migration import counts_now
from slackwater.kube.api.client import Client, client_for, retrying_conflicts
from slackwater.kube.manifests import without_secrets
from slackwater.kube.objects import NAMESPACES
from slackwater.kube.workloads import DEPLOYMENTS
from slackwater.report.messages import describe_refusal
from slackwater.writers.objects import create_namespace, has_autoscaler, probe, take_over_fields

# Short, because the stack is locked meanwhile. Each later run takes a migration as far as it can go.
MIGRATION_SECONDS = 15.0
_POLL_SECONDS = 0.5

Report = Callable[[str], None]


def apply_workload(
    goal: WorkloadGoal,
    *,
    previous: WorkloadGoal | None,
    progress: Report,
    warn: Report | None = None,
    deadline: float = math.inf,
) -> WorkloadGoal:
    """Returns what is achieved. If a member's write fails the others are still written, and then this raises.

    It waits for a migration until the `deadline` at the latest.
    """
    if goal.deployment and not goal.split.serial:
        return previous or goal
    if previous and goal.deployment:
        _refuse_uninformed_split(goal, previous)
    rollout = _Rollout(goal, previous, progress, warn or progress)
    rollout.write()
    is_new = previous is None or previous.split != goal.split
    deadline = min(deadline, time.monotonic() + (MIGRATION_SECONDS if is_new else 0))
    while rollout.migrate() and not rollout.failures and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    if rollout.failures:
        # The old goal stands, but a Deployment may now exist in any member that was tried.
        contexts = {member: client.context for member, client in rollout.members.items()}
        achieved = msgspec.structs.replace(previous or goal, contexts=contexts, pending={})
        raise PartlyWrittenError(_describe_failures(rollout.failures, goal), achieved=achieved)
    return rollout.achieved()


def remove_workload(goal: WorkloadGoal) -> None:
    """Raises if a member cannot be reached, once the others are done, so that the state keeps it for a later try."""
    failures: dict[str, str] = {}
    for member, context in goal.contexts.items():
        client = _MemberClient(goal, member, context)
        with _noting_failure(failures, member):
            client.probe()
            if deployed := client.read_ours():
                client.remove(deployed, empty=False)
            if member == goal.witness:
                client.write_note(keep=False)
    if failures:
        raise SlackwaterError(_describe_failures(failures, goal))


def _refuse_uninformed_split(goal: WorkloadGoal, previous: WorkloadGoal) -> None:
    """If no reachable member records the last split, the planner takes running replicas for missing ones."""
    if goal.split == previous.split or goal.split.serial > previous.split.serial:
        return
    failures: dict[str, str] = {}
    for member in previous.split.shares.keys() & previous.contexts.keys():
        with _noting_failure(failures, member):
            _MemberClient(previous, member, previous.contexts[member]).probe()
    if failures:
        unread = ", ".join(sorted(failures))
        raise SlackwaterError(
            f"{goal.key} is left as it is: it runs in {unread}, and no reachable member knows its split"
        )


@dataclass
class _Rollout:
    goal: WorkloadGoal
    previous: WorkloadGoal | None
    progress: Report
    warn: Report
    failures: dict[str, str] = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)
    """Members that the plan did not count on, so that being down is no failure."""
    counts: dict[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        goal, previous = self.goal, self.previous
        # Only the state remembers a member that fleet.yaml has dropped.
        contexts = (previous.contexts if previous else {}) | goal.contexts
        contexts |= {member: step.context for member, step in goal.pending.items()}
        self.members = {member: _MemberClient(goal, member, context) for member, context in sorted(contexts.items())}
        self.planned = {member for member, step in goal.pending.items() if step.deployment}
        had = previous.replicas if previous else {}
        self.counts = {member: count for member, count in had.items() if count > goal.replicas.get(member, -1)}
        self.sources = self.counts.keys() | goal.pending.keys() - goal.replicas.keys()

    def write(self) -> None:
        """Apply the manifest and the new split. Nothing scales down here, so the order of members does not matter."""
        for member in sorted(self.planned & self.goal.replicas.keys()):
            with _noting_failure(self.failures, member):
                share, deployed = self.goal.replicas[member], self.members[member].read()
                count = max(share, deployed.desired_replicas) if deployed and self._split.receivers else share
                self.progress(f"{member}: {count} replicas")
                retrying_conflicts(partial(self.members[member].apply, count))
                self.sources |= {member} if count > share else set()
        old_witness = self.previous and self.previous.witness
        for member, client in self.members.items():
            step = self.goal.pending.get(member)
            if (step and step.note) or member == old_witness != self.goal.witness:
                with _noting_failure(self.failures if step else self.unread, member):
                    client.probe()
                    client.write_note(keep=member == self.goal.witness)

    def migrate(self) -> bool:
        """Scale the sources down as far as the receivers allow. Return whether any still has replicas to move."""
        shares = self.goal.replicas
        involved = {*self.sources, *(self._split.shares if self._split.receivers else ())}
        deployments = self._read(involved) if self.sources else {}
        counts = counts_now(self._split, deployments)
        self.counts = {member: count for member, count in self.counts.items() if member in self.unread}
        for member in sorted(self.sources & deployments.keys()):
            deployed, client = deployments[member], self.members[member]
            with _noting_failure(self.failures, member):
                if member not in counts:
                    self.progress(f"{member}: removing it")
                    client.remove(deployed, empty=bool(self.goal.deployment))
                    continue
                count = counts[member]
                mark = next_mark(self.goal, member, deployed, count)
                if count != deployed.live.spec.replicas or deployed.mark != mark:
                    client.scale(deployed, count)
                if count > shares.get(member, -1) and not (deployed.autoscaled and member in shares):
                    self.progress(f"{member}: keeps {count} replicas until others are available")
                    self.counts[member] = count
        self.sources = self.counts.keys() - self.unread.keys()
        return bool(self.sources)

    def achieved(self) -> WorkloadGoal:
        for member in sorted(self.counts.keys() & self.unread.keys()):
            self.warn(
                f"{member} keeps its {self.counts[member]} replicas of {self.goal.key}: {self.unread[member]}; "
                f"if it will not return, run `slackwater forget {member}`"
            )
        replicas = self.goal.replicas | self.counts
        contexts = {member: client.context for member, client in self.members.items() if member in replicas}
        return msgspec.structs.replace(self.goal, replicas=replicas, contexts=self.goal.contexts | contexts, pending={})

    @property
    def _split(self) -> Split:
        split = self.goal.split
        # A first split knows nothing of what the state remembers, so all of its members are receivers.
        blind = split.serial == 1 and self.previous is not None and self.previous.replicas.keys() - split.shares.keys()
        return msgspec.structs.replace(split, receivers=dict.fromkeys(split.shares, 0)) if blind else split

    def _read(self, members: set[str]) -> dict[str, MemberDeployment]:
        deployments = {}
        for member in sorted(members & self.members.keys() - self.unread.keys() - self.failures.keys()):
            with _noting_failure(self.failures if member in self.planned else self.unread, member):
                self.members[member].probe()
                if deployed := self.members[member].read_ours():
                    deployments[member] = deployed
        return deployments


@dataclass(frozen=True)
class _MemberClient:
    """The requests for one workload in one member."""

    goal: WorkloadGoal
    member: str
    context: str

    @property
    def _client(self) -> Client:
        return client_for(self.context)

    @property
    def _path(self) -> str:
        return DEPLOYMENTS.path(self.goal.name, namespace=self.goal.namespace)

    def probe(self) -> None:
        probe(self._client)

    def read(self) -> MemberDeployment | None:
        if (live := self._client.get(DEPLOYMENTS, self.goal.name, namespace=self.goal.namespace)) is None:
            return None
        targeted = has_autoscaler(self._client, DEPLOYMENTS.name, live.metadata)
        return MemberDeployment(member=self.member, live=live, has_autoscaler=targeted)

    def read_ours(self) -> MemberDeployment | None:
        """Read the Deployment if we own it. After a member is renamed, it belongs to the new name and not the old."""
        deployed = self.read()
        if deployed is None or deployed.reconciler or not deployed.is_ours(self.goal.stack, self.goal.split):
            return None
        renamed = deployed.mark and deployed.mark.member in self.goal.split.shares.keys() - {self.member}
        return None if renamed else deployed

    def scale(self, deployed: MemberDeployment, count: int) -> None:
        mark = next_mark(self.goal, self.member, deployed, count).encode()
        patch = {"metadata": {"uid": deployed.live.metadata.uid, "annotations": {WORKLOAD_MARK: mark}}}
        self._client.merge_patch(self._path, patch if deployed.autoscaled else patch | {"spec": {"replicas": count}})

    def remove(self, deployed: MemberDeployment, *, empty: bool) -> None:
        """Delete one that we created, and release one that we adopted: `empty` if its replicas went elsewhere."""
        uid = deployed.live.metadata.uid
        if not deployed.is_released(self.goal.stack, self.goal.split, has_left_git=not empty):
            self._client.delete(self._path, uid=uid)
            return
        spec = {"replicas": 0} if empty and not deployed.autoscaled else {}
        self._client.merge_patch(
            self._path, {"metadata": {"uid": uid, "annotations": {WORKLOAD_MARK: None}}, "spec": spec}
        )

    def write_note(self, *, keep: bool) -> None:
        goal = self.goal
        note = Note(stack=goal.stack, workload=goal.key, split=goal.split).encode() if keep else None
        patch = {"metadata": {"annotations": {note_key(goal.stack, goal.key): note}}}
        self._client.merge_patch(NAMESPACES.path(NOTE_NAMESPACE), patch)

    def apply(self, count: int) -> None:
        """Create or update the Deployment. Ownership is checked again, since the plan may be old."""
        goal, deployed = self.goal, self.read()
        manifest, _ = goal.manifest_for(self.member)
        metadata = dict(manifest["metadata"])
        if deployed is None:
            create_namespace(self._client, goal.namespace)
        elif refusal := deployed.refusal(goal.stack, goal.split, adopt=goal.adopt):
            raise SlackwaterError(describe_refusal(refusal))
        elif deployed.mark and deployed.mark.split.serial > goal.split.serial:
            raise SlackwaterError("it holds a later split than this plan knows of; plan again")
        else:
            if take_over_fields(self._client, self._path, deployed.live.metadata):
                deployed = self.read() or deployed
            metadata["uid"] = deployed.live.metadata.uid
            if deployed.autoscaled:
                # Left out of an apply, the count would be reset to 1. So it is repeated, unless it has just changed.
                count, metadata["resourceVersion"] = deployed.desired_replicas, deployed.live.metadata.resource_version
        mark = next_mark(goal, self.member, deployed, count).encode()
        metadata["annotations"] = {**metadata.get("annotations", {}), WORKLOAD_MARK: mark}
        spec = {**manifest["spec"], "replicas": count}
        self._client.apply(self._path, {**manifest, "metadata": metadata, "spec": spec})


@contextmanager
def _noting_failure(failures: dict[str, str], member: str) -> Iterator[None]:
    try:
        yield
    except SlackwaterError as error:
        failures[member] = str(error)


def _describe_failures(failures: Mapping[str, str], goal: WorkloadGoal) -> str:
    message = "; ".join(f"{member}: {failure}" for member, failure in sorted(failures.items()))
    return f"{goal.key}: {without_secrets(message, [goal])}"
