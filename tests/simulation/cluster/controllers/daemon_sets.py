"""The DaemonSet controller. A NoSchedule taint leaves a running pod alone, and keeps a new one from being made."""

from tests.simulation.cluster.controllers.pods import create_pod, pods_of, template_hash
from tests.simulation.cluster.fit import tolerates
from tests.simulation.cluster.objects import Json, is_ready, labels_of, name_of, taints_of
from tests.simulation.cluster.selectors import has_labels
from tests.simulation.cluster.store import Store

_REVISION = "controller-revision-hash"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def reconcile(store: Store, daemon_set: Json) -> None:
    template = daemon_set["spec"]["template"]
    revision = template_hash(template)
    pods = {_target(pod): pod for pod in pods_of(store, daemon_set)}
    wanted = [
        name_of(node)
        for node in store.all("nodes")
        if has_labels(node, template["spec"].get("nodeSelector", {})) and tolerates(template["spec"], taints_of(node))
    ]
    for node in wanted:
        if node not in pods:
            term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
            affinity = {"nodeAffinity": {_REQUIRED: {"nodeSelectorTerms": [term]}}}
            patch = {"metadata": {"labels": {_REVISION: revision}}, "spec": {"affinity": affinity}}
            pods[node] = create_pod(store, daemon_set, patch)
    outdated = [pod for pod in pods.values() if labels_of(pod)[_REVISION] != revision]
    unready = [pod for pod in outdated if not is_ready(pod)]
    for pod in outdated[:1] if all(map(is_ready, pods.values())) else unready:
        store.delete(pod)
    status = {
        "desiredNumberScheduled": len(wanted),
        "numberReady": sum(is_ready(pods[node]) for node in wanted),
        "observedGeneration": daemon_set["metadata"]["generation"],
    }
    store.set_status(daemon_set, status)


def _target(pod: Json) -> str:
    return pod["spec"]["affinity"]["nodeAffinity"][_REQUIRED]["nodeSelectorTerms"][0]["matchFields"][0]["values"][0]
