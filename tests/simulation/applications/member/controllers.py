"""The controllers that applications need and lending does not. Each takes the store and one object."""

from tests.simulation.applications.histories.manifests import FAILS, application_of
from tests.simulation.cluster.controllers import deployments, garbage, jobs, replica_sets, stateful_sets
from tests.simulation.cluster.controllers.pods import pods_of
from tests.simulation.cluster.objects import (
    Json,
    annotations_of,
    is_finished,
    is_ready,
    name_of,
    namespace_of,
    reference_to,
    uid_of,
)
from tests.simulation.cluster.store import Store
from tests.simulation.runtime.kernel import KERNEL

STALLED = {"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"}

_SECONDS_BETWEEN_SCALINGS = 15


class Controllers:
    def __init__(self) -> None:
        self.load: dict[str, int] = {}
        """By application, the replicas that its traffic in this cluster needs."""
        self._progress: dict[str, tuple[tuple, float]] = {}
        self._scaled_at: dict[str, float] = {}
        self.all = (
            ("replicasets", garbage.collect),
            ("pods", garbage.collect),
            ("persistentvolumeclaims", garbage.collect),
            ("persistentvolumeclaims", _provision),
            ("replicasets", replica_sets.reconcile),
            ("deployments", self._roll_out),
            ("statefulsets", stateful_sets.reconcile),
            ("jobs", _run_job),
            ("databases", _run_database),
            ("horizontalpodautoscalers", self._autoscale),
        )

    def _roll_out(self, store: Store, deployment: Json) -> float | None:
        """Add the progress deadline to the Deployment controller."""
        status = deployments.step(store, deployment)
        progress = (status["observedGeneration"], status["updatedReplicas"], status["availableReplicas"])
        earlier, since = self._progress.get(uid_of(deployment), ((), 0.0))
        if progress != earlier:
            since = KERNEL.now
            self._progress[uid_of(deployment)] = (progress, since)
        counts = {status["replicas"], status["updatedReplicas"], status["availableReplicas"]}
        is_complete = counts == {deployment["spec"]["replicas"]}
        seconds_left = since + deployment["spec"]["progressDeadlineSeconds"] - KERNEL.now
        is_stalled = not is_complete and seconds_left <= 0
        store.set_status(deployment, status | ({"conditions": [STALLED]} if is_stalled else {}))
        return seconds_left + 0.01 if not is_complete and progress != earlier else None

    def _autoscale(self, store: Store, autoscaler: Json) -> float | None:
        """It has no stabilisation window, which is the least kind setting."""
        spec = autoscaler["spec"]
        target = store.get("deployments", spec["scaleTargetRef"]["name"], namespace_of(autoscaler))
        wanted = min(max(self.load.get(application_of(autoscaler), 0), spec["minReplicas"]), spec["maxReplicas"])
        if target is None or target["spec"]["replicas"] in (0, wanted):
            return None
        due = self._scaled_at.get(uid_of(autoscaler))
        if due is None:
            self._scaled_at[uid_of(autoscaler)] = KERNEL.now + _SECONDS_BETWEEN_SCALINGS
            return _SECONDS_BETWEEN_SCALINGS
        if due <= KERNEL.now:
            del self._scaled_at[uid_of(autoscaler)]
            store.patch(target, {"spec": {"replicas": wanted}})
        return None


def _provision(store: Store, claim: Json) -> None:
    if "volumeName" not in claim["spec"]:
        name = f"volume-{uid_of(claim)}"
        spec = {"storageClassName": claim["spec"]["storageClassName"], "claimRef": {"name": name_of(claim)}}
        store.create({"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": name}, "spec": spec})
        store.patch(claim, {"spec": {"volumeName": name}, "status": {"phase": "Bound"}})


def _run_job(store: Store, job: Json) -> None:
    """Add completion and the time to live, which is always 0, to the Job controller."""
    pods = pods_of(store, job)
    if not (any(map(is_finished, pods)) or "conditions" in job.get("status", {})):
        jobs.reconcile(store, job)
        store.set_status(job, {"ready": sum(map(is_ready, pods))})
    elif "ttlSecondsAfterFinished" in job["spec"]:
        store.delete(job)
    else:
        outcome = "Failed" if FAILS in annotations_of(job["spec"]["template"]) else "Complete"
        store.set_status(job, {"conditions": [{"type": outcome, "status": "True"}]})


def _run_database(store: Store, database: Json) -> None:
    """An operator gives it a claim, which goes when it does."""
    name = f"{name_of(database)}-data"
    namespace = namespace_of(database)
    if not store.get("persistentvolumeclaims", name, namespace):
        metadata = {"name": name, "namespace": namespace, "ownerReferences": [reference_to(database)]}
        spec = {"storageClassName": "network"}
        store.create({"apiVersion": "v1", "kind": "PersistentVolumeClaim", "metadata": metadata, "spec": spec})
