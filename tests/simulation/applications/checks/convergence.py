"""When all trouble has ended and the last applies have nothing left to do, the members hold what git means."""

import json

from tests.simulation.applications.checks import limits
from tests.simulation.applications.checks.audit import Audit, Check, Run, Write, described, is_marked
from tests.simulation.applications.histories.manifests import Key, declared, image_of, key_of, objects_of, workload
from tests.simulation.applications.histories.model import WITHOUT_SSD, Application, Commit
from tests.simulation.cluster.objects import Json


class Convergence(Check):
    promise = 12

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._without_room: set[str] = set()
        """The applications whose replicas were sent where they do not fit, which happens if no member has room."""
        self._stored: set[Key] = set()
        self._unstored: set[Key] = set()
        """What only killed runs have written, so that Pulumi's state lacks it."""

    def on_write(self, write: Write) -> None:
        if write.after and write.key not in self._stored:
            self._unstored.add(write.key)
        if write.kind == "Deployment" and write.after and write.cluster.name == WITHOUT_SSD:
            self._note_lack_of_room(write)

    def on_end_of_run(self, run: Run, state: Json) -> None:
        entries = map(json.loads, state.get("objects", {}).values())
        self._stored = {(entry["kind"], entry["namespace"], entry["name"]) for entry in entries}
        self._unstored -= self._stored

    def on_end(self) -> None:
        head = self.world.product.repository.head
        last = self.audit.last_apply
        if not self.audit.is_at_rest:
            self.fail("the applies never come to rest", last.output if last else "none has ended")
            return
        if last.exit_code:
            self._check_errors(head, last.output)
            return
        for application in head.applications:
            self._check_copies(application, head)
        # What an application replaces stays for as long as that cannot start.
        if not self._without_room:
            self._check_leftovers(head)

    def _note_lack_of_room(self, write: Write) -> None:
        if not (write.application and write.application.needs_ssd and write.after["spec"]["replicas"]):
            return
        world = self.world
        others = [
            world.clusters[name] for name in write.run.commit.clusters_for(write.application) if name != WITHOUT_SSD
        ]
        usable = (other for other in others if not (world.may_be_unread(other) or world.is_tainted(other.name)))
        if world.may_be_unread(world.host) or all(other.is_hindered for other in usable):
            self._without_room.add(write.application.name)

    def _check_errors(self, head: Commit, output: str) -> None:
        errors = [line for line in output.splitlines() if line.startswith("error: ")]
        if "state does not hold" in output and self._unstored - declared(head).keys():
            self.tolerate(limits.UNSTORED)
        elif "apply one before the other" in output:
            self.tolerate(limits.MOVED_AND_UPGRADED)
        elif not any(_fits_nowhere(application, head) for application in head.applications):
            self.fail("the last apply fails", "; ".join(errors))

    def _check_copies(self, application: Application, head: Commit) -> None:
        wanted = workload(application)
        allowed = head.clusters_for(application)
        clusters = self.world.clusters
        copies = {name: copy for name, cluster in clusters.items() if (copy := cluster.find(key_of(wanted)))}
        # Helm's copy is none of Slackwater's business in a member that left before it was adopted.
        copies = {name: copy for name, copy in copies.items() if name in allowed or is_marked(copy)}
        counts = {name: copy["spec"]["replicas"] for name, copy in copies.items() if copy["spec"]["replicas"]}
        subject = f"{application.name} runs {counts}, and may use {', '.join(allowed)}"
        if application.name in self._without_room:
            return
        if application.is_divided:
            is_right = sum(counts.values()) == application.replicas
        else:
            is_right = len(counts) == (1 if application.is_in_one_cluster else len(allowed))
        if not (is_right and counts.keys() <= set(allowed)):
            self.fail(f"the replicas are not as declared: {application.shape}", subject, promise=9)
        if application.needs_ssd and WITHOUT_SSD in counts and not _fits_nowhere(application, head):
            self.fail("replicas stay where they do not fit", subject, promise=9)
        for name in counts:
            if image_of(copies[name]) != image_of(wanted):
                self.fail("an old release goes on running", f"{application.name} in {name}")
            for item in objects_of(application):
                if item["kind"] in ("ConfigMap", "Secret", "Service") and not clusters[name].find(key_of(item)):
                    self.fail("an object is missing beside its pods", f"{described(key_of(item))} in {name}", promise=9)

    def _check_leftovers(self, head: Commit) -> None:
        ever = {key for commit in self.world.product.repository.commits for key in declared(commit)}
        for key in sorted(ever - declared(head).keys()):
            holders = [name for name, cluster in self.world.clusters.items() if is_marked(cluster.find(key))]
            if holders and key in self._unstored:
                self.tolerate(limits.UNSTORED)
            elif holders:
                self.fail("what has left git is neither deleted nor released", f"{described(key)} in {holders[0]}")


def _fits_nowhere(application: Application, head: Commit) -> bool:
    return application.needs_ssd and head.clusters_for(application) == [WITHOUT_SSD]
