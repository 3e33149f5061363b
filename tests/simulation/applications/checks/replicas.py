"""Promise 9: the new replicas are ready before the old ones go."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from tests.simulation.applications.checks import limits
from tests.simulation.applications.checks.audit import Audit, Check, Run, Write
from tests.simulation.applications.histories.manifests import WORKLOADS, application_of
from tests.simulation.applications.histories.model import FAILOVER_SECONDS, Application, Commit
from tests.simulation.applications.member.cluster import MemberCluster
from tests.simulation.cluster.objects import Json
from tests.simulation.cluster.store import Change
from tests.simulation.runtime.kernel import KERNEL

_SECONDS_TO_PLAN = 5


class ReadyReplicas(Check):
    """A write may take ready replicas away only down to a level, which is what the application has been serving.

    The level falls with what git asks for, and with each loss that is not Slackwater's. It rises only while no more
    replicas are asked of the members than git declares, since a surplus is there to take the place of others.
    """

    promise = 9

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._levels: defaultdict[str, int] = defaultdict(int)
        self._serving: defaultdict[str, int] = defaultdict(int)
        self._totals: dict[str, int] = {}

    def on_event(self) -> None:
        for name in self._totals:
            self._follow(name)

    def on_run(self, run: Run) -> None:
        totals = {application.name: _total(application, run.commit) for application in run.commit.applications}
        for name, earlier in self._totals.items():
            self._levels[name] = max(self._levels[name] - max(earlier - totals.get(name, 0), 0), 0)
        self._totals = totals
        self.on_event()

    def on_change(self, cluster: MemberCluster, change: Change) -> None:
        is_slackwaters = KERNEL.current is not KERNEL.outside
        if change.plural in ("deployments", "statefulsets") and not is_slackwaters:
            self._follow(application_of(change.new or change.old))

    def on_write(self, write: Write) -> None:
        application = write.application
        if write.kind not in WORKLOADS or application is None or serving_in(write.after) >= serving_in(write.before):
            return
        stops_first = application.is_singleton and _is_singleton(write.before)
        if stops_first or application.shape == "autoscaled" or _has_unseen_loss(self.world, write.run):
            self._follow(application.name)
            return
        level = self._levels[application.name]
        if not application.is_divided:
            # A member that is down or tainted gets no copy, nor a new one while the host is down. None waits for that.
            allowed = map(self.world.clusters.get, write.run.commit.clusters_for(application))
            up = [cluster for cluster in allowed if not self.world.may_be_unread(cluster)]
            usable = [cluster for cluster in up if not self.world.is_tainted(cluster.name)]
            if self.world.may_be_unread(self.world.host):
                usable = [cluster for cluster in usable if cluster.workloads(application.name)]
            level = min(level, application.replicas * max(len(usable), 1))
        serving = sum(map(serving_in, self._workloads(application.name)))
        self._serving[application.name] = serving
        if serving < level:
            how = "it is replaced" if write.key not in write.run.declared else "it moves"
            self.fail(f"ready replicas are lost as {how}", f"{write} leaves {serving} of {level}")

    def _follow(self, name: str) -> None:
        if name not in self._totals:
            return
        workloads = list(self._workloads(name))
        serving = sum(map(serving_in, workloads))
        everywhere = (copy for cluster in self.world.clusters.values() for copy in cluster.workloads(name))
        level = max(self._levels[name] - max(self._serving[name] - serving, 0), 0)
        if asked_of(everywhere) <= self._totals[name]:
            level = serving
        elif asked_of(workloads) <= self._totals[name] and self._may_have_stand_ins(name):
            # Stand-ins for a lost member are no surplus.
            level += max(serving - self._serving[name], 0)
        self._levels[name] = min(level, serving)
        self._serving[name] = serving

    def _may_have_stand_ins(self, name: str) -> bool:
        is_due = any(KERNEL.now - cluster.down_since >= FAILOVER_SECONDS for cluster in self.world.clusters.values())
        return is_due and self.audit.runs[-1].commit.application(name).fails_over

    def _workloads(self, name: str) -> Iterator[Json]:
        for cluster in self.world.clusters.values():
            yield from () if cluster.is_lost else cluster.workloads(name)


class LiveReplicas(Check):
    """What an autoscaler runs for its traffic must be ready elsewhere before it goes."""

    promise = 9

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._autoscaled: set[tuple[str, str]] = set()
        """Each application and cluster that has had an autoscaler. A killed run may leave a copy without one."""
        self._counts: dict[tuple[int, str, str], int] = {}
        """By commit, application and cluster, the replicas at the commit's first update."""

    def on_run(self, run: Run) -> None:
        for application in run.commit.applications:
            for name, cluster in self.world.clusters.items():
                self._counts.setdefault(
                    (run.number, application.name, name), asked_of(cluster.workloads(application.name))
                )

    def on_write(self, write: Write) -> None:
        application = write.application
        if write.kind == "HorizontalPodAutoscaler":
            self._autoscaled.add((application_of(write.item), write.cluster.name))
        if write.kind != "Deployment" or application is None or application.shape != "autoscaled":
            return
        is_autoscaled = (application.name, write.cluster.name) in self._autoscaled
        if serving_in(write.after) >= serving_in(write.before) or not is_autoscaled:
            return
        needed = 0
        serving = 0
        for cluster in self.world.clusters.values():
            copies = cluster.workloads(application.name)
            is_source = cluster is write.cluster
            ready = sum(map(serving_in, copies))
            had = ready + (serving_in(write.before) - serving_in(write.after) if is_source else 0)
            # The traffic of a newer copy has not been served yet, so its replicas are free to take over.
            if is_source or any(_created(copy) <= _created(write.before) for copy in copies):
                needed += min(had, cluster.controllers.load.get(application.name, 1))
            serving += ready
        takers = [cluster for cluster in self.world.clusters.values() if cluster is not write.cluster]
        takers = [taker for taker in takers if any(map(serving_in, taker.workloads(application.name)))]
        began_with = self._counts.get((write.run.number, application.name, write.cluster.name), 0)
        is_moved_by_git = write.cluster.name not in write.run.commit.clusters_for(application)
        has_grown = is_moved_by_git and write.before["spec"]["replicas"] > began_with
        if serving < needed and self.audit.has_left_unread(write.cluster):
            self.tolerate(limits.LEFT_UNREAD)
        elif serving < needed and (has_grown or any(self._was_down_for_the_move(taker, write) for taker in takers)):
            self.tolerate(limits.OLD_COUNTS)
        elif serving < needed:
            how = "it is replaced" if write.key not in write.run.declared else "it moves"
            self.fail(f"autoscaled replicas are lost as {how}", f"{write} leaves {serving} of {needed}")

    def _was_down_for_the_move(self, taker: MemberCluster, write: Write) -> bool:
        began = min(run.began for run in self.audit.runs if run.number == write.run.number)
        return any(since <= began <= until for since, until in taker.outages)


def _has_unseen_loss(world, run: Run) -> bool:
    """A member has lost its pods since the run read it. Nobody could have known."""
    losses = (cluster.down_since for cluster in world.clusters.values() if cluster.is_lost)
    return any(since > run.began - _SECONDS_TO_PLAN for since in losses)


def _is_singleton(copy: Json) -> bool:
    return copy["spec"]["replicas"] == 1 and copy["spec"].get("strategy", {}).get("type") == "Recreate"


def _total(application: Application, commit: Commit) -> int:
    is_one = application.is_divided or application.is_in_one_cluster
    return application.replicas * (1 if is_one else len(commit.clusters_for(application)))


def asked_of(copies: Iterable[Json]) -> int:
    return sum(copy["spec"]["replicas"] for copy in copies)


def serving_in(copy: Json | None) -> int:
    return min(copy["spec"]["replicas"], copy.get("status", {}).get("readyReplicas", 0)) if copy else 0


def _created(item: Json) -> str:
    return item["metadata"]["creationTimestamp"]


CHECKS = (ReadyReplicas, LiveReplicas)
