"""Brings a workload's Deployments to their goal, member by member, and removes them."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

import msgspec

from slackwater.errors import PartlyWrittenError, SlackwaterError
from slackwater.federation.goals import Split, WorkloadGoal
from slackwater.federation.handover import counts_now
from slackwater.federation.holdings import Holding
from slackwater.federation.steps import next_mark
from slackwater.writers.workload_failures import described, noting_failure
from slackwater.writers.workload_site import Site

Report = Callable[[str], None]

# Short, because the stack is locked meanwhile. Each later run takes a move as far as it can go.
_HANDOVER_SECONDS = 15.0
_POLL_SECONDS = 0.5


def apply_workload(
    goal: WorkloadGoal, *, previous: WorkloadGoal | None, progress: Report, warn: Report | None = None
) -> WorkloadGoal:
    """Returns what is achieved. If a member's write fails the others are still written, and then this raises."""
    if goal.deployment and not goal.split.serial:
        return previous or goal
    if previous and goal.deployment:
        _refuse_a_blind_split(goal, previous)
    run = _Run(goal, previous, progress, warn or progress)
    run.write()
    deadline = time.monotonic() + (_HANDOVER_SECONDS if previous is None or previous.split != goal.split else 0)
    while run.hand_over() and not run.failures and time.monotonic() < deadline:
        time.sleep(_POLL_SECONDS)
    if run.failures:
        # The old goal stands, but a Deployment may now exist in any member that was tried.
        contexts = {member: site.context for member, site in run.sites.items()}
        achieved = msgspec.structs.replace(previous or goal, contexts=contexts, pending={})
        raise PartlyWrittenError(described(run.failures, goal), achieved=achieved)
    return run.achieved()


def remove_workload(goal: WorkloadGoal) -> None:
    """Raises if a member cannot be reached, once the others are done, so that the state keeps it for a later try."""
    failures: dict[str, str] = {}
    for member, context in goal.contexts.items():
        site = Site(goal, member, context)
        with noting_failure(failures, member):
            site.probe()
            if holding := site.read_ours():
                site.remove(holding, empty=False)
            if member == goal.witness:
                site.write_note(keep=False)
    if failures:
        raise SlackwaterError(described(failures, goal))


def _refuse_a_blind_split(goal: WorkloadGoal, previous: WorkloadGoal) -> None:
    """With every copy of the last split out of reach, the planner takes running replicas for missing ones."""
    if goal.split == previous.split or goal.split.serial > previous.split.serial:
        return
    failures: dict[str, str] = {}
    for member in previous.split.shares.keys() & previous.contexts.keys():
        with noting_failure(failures, member):
            Site(previous, member, previous.contexts[member]).probe()
    if failures:
        unread = ", ".join(sorted(failures))
        raise SlackwaterError(
            f"{goal.key} is left as it is: it runs in {unread}, and no reachable member knows its split"
        )


@dataclass
class _Run:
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
        self.sites = {member: Site(goal, member, context) for member, context in sorted(contexts.items())}
        self.planned = {member for member, step in goal.pending.items() if step.deployment}
        had = previous.replicas if previous else {}
        self.counts = {member: count for member, count in had.items() if count > goal.replicas.get(member, -1)}
        self.givers = self.counts.keys() | goal.pending.keys() - goal.replicas.keys()

    def write(self) -> None:
        """Apply the manifest and the new split. Nobody shrinks here, so the order of members does not matter."""
        for member in sorted(self.planned & self.goal.replicas.keys()):
            with noting_failure(self.failures, member):
                share, holding = self.goal.replicas[member], self.sites[member].read()
                count = max(share, holding.standing) if holding and self._split.receivers else share
                self.progress(f"{member}: {count} replicas")
                self.sites[member].apply(count)
                self.givers |= {member} if count > share else set()
        old_witness = self.previous and self.previous.witness
        for member, site in self.sites.items():
            step = self.goal.pending.get(member)
            if (step and step.note) or member == old_witness != self.goal.witness:
                with noting_failure(self.failures if step else self.unread, member):
                    site.probe()
                    site.write_note(keep=member == self.goal.witness)

    def hand_over(self) -> bool:
        """Shrink the givers as far as the receivers allow, and say whether any still has replicas to give."""
        shares = self.goal.replicas
        holdings = (
            self._read({*self.givers, *(self._split.shares if self._split.receivers else ())}) if self.givers else {}
        )
        counts = counts_now(self._split, holdings)
        self.counts = {member: count for member, count in self.counts.items() if member in self.unread}
        for member in sorted(self.givers & holdings.keys()):
            holding, site = holdings[member], self.sites[member]
            with noting_failure(self.failures, member):
                if member not in counts:
                    self.progress(f"{member}: removing it")
                    site.remove(holding, empty=bool(self.goal.deployment))
                    continue
                count = counts[member]
                if count != holding.live.spec.replicas or holding.mark != next_mark(self.goal, member, holding, count):
                    site.scale(holding, count)
                if count > shares.get(member, -1) and not (holding.autoscaled and member in shares):
                    self.progress(f"{member}: keeps {count} replicas until others are available")
                    self.counts[member] = count
        self.givers = self.counts.keys() - self.unread.keys()
        return bool(self.givers)

    def achieved(self) -> WorkloadGoal:
        for member in sorted(self.counts.keys() & self.unread.keys()):
            self.warn(
                f"{member} keeps its {self.counts[member]} replicas of {self.goal.key}: {self.unread[member]}; "
                f"if it will not return, run `slackwater forget {member}`"
            )
        replicas = self.goal.replicas | self.counts
        contexts = {member: site.context for member, site in self.sites.items() if member in replicas}
        return msgspec.structs.replace(self.goal, replicas=replicas, contexts=self.goal.contexts | contexts, pending={})

    @property
    def _split(self) -> Split:
        split = self.goal.split
        # A first split knows nothing of what the state remembers, so all of its members are receivers.
        blind = split.serial == 1 and self.previous is not None and self.previous.replicas.keys() - split.shares.keys()
        return msgspec.structs.replace(split, receivers=dict.fromkeys(split.shares, 0)) if blind else split

    def _read(self, members: set[str]) -> dict[str, Holding]:
        holdings = {}
        for member in sorted(members & self.sites.keys() - self.unread.keys() - self.failures.keys()):
            with noting_failure(self.failures if member in self.planned else self.unread, member):
                self.sites[member].probe()
                if holding := self.sites[member].read_ours():
                    holdings[member] = holding
        return holdings
