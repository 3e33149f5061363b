"""Promise 11: once means once."""

from collections import defaultdict

from tests.simulation.applications.checks.audit import Audit, Check, Run, Write
from tests.simulation.applications.checks.hooks import Hooks
from tests.simulation.applications.histories.manifests import Key, application_of, hook_name


class Jobs(Check):
    """A Job may run again only after an update by a commit that lacks it, or in a member that has left and rejoined."""

    promise = 11

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._started: defaultdict[Key, set[str]] = defaultdict(set)

    def on_run(self, run: Run) -> None:
        for key in self._started.keys() - run.declared.keys():
            del self._started[key]
        members = {member.cluster for member in run.commit.members}
        for key, started in self._started.items():
            if not run.commit.application(application_of(run.declared[key])).is_in_one_cluster:
                started &= members

    def on_write(self, write: Write) -> None:
        if write.kind != "Job" or write.before or write.application is None or hook_name(write.item):
            return
        started = self._started[write.key]
        if write.cluster.name in started:
            self.fail("a Job runs again", str(write))
        elif started and write.application.is_in_one_cluster:
            self.fail("a Job runs again in another member", f"{write}, after {min(started)}")
        started.add(write.cluster.name)


class Warnings(Check):
    """The report of the first apply names what Divide does not do."""

    promise = 11

    def on_end_of_run(self, run: Run, state: dict) -> None:
        if run.is_unattended or run.failures or len(self.audit.runs) > 1:
            return
        for application in run.commit.applications:
            created = [write for write in run.writes if write.application == application and not write.before]
            running = {write.cluster.name for write in created if write.kind == application.kind}
            served = {write.cluster.name for write in created if write.kind == "Service"}
            if application.kind == "StatefulSet" and len(running) > 1 and "maxClusters: 1" not in run.printed:
                self.fail("no warning of whole copies under Divide", application.name)
            if served - running and not application.is_adopted and "it has no pod in" not in run.printed:
                self.fail("no warning of a Service without pods", application.name)


CHECKS = (Jobs, Hooks, Warnings)
