"""The Kubernetes objects of a history's nodes and workloads."""

from collections.abc import Iterator, Sequence

from tests.simulation.cluster.controllers.deployments import TEMPLATE_HASH
from tests.simulation.cluster.controllers.pods import template_hash
from tests.simulation.cluster.fit import LOCAL_CLASS, REFUSED_BY_EXTENDER, UNLISTED_GPUS
from tests.simulation.cluster.kubelet import DEVICE_PLUGIN, FINISH_AFTER, PLUGIN_GPUS, START_AFTER, STOP_AFTER
from tests.simulation.cluster.objects import GPU, Json, timestamp
from tests.simulation.cluster.patches import merged
from tests.simulation.histories.model import History, Node, Workload

NODE_TYPE = "tide.katalyst.kubewharf.io/node-type"
LENT_TAINT = "tide.katalyst.kubewharf.io/online-not-used"
MID_CPU = "kubernetes.io/mid-cpu"
GROUP_SIZE = 2

_HOSTNAME = "kubernetes.io/hostname"
_ZONE = "topology.kubernetes.io/zone"
_TIER = "example.com/tier"
_HAS_PLUGIN = "example.com/device-plugin"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_CUSTOM = {
    "LeaderWorkerSet": "leaderworkerset.x-k8s.io/v1",
    "RayCluster": "ray.io/v1",
    "Database": "example.com/v1",
    "NodeMetric": "slo.koordinator.sh/v1alpha1",
}


def cluster_objects(history: History) -> Iterator[Json]:
    yield _object("v1", "Namespace", "kube-system")
    kinds = {workload.kind for workload in history.workloads} | ({"NodeMetric"} if history.commit.has_mid else set())
    for kind in sorted(kinds & _CUSTOM.keys()):
        group = _CUSTOM[kind].partition("/")[0]
        yield _object("apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{kind.lower()}s.{group}")
    for name, provisioner in ((LOCAL_CLASS, "kubernetes.io/no-provisioner"), ("network", "disks.example.com")):
        fields = {"provisioner": provisioner, "volumeBindingMode": "WaitForFirstConsumer"}
        yield _object("storage.k8s.io/v1", "StorageClass", name, **fields)
    for node in history.nodes:
        yield from node_objects(node, has_mid=history.commit.has_mid)
    sources = {node.gpu_source for node in history.nodes if node.gpus}
    if "plugin" in sources:
        yield from _device_plugin()
    if "DeviceClass" in sources:
        yield _object("resource.k8s.io/v1", "DeviceClass", "cards", spec={"extendedResourceName": GPU})
    for workload in history.workloads:
        yield from workload_objects(workload, history.nodes)


def node_objects(node: Node, *, has_mid: bool) -> Iterator[Json]:
    size = {"cpu": str(node.cpu), "memory": f"{node.cpu * 4}Gi", "pods": "110"}
    labels = {"pool": "general", _HOSTNAME: node.name, _ZONE: node.zone}
    annotations = {}
    if node.gpus and node.gpu_source == "plugin":
        labels[_HAS_PLUGIN] = "true"
        annotations[PLUGIN_GPUS] = str(node.gpus)
    elif node.gpus:
        annotations[UNLISTED_GPUS] = str(node.gpus)
    taints = [{"key": _TIER, "value": str(node.tier), "effect": "NoSchedule"}] if node.tier else []
    status = {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": "True"}]}
    manifest = _object("v1", "Node", node.name, spec={"taints": taints}, status=status)
    yield merged(manifest, {"metadata": {"labels": labels, "annotations": annotations}})
    if node.gpus and node.gpu_source == "DeviceClass":
        devices = [{"name": f"card-{number}"} for number in range(node.gpus)]
        spec = {"driver": "cards.example.com", "nodeName": node.name, "devices": devices}
        yield _object("resource.k8s.io/v1", "ResourceSlice", node.name, spec=spec)
    if has_mid:
        usage = {"resources": {"cpu": "1", "memory": "2Gi"}}
        status = {
            "updateTime": timestamp(),
            "nodeMetric": {"nodeUsage": usage, "systemUsage": usage},
            "prodReclaimableMetric": {"resource": {"resources": {"cpu": "2", "memory": "4Gi"}}},
        }
        yield _object(_CUSTOM["NodeMetric"], "NodeMetric", node.name, status=status)


def workload_objects(workload: Workload, nodes: Sequence[Node]) -> Iterator[Json]:
    name = workload.name
    labels = {"app": name}
    yield _object("v1", "Namespace", name)
    yield from _volumes(workload, nodes)
    yield controller(workload)
    if workload.budget:
        spec = {"selector": {"matchLabels": labels}, workload.budget[0]: workload.budget[1]}
        yield _object("policy/v1", "PodDisruptionBudget", name, name, spec=spec)
    if workload.kind == "Deployment":
        revision = {TEMPLATE_HASH: template_hash(template(workload))} if workload.service_selects_revision else {}
        yield _object("v1", "Service", name, name, spec={"selector": labels | revision, "ports": [{"port": 80}]})


def controller(workload: Workload, release: int = 1) -> Json:
    name = workload.name
    pod = template(workload, release)
    spec = {"replicas": workload.replicas, "selector": {"matchLabels": {"app": name}}, "template": pod}
    match workload.kind:
        case "Deployment":
            spec |= {"strategy": _strategy(workload), "minReadySeconds": workload.min_ready_seconds}
            spec["progressDeadlineSeconds"] = 600
        case "StatefulSet":
            spec["podManagementPolicy"] = "OrderedReady" if workload.is_ordered else "Parallel"
            spec["updateStrategy"] = {"type": "OnDelete" if workload.strategy == "OnDelete" else "RollingUpdate"}
            spec["volumeClaimTemplates"] = [_claim_template(workload)] if workload.volume else []
        case "LeaderWorkerSet":
            spec = {"replicas": workload.replicas, "leaderWorkerTemplate": {"size": GROUP_SIZE, "workerTemplate": pod}}
        case "Job" | "Batch" | "Mid":
            completions = workload.replicas if workload.kind == "Job" else 10_000
            spec = {"parallelism": workload.replicas, "completions": completions, "template": pod}
            spec["podFailurePolicy"] = {
                "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]
            }
            return _object("batch/v1", "Job", name, name, spec=spec)
    return _object(_CUSTOM.get(workload.kind, "apps/v1"), workload.kind, name, name, spec=spec)


def template(workload: Workload, release: int = 1) -> Json:
    annotations = {START_AFTER: str(workload.start_seconds), STOP_AFTER: str(workload.stop_seconds)}
    container = {"name": "main", "image": f"example.com/{workload.name}:{release}", "resources": _resources(workload)}
    spec = {"containers": [container], "priority": workload.priority, "tolerations": [], "nodeSelector": {}}
    if workload.has_pod_level_resources:
        spec["resources"] = {"requests": {"cpu": container["resources"]["requests"].pop("cpu")}}
    if workload.kind in ("Job", "Batch", "Mid"):
        spec["restartPolicy"] = "Never"
    if workload.kind == "Job":
        annotations[FINISH_AFTER] = "400"
    if workload.kind == "Batch" and not workload.has_no_selector:
        spec["nodeSelector"][NODE_TYPE] = "offline"
    if workload.kind == "Batch" or workload.tolerates_lent_nodes:
        spec["tolerations"].append({"key": LENT_TAINT, "operator": "Exists"})
    if workload.tolerates_tiers:
        spec["tolerations"].append({"key": _TIER, "operator": "Gt", "value": "1", "effect": "NoSchedule"})
    if workload.zone:
        spec["nodeSelector"][_ZONE] = workload.zone
    if workload.node:
        spec["nodeSelector"][_HOSTNAME] = workload.node
    if workload.never_preempts:
        spec["preemptionPolicy"] = "Never"
    if workload.one_for_each_node:
        term = {"topologyKey": _HOSTNAME, "labelSelector": {"matchLabels": {"app": workload.name}}}
        spec["affinity"] = {"podAntiAffinity": {_REQUIRED: [term]}}
    if workload.is_safe_to_evict:
        annotations["cluster-autoscaler.kubernetes.io/safe-to-evict"] = "true"
    if workload.is_refused_by_extender:
        annotations[REFUSED_BY_EXTENDER] = "true"
    return {"metadata": {"labels": {"app": workload.name}, "annotations": annotations}, "spec": spec}


def _resources(workload: Workload) -> Json:
    millicores = round(workload.cpu * 1000)
    if workload.kind == "Mid":
        limits = {MID_CPU: str(millicores), "kubernetes.io/mid-memory": "1Gi", "cpu": f"{millicores}m", "memory": "1Gi"}
        return {"limits": limits, "requests": limits | {"cpu": "0", "memory": "0"}}
    gpus = {GPU: str(workload.gpus)} if workload.gpus else {}
    return {"limits": gpus, "requests": {"cpu": f"{millicores}m", "memory": "1Gi"} | gpus}


def _strategy(workload: Workload) -> Json:
    if workload.strategy == "Recreate":
        return {"type": "Recreate"}
    surge, unavailable = workload.strategy
    return {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}


def _claim_template(workload: Workload) -> Json:
    storage_class = "network" if workload.volume == "network" else LOCAL_CLASS
    spec = {"storageClassName": storage_class, "accessModes": ["ReadWriteOnce"]}
    return {"apiVersion": "v1", "metadata": {"name": "data"}, "spec": spec}


def _volumes(workload: Workload, nodes: Sequence[Node]) -> Iterator[Json]:
    """A local volume for each first replica, or enough network volumes for any number that a history scales to."""
    for number in range({"local": workload.replicas, "network": 12}.get(workload.volume, 0)):
        spec = _claim_template(workload)["spec"] | {"capacity": {"storage": "1Gi"}}
        if workload.volume == "local":
            on_node = {"key": _HOSTNAME, "operator": "In", "values": [nodes[number % len(nodes)].name]}
            spec["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [on_node]}]}}
        yield _object("v1", "PersistentVolume", f"{workload.name}-{number}", spec=spec, status={"phase": "Available"})


def _device_plugin() -> Iterator[Json]:
    """Like NVIDIA's, it does not tolerate the taint of lent nodes."""
    pod = template(Workload(DEVICE_PLUGIN, "DaemonSet", 0, cpu=0.1, start_seconds=90, priority=2_000_001_000))
    pod = merged(
        pod, {"spec": {"nodeSelector": {_HAS_PLUGIN: "true"}, "tolerations": [{"key": _TIER, "operator": "Exists"}]}}
    )
    spec = {"selector": {"matchLabels": {"app": DEVICE_PLUGIN}}, "template": pod}
    yield _object("v1", "Namespace", DEVICE_PLUGIN)
    yield _object("apps/v1", "DaemonSet", DEVICE_PLUGIN, DEVICE_PLUGIN, spec=spec)


def _object(api_version: str, kind: str, name: str, namespace: str = "", **fields: object) -> Json:
    metadata = {"name": name} | ({"namespace": namespace} if namespace else {})
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}
