"""Promise 9's exception: one replica under Recreate stops before it starts elsewhere."""

from tests.simulation.applications.checks import limits
from tests.simulation.applications.checks.audit import Check, Run
from tests.simulation.applications.checks.replicas import asked_of
from tests.simulation.applications.histories.manifests import application_of
from tests.simulation.applications.histories.model import Application
from tests.simulation.applications.member.cluster import MemberCluster
from tests.simulation.cluster.objects import Json, labels_of, namespace_of, node_of
from tests.simulation.cluster.store import Change


class Singletons(Check):
    """Only a failover excuses a second pod, since nothing can be stopped in a member that is down."""

    promise = 9

    def on_change(self, cluster: MemberCluster, change: Change) -> None:
        pod = change.new
        if change.plural != "pods" or change.old or not self.audit.runs:
            return
        application = self.audit.runs[-1].commit.application(application_of(pod))
        if application is None or application.shape != "singleton":
            return
        for other in self.world.clusters.values():
            pods = other.store.all("pods")
            twins = [twin for twin in pods if application_of(twin) == application.name and twin is not pod]
            # Kubernetes itself replaces a pod that is deleted while that is still stopping.
            if other is cluster:
                twins = [twin for twin in twins if _place(twin) != _place(pod)]
            if twins := list(filter(node_of, twins)):
                self._judge(application, cluster, other, is_renamed=_place(twins[0]) != _place(pod))

    def on_end_of_run(self, run: Run, state: Json) -> None:
        """One that was stopped for a successor which the server refuses must be started again."""
        for write in run.writes:
            application = write.application
            if not (write.kind == "Deployment" and write.before and application and application.flaw == write.kind):
                continue
            copies = (copy for cluster in self.world.clusters.values() for copy in cluster.workloads(application.name))
            is_unhindered = all("a policy denies it" in line or "is left as it is" in line for line in _lines(run))
            if write.before["spec"]["replicas"] and not asked_of(copies) and is_unhindered:
                self.fail("a singleton stays down for a successor that is refused", str(write))

    def _judge(self, application: Application, new: MemberCluster, old: MemberCluster, *, is_renamed: bool) -> None:
        if application.fails_over and (old.was_down_since(0) or new.was_down_since(0)):
            return
        if self.audit.has_left_unread(old):
            self.tolerate(limits.LEFT_UNREAD)
            return
        if is_renamed and self.world.may_be_unread(old):
            self.tolerate(limits.RENAMED_UNREAD)
            return
        kind = "a singleton runs twice" + (", under two names" if is_renamed else "")
        self.fail(kind, f"{application.name} in {old.name} and {new.name}")


def _place(pod: Json) -> tuple[str, str]:
    return namespace_of(pod), labels_of(pod)["app"]


def _lines(run: Run) -> list[str]:
    return "\n".join(run.failures).splitlines()


CHECKS = (Singletons,)
