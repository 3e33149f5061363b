"""Promise 8: absence is not intent."""

from tests.simulation.applications.checks.audit import Audit, Check, Run, Write, described
from tests.simulation.applications.histories.manifests import Key, application_of, declared, key_of
from tests.simulation.cluster.objects import Json, is_finished, name_of, namespace_of
from tests.simulation.runtime.kernel import KERNEL

_SECONDS_TO_ALERT = 90


class Intent(Check):
    """Git must mean each creation, and a newer commit each deletion."""

    promise = 8

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._written_by: dict[Key, int] = {}

    def on_write(self, write: Write) -> None:
        run = write.run
        if write.after:
            if write.key in run.declared:
                self._written_by[write.key] = max(run.number, self._written_by.get(write.key, 0))
            elif not write.before:
                self.fail("an object that git does not mean is created", str(write))
            return
        if run.is_unattended and run.number < self._written_by.get(write.key, 0):
            self.fail("an older commit deletes what a newer one wrote", f"{write}, by commit {run.number}")
        if write.key in run.declared and _is_planned_as_removed(write):
            self.fail("what git still has is deleted as if it had left", str(write))


class Holds(Check):
    promise = 8

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._before: set[Key] = set()

    def on_run(self, run: Run) -> None:
        self._before = _live_keys(self.world) if run.is_unattended else set()

    def on_write(self, write: Write) -> None:
        if write.after:
            return
        if write.kind in ("PersistentVolumeClaim", "Namespace"):
            self.fail("a claim or a namespace is deleted", str(write))
        if not write.run.is_unattended:
            return
        if write.kind in ("StatefulSet", "Database") and _has_claims(write):
            self.fail("a watcher deletes the owner of a claim", str(write))
        run = write.run
        gone = {earlier.key for earlier in run.writes if not earlier.after} - run.declared.keys()
        net = len(gone) - len(run.declared.keys() - self._before)
        if net > max(2, len(self._before | run.declared.keys()) / 2):
            self.fail("a watcher deletes much of the stack", f"{len(gone)} of {len(self._before)} objects")


class HeldAlert(Check):
    promise = 8

    def on_tick(self) -> None:
        """When all is calm, an owner of a claim that has left git must show in the metric that alerts."""
        product = self.world.product
        if not (product.is_watching and self.audit.runs and KERNEL.now - self.audit.last_event > _SECONDS_TO_ALERT):
            return
        run = self.audit.runs[-1]
        if run.commit != product.repository.head or run.failures or product.missing_contexts:
            return
        clusters = [self.world.clusters[member.cluster] for member in run.commit.members]
        if any(cluster.is_down or cluster.is_hindered for cluster in clusters):
            return
        owners = (key_of(item) for cluster in clusters for item in cluster.store.all("statefulsets"))
        if held := [key for key in owners if key not in run.declared]:
            product.monitoring.scrape()
            if not any(value for _, value in product.monitoring.samples["slackwater_held_deletions"]):
                self.fail("a held deletion raises no alert", described(held[0]))


class InUse(Check):
    promise = 8

    def on_write(self, write: Write) -> None:
        if write.after or write.kind not in ("ConfigMap", "Secret"):
            return
        _, namespace, name = write.key
        store = write.cluster.store
        users = {f"the pod {name_of(pod)}": pod["spec"] for pod in store.all("pods", namespace) if not is_finished(pod)}
        for job in store.all("cronjobs", namespace):
            users[f"the CronJob {name_of(job)}"] = job["spec"]["jobTemplate"]["spec"]["template"]["spec"]
        reference = {"configMapRef" if write.kind == "ConfigMap" else "secretRef": {"name": name}}
        for user, pod in users.items():
            if reference in pod["containers"][0].get("envFrom", ()):
                self.fail(f"an object in use is deleted: by a {user.split()[1]}", f"{write}, which {user} uses")


def _is_planned_as_removed(write: Write) -> bool:
    goals = (planned["goal"] for planned in write.run.planned.values() if planned.get("removed"))
    return any((goal["kind"], goal["namespace"], goal["name"]) == write.key for goal in goals)


def _has_claims(write: Write) -> bool:
    claims: list[Json] = write.cluster.store.all("persistentvolumeclaims", namespace_of(write.before))
    return any(name_of(write.before) in name_of(claim) for claim in claims)


def _live_keys(world) -> set[Key]:
    ever = {key for commit in world.product.repository.commits for key in declared(commit)}
    found = (cluster.find(key) for key in ever for cluster in world.clusters.values())
    return {key_of(item) for item in found if item and application_of(item)}


CHECKS = (Intent, Holds, HeldAlert, InUse)
