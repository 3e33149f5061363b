"""Promise 13: failover needs only a surviving member."""

from tests.simulation.applications.checks.audit import Audit, Check
from tests.simulation.applications.histories.manifests import key_of, workload
from tests.simulation.applications.histories.model import FAILOVER_SECONDS, Application, Commit
from tests.simulation.applications.member.cluster import MemberCluster
from tests.simulation.runtime.kernel import KERNEL

# One period passes before the outage is recorded, and the failover is due between two others. A silent member makes
# each run wait for its health check.
_SECONDS_TO_FAIL_OVER = FAILOVER_SECONDS + 200
_SECONDS_TO_SHOW = 150
_SECONDS_BEFORE = 70


class Failover(Check):
    """It is judged only while the outage is the one trouble, besides a host that is down or a broken commit."""

    promise = 13

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._calm_since = 0.0
        self._commit: Commit | None = None
        self._settled: dict[str, int] = {}
        """By application, the replicas that it had in all members before the outage."""

    def on_tick(self) -> None:
        product = self.world.product
        run = self.audit.runs[-1] if self.audit.runs else None
        if run is None or KERNEL.now > self.world.history.seconds:
            return
        members = [self.world.clusters[member.cluster] for member in run.commit.members]
        down = [cluster for cluster in members if cluster.is_down]
        if run.commit != self._commit or self._has_other_trouble(run.commit, members) or len(down) > 1:
            self._calm_since = KERNEL.now
            self._commit = run.commit
        if not down:
            self._settled = {app.name: self._replicas(app, members) for app in run.commit.applications}
        if len(down) != 1 or len(members) < 2:
            return
        seconds = KERNEL.now - max(down[0].down_since, self._calm_since, product.watching_since)
        if seconds > _SECONDS_TO_SHOW and product.is_watching:
            self._check_metric(run.commit, down[0])
        if seconds > _SECONDS_TO_FAIL_OVER:
            for application in run.commit.applications:
                self._check_stand_ins(application, run.commit, down[0])

    def _has_other_trouble(self, commit: Commit, members: list[MemberCluster]) -> bool:
        product = self.world.product
        head = product.repository.head
        is_watched = self.world.history.driver == "watch"
        is_current = (head.members, head.applications) == (commit.members, commit.applications)
        if not is_current or (head.breakage and not is_watched) or (is_watched and not product.is_watching):
            return True
        if product.missing_contexts or not product.repository.can_fetch or self.audit.last_kill > KERNEL.now - 100:
            return True
        is_tainted = any(item["spec"]["taints"] for item in self.world.host.store.all("federatedclusters"))
        is_flawed = any(application.flaw or application.selector > 1 for application in commit.applications)
        return is_tainted or is_flawed or any(member.is_hindered for member in members)

    def _check_metric(self, commit: Commit, lost: MemberCluster) -> None:
        if not commit.applications:
            return
        monitoring = self.world.product.monitoring
        monitoring.scrape()
        name = next(member.name for member in commit.members if member.cluster == lost.name)
        if ({"cluster": name}, 0) not in monitoring.samples["slackwater_cluster_reachable"]:
            self.fail("a dead member is in no metric", name)

    def _check_stand_ins(self, application: Application, commit: Commit, lost: MemberCluster) -> None:
        survivors = [self.world.clusters[name] for name in commit.clusters_for(application) if name != lost.name]
        is_unseen = application.layout == "ignored" and "Secret" in application.parts
        if not (survivors and _can_fail_over(application)) or application.is_anchored or is_unseen:
            return
        if application.needs_ssd or not self._replicas(application, [lost]):
            return
        running = self._replicas(application, survivors)
        subject = f"{application.name} runs {running} without {lost.name}"
        if application.is_divided and running < application.replicas:
            is_broken = self.world.product.repository.head.breakage
            self.fail(f"no failover{' under a broken commit' if is_broken else ''}", subject)
        if application.shape == "autoscaled" and self._calm_since < lost.down_since - _SECONDS_BEFORE:
            self._check_boosts(application, lost, survivors, subject)

    def _check_boosts(self, application: Application, lost: MemberCluster, survivors: list, subject: str) -> None:
        """The traffic does not move here, so the autoscalers undo the boost. What counts is that it was made."""
        writes = (write for run in self.audit.runs if run.began > lost.down_since for write in run.writes)
        most = {cluster: self._replicas(application, [cluster]) for cluster in survivors}
        for write in writes:
            if write.after and write.key == key_of(workload(application)) and write.cluster in most:
                most[write.cluster] = max(most[write.cluster], write.after["spec"]["replicas"])
        if sum(most.values()) < self._settled.get(application.name, 0):
            self.fail("a failover replaces fewer replicas than were live", subject, promise=9)

    def _replicas(self, application: Application, clusters: list[MemberCluster]) -> int:
        copies = (cluster.find((application.kind, application.namespace, application.release)) for cluster in clusters)
        return sum(copy["spec"]["replicas"] for copy in copies if copy)


def _can_fail_over(application: Application) -> bool:
    return application.fails_over and application.kind == "Deployment"


CHECKS = (Failover,)
