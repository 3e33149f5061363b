"""What the nodes' marks remember of trial reclaims, and how much offline work further ones may end."""

import re
from collections.abc import Collection, Iterator
from datetime import datetime, timedelta

from slackwater.kube.pods import Pod
from slackwater.kube.surges import replica_set_of
from slackwater.kube.workloads import workload_of
from slackwater.tide.model.marks import TRIALS_LAST, Trial
from slackwater.tide.model.pods import has_started_since
from slackwater.tide.model.roles import Role
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.pools import PoolNode, PoolState

_MOST_IN_VAIN = 15
_SHARED_FOR = timedelta(days=1)
"""For so long, one workload's trials count against every other's."""
_REST = timedelta(hours=1)
_CRON_RUN = re.compile(r"-[0-9]{8,}$")


def trial_key(context: PlanningContext, pod: Pod) -> str:
    """Name the pod's workload as its next pod would. The watcher, which reads no ReplicaSet, must get the same."""
    name = workload_of(pod) if replica_set_of(pod) else context.disruptions.owners.name_of(pod)
    if name.kind == "Job":
        return str(name._replace(name=_CRON_RUN.sub("", name.name)))
    return str(name._replace(name="*") if name.kind == "Pod" else name)


def note_helpful_trials(context: PlanningContext) -> None:
    """The pod that shows it will be gone when the node is next lent, so the outcome goes into the mark."""
    for pool_node in context.pool_nodes.values():
        if pool_node.mark and pool_node.mark.trials and not pool_node.was_offline:
            pool_node.helped = tuple(sorted(_newly_helped(context, pool_node)))


def is_cut_short(context: PlanningContext, pool_node: PoolNode) -> bool:
    """Whether a run took the node on trial and died before it ended the offline pods, so that it shows nothing."""
    last = pool_node.last_reclaim
    if not (pool_node.mark and last and last.on_trial) or pool_node.was_offline:
        return False
    if all(has_started_since(pod, last.at) for pod in pool_node.pods.running_work):
        return False
    has_helped = any(trial.helped and trial.at == last.at for trial in pool_node.mark.trials.values())
    return not (has_helped or _newly_helped(context, pool_node))


class TrialRecord:
    """The earlier trials, as they bear on some workloads whose pods have been refused `since` a time.

    With `own_only`, other workloads' trials do not count against them.
    """

    def __init__(
        self, context: PlanningContext, workloads: Collection[str], since: datetime, *, own_only: bool = False
    ) -> None:
        self._workloads = workloads
        self._now = context.now
        self._helped: set[PoolNode] = set()
        self._successes = 0
        """The trials that have helped in this wait. They show that the pods can run, so each allows one more."""
        self._in_vain: dict[PoolNode, dict[str, Trial]] = {}
        self._spent: set[PoolNode] = set()
        """The nodes whose work has been ended in vain."""
        for pool_node in context.pool_nodes.values():
            for workload, trial in _outcomes(context, pool_node):
                is_own = workload in workloads
                if own_only and not is_own:
                    continue
                if trial.helped:
                    self._helped.update([pool_node] if is_own else [])
                    self._successes += is_own and trial.at >= since
                elif trial.at >= since or self._now - trial.at < (TRIALS_LAST if is_own else _SHARED_FOR):
                    self._in_vain.setdefault(pool_node, {})[workload] = trial
                    self._spent.update([pool_node] if trial.ended_work else [])

    def has_helped(self, pool_node: PoolNode) -> bool:
        return pool_node in self._helped

    def may_try(self, pool_node: PoolNode, *, ends_work: bool) -> bool:
        """Work is ended once for each workload. Any other repeat must wait, since a pod's name may be new each time."""
        trials = self._in_vain.get(pool_node, {})
        recent = {workload: trial for workload, trial in trials.items() if self._now - trial.at < _REST}
        if not ends_work:
            return not all(workload in recent for workload in self._workloads)
        if all(workload in trials for workload in self._workloads):
            return False
        return not any(trial.ended_work for trial in recent.values())

    def spend(self, pool_node: PoolNode) -> bool:
        """Count the node's work as ended, and return true, unless that would be more than half of the lent nodes."""
        if pool_node in self._spent or pool_node in self._helped:
            return True
        spent = sum(other.pool is pool_node.pool for other in self._spent)
        if spent >= self._allowance(pool_node.pool) + self._successes:
            return False
        self._spent.add(pool_node)
        return True

    def _allowance(self, pool: PoolState) -> int:
        """A pool's only lent node may be tried."""
        lent = sum(map(_counts_as_lent, pool.pool_nodes))
        return min(max(lent // 2, 1), _MOST_IN_VAIN)


def _counts_as_lent(pool_node: PoolNode) -> bool:
    """An online node does too, if it is online for its trial or runs offline work."""
    if pool_node.was_offline:
        return pool_node.was is Role.OFFLINE
    is_on_trial = pool_node.last_reclaim is not None and pool_node.last_reclaim.on_trial
    return is_on_trial or bool(pool_node.pods.offline)


def _outcomes(context: PlanningContext, pool_node: PoolNode) -> Iterator[tuple[str, Trial]]:
    """Yield the node's trials, with those that this plan makes."""
    trials = dict(pool_node.mark.trials) if pool_node.mark else {}
    if trials and (last := pool_node.last_reclaim) and is_cut_short(context, pool_node):
        trials = {workload: trial for workload, trial in trials.items() if trial.at != last.at}
    elif trials and not pool_node.was_offline:
        for workload in _newly_helped(context, pool_node):
            trials[workload] = Trial(at=trials[workload].at, helped=True)
    if pool_node.tried_for:
        trials |= dict.fromkeys(pool_node.tried_for, Trial(at=context.now, ended_work=bool(pool_node.pods.offline)))
    yield from trials.items()


def _newly_helped(context: PlanningContext, pool_node: PoolNode) -> set[str]:
    """Only the node's last reclaim counts. A pod that came after a later one may have needed nothing of it."""
    mark = pool_node.mark
    if not (mark and mark.reclaim):
        return set()
    trials = {workload: trial for workload, trial in mark.trials.items() if trial.at == mark.reclaim.at}
    if all(trial.helped for trial in trials.values()):
        return set()
    helped = set()
    for pod in context.state.pods_on(pool_node.name):
        workload = trial_key(context, pod)
        trial = trials.get(workload)
        if trial and not trial.helped and has_started_since(pod, trial.at):
            helped.add(workload)
    return helped
