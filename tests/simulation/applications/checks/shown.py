"""Promise 7: only what the plan showed is deleted."""

import re

from tests.simulation.applications.checks.audit import Check, Write
from tests.simulation.applications.histories.manifests import hook_name
from tests.simulation.cluster.objects import uid_of

_REMOVAL = re.compile("has left git|leaves|no longer needed|deleting its last run")


class Listed(Check):
    promise = 7

    def on_write(self, write: Write) -> None:
        if write.after:
            return
        cluster_id = uid_of(write.cluster.find(("Namespace", "", "kube-system")))
        removals = (removal for planned in write.run.planned.values() for removal in planned.get("removals", ()))
        listed = (removal for removal in removals if removal["uid"] == uid_of(write.before))
        if not any(cluster_id.startswith(removal["clusterId"]) and not removal.get("isRelease") for removal in listed):
            self.fail("a deletion that the plan did not list", str(write))
        name = "/".join(filter(None, write.key[1:]))
        lines = (line for line in write.run.printed.splitlines() if f" {name} " in line or f" {name}:" in line)
        # A watcher logs a hook's new run, which replaces the last, only in its headline.
        is_rerun = write.run.is_unattended and hook_name(write.before) and re.search("hooks? run", write.run.printed)
        if not (is_rerun or any(map(_REMOVAL.search, lines))):
            self.fail("a deletion that the report did not show", str(write))


class StillWanted(Check):
    """A whole copy belongs in every member that its policy allows, whatever that member is called."""

    promise = 7

    def on_write(self, write: Write) -> None:
        application = write.application
        if write.after or write.key not in write.run.declared or application.is_in_one_cluster:
            return
        is_whole = write.kind in ("Service", "StatefulSet", "Database", "HorizontalPodAutoscaler")
        is_allowed = write.cluster.name in write.run.commit.clusters_for(application)
        if is_whole and is_allowed and not self.world.is_tainted(write.cluster.name):
            self.fail("a copy that git still wants there is deleted", str(write))


CHECKS = (Listed, StillWanted)
