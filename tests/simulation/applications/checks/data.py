"""Promise 10: what may hold data never moves by itself."""

from tests.simulation.applications.checks.audit import Check, Write
from tests.simulation.applications.histories.manifests import WORKLOADS


class Stays(Check):
    """Only a placement that leaves its member out may part an object from its data."""

    promise = 10

    def on_write(self, write: Write) -> None:
        application = write.application
        if write.key not in write.run.declared:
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
