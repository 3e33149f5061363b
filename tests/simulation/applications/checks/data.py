"""Promise 10: what may hold data never moves by itself."""

from tests.simulation.applications.checks.audit import Audit, Check, Run, Write
from tests.simulation.applications.histories.manifests import WORKLOADS, Key, application_of


class Stays(Check):
    """Only a placement that leaves its member out may part an object from its data."""

    promise = 10

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._sent_away: set[tuple[Key, str]] = set()
        """The copies that a commit has told to leave. A revert may then finish that move, or undo it."""

    def on_run(self, run: Run) -> None:
        for key, item in run.declared.items():
            allowed = run.commit.clusters_for(run.commit.application(application_of(item)))
            others = (cluster for name, cluster in self.world.clusters.items() if name not in allowed)
            self._sent_away.update((key, cluster.name) for cluster in others if cluster.find(key))

    def on_write(self, write: Write) -> None:
        application = write.application
        if write.key not in write.run.declared or (write.key, write.cluster.name) in self._sent_away:
            return
        if not (write.kind == "Database" or (write.kind in WORKLOADS and application.has_volume)):
            return
        allowed = write.run.commit.clusters_for(application)
        others = [name for name in allowed if name != write.cluster.name and self.world.clusters[name].find(write.key)]
        # Under maxClusters, one of two copies is a surplus that an edit in git has left.
        is_surplus = application.is_in_one_cluster and others
        if not write.after and write.cluster.name in allowed and not is_surplus:
            self.fail("what holds data leaves a member by itself", str(write))
        if not write.before and is_surplus:
            self.fail("what holds data starts empty in another member", f"{write}, though {others[0]} has it")


CHECKS = (Stays,)
