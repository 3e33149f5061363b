"""Carries out a history's events. Each public method, here and in `Edits`, is one action."""

import base64
from dataclasses import replace

from tests.simulation.applications.histories.edits import Edits
from tests.simulation.applications.histories.model import HOST
from tests.simulation.applications.histories.setting import NODE, names_of, plain
from tests.simulation.applications.member.admission import MOST_ANNOTATION_BYTES
from tests.simulation.applications.member.cluster import MemberCluster
from tests.simulation.cluster.objects import Json, annotations_of, is_ready, namespace_of
from tests.simulation.product.network import Refusal
from tests.simulation.runtime.kernel import KERNEL

ROLLOUT_KEY = "rollouts-pod-template-hash"
INJECTED_CA = base64.b64encode(b"a certificate").decode()
FOREIGN = "backup"
"""The name of someone else's CronJob."""


class Events(Edits):
    def cut_off(self, cluster: str, manner: str, seconds: float, loses_pods: bool = False) -> None:
        """A cluster that loses its pods starts them again some time after it is back."""
        target = self._world.host if cluster == HOST else self._world.clusters[cluster]
        if target.is_down:
            return
        target.go_down(manner)
        self._later(seconds, f"{cluster} is back", target.come_back)
        if loses_pods:
            target.is_lost = True
            self._stop_pods(target, seconds + 70)
            self._later(seconds, f"{cluster} has no pods yet", lambda: setattr(target, "is_lost", False))

    def refuse(self, cluster: str, seconds: float, **refusal: object) -> None:
        network = self._world.clusters[cluster].network
        network.refusal = Refusal(**refusal)
        self._later(seconds, "the refusals end", lambda: setattr(network, "refusal", None))

    def deny(self, cluster: str, plural: str, seconds: float) -> None:
        denied = self._world.clusters[cluster].server.denied
        denied.add(plural)
        self._later(seconds, f"{plural} are admitted again", lambda: denied.discard(plural))

    def break_starts(self, cluster: str, seconds: float) -> None:
        """No new pod becomes ready there, in any namespace that the history has."""
        kubelet = self._world.clusters[cluster].kubelet
        namespaces = self._namespaces()
        kubelet.broken |= namespaces
        self._later(seconds, f"pods start again in {cluster}", lambda: list(map(kubelet.mend, sorted(namespaces))))

    def lose_nodes(self, cluster: str, seconds: float) -> None:
        store = self._world.clusters[cluster].store
        node = store.get("nodes", NODE)
        store.patch(node, {"spec": {"taints": [{"key": "example.com/retired", "effect": "NoSchedule"}]}})
        for pod in store.all("pods"):
            store.delete(pod)
        self._later(seconds, f"{cluster} has nodes again", lambda: store.patch(node, {"spec": {"taints": []}}))

    def taint(self, cluster: str, seconds: float) -> None:
        self._world.tainted_until[cluster] = KERNEL.now + seconds
        self._set_taints(cluster, [{"key": "example.com/closing", "effect": "NoExecute"}])
        self._later(seconds, f"the taint of {cluster} ends", lambda: self._set_taints(cluster, []))

    def load(self, workload: str, cluster: str, replicas: int) -> None:
        self._world.clusters[cluster].set_load(workload, replicas)

    def borrow_secret(self, workload: str) -> None:
        """Someone else's CronJob starts to use the application's Secret, wherever that is."""
        for cluster, secret in self._copies(workload, "Secret"):
            container = {"name": "main", "envFrom": [{"secretRef": {"name": secret["metadata"]["name"]}}]}
            spec = {"jobTemplate": {"spec": {"template": {"spec": {"containers": [container]}}}}}
            metadata = {"name": f"{FOREIGN}-{secret['metadata']['name']}", "namespace": namespace_of(secret)}
            if not cluster.store.get("cronjobs", metadata["name"], metadata["namespace"]):
                cluster.store.create(plain("CronJob", "", spec=spec) | {"metadata": metadata})

    def let_controllers_write(self, workload: str) -> None:
        """Argo Rollouts adds a key to the Service's selector, and an injector fills in the CA."""
        for cluster, service in self._copies(workload, "Service"):
            metadata = {"managedFields": _managers_of(service)}
            cluster.store.patch(service, {"metadata": metadata, "spec": {"selector": {ROLLOUT_KEY: "5d8f"}}})
        for cluster, api_service in self._copies(workload, "APIService"):
            cluster.store.patch(api_service, {"spec": {"caBundle": INJECTED_CA}})

    def replace_default_namespace(self, cluster: str) -> None:
        """As `kubectl replace` does, which drops every annotation."""
        store = self._world.clusters[cluster].store
        store.patch(store.get("namespaces", "default"), {"metadata": {"annotations": None}})

    def fill_default_namespace(self, cluster: str) -> None:
        store = self._world.clusters[cluster].store
        namespace = store.get("namespaces", "default")
        used = sum(len(value) for key, value in annotations_of(namespace).items() if key != "example.com/notes")
        store.patch(
            namespace, {"metadata": {"annotations": {"example.com/notes": "x" * (MOST_ANNOTATION_BYTES - used)}}}
        )

    def stop_fetching(self, seconds: float) -> None:
        self._repository.can_fetch = False
        self._later(seconds, "the watcher fetches again", lambda: setattr(self._repository, "can_fetch", True))

    def kill(self, writes: int, seconds: float) -> None:
        """Kill the watcher or the apply after so many more writes. Neither runs for `seconds` then."""
        self._world.driver.kill_after(writes, down_for=seconds)

    def apply(self) -> None:
        self._world.product.start_command("apply", "--yes", "--wait", "60s")

    def drift(self) -> None:
        self._world.product.start_command("drift")

    def snapshot(self) -> None:
        self._world.product.start_command("snapshot", str(self._world.audit.new_file()))

    def preview(self, workload: str) -> None:
        """Save the plans of two pull requests that differ only in a secret value."""
        for secret in (1000, 2000):
            applications = self._head.applications
            changed = tuple(replace(old, secret=secret) if old.name == workload else old for old in applications)
            arguments = ("plan", "--no-preview", "--detail", "--out", str(self._world.audit.new_file()))
            self._world.product.start_command(*arguments, commit=replace(self._head, applications=changed))

    def preview_without_secrets(self) -> None:
        process = self._world.product.start_command("plan", "--no-preview")
        for cluster in self._world.clusters.values():
            cluster.server.without_secrets.add(process)

    def _copies(self, workload: str, kind: str) -> list[tuple[MemberCluster, Json]]:
        if not (application := self._head.application(workload)):
            return []
        key = (kind, "" if kind == "APIService" else application.namespace, application.release)
        return [(cluster, item) for cluster in self._world.clusters.values() if (item := cluster.find(key))]

    def _namespaces(self) -> set[str]:
        history = self._world.history
        later = (event.arguments["namespace"] for event in history.events if "namespace" in event.arguments)
        return {*(application.namespace for application in history.workloads), *later}

    def _stop_pods(self, cluster: MemberCluster, seconds: float) -> None:
        pods = list(filter(is_ready, cluster.store.all("pods")))
        for pod in pods:
            cluster.kubelet.set_ready(pod, ready=False)
        what = f"the pods of {cluster.name} are ready again"
        self._later(seconds, what, lambda: [cluster.kubelet.set_ready(pod, ready=True) for pod in pods])

    def _set_taints(self, cluster: str, taints: list[Json]) -> None:
        store = self._world.host.store
        for name in names_of(cluster):
            store.patch(store.get("federatedclusters", name), {"spec": {"taints": taints}})


def _managers_of(service: Json) -> list[Json]:
    ours = {"f:metadata": {"f:labels": {}, "f:annotations": {}}, "f:spec": {"f:ports": {}}}
    entry = {"apiVersion": service["apiVersion"], "fieldsType": "FieldsV1"}
    return [
        entry | {"manager": "slackwater", "operation": "Apply", "fieldsV1": ours},
        entry | {"manager": "rollouts-controller", "operation": "Update", "fieldsV1": {"f:spec": {"f:selector": {}}}},
    ]
