"""The objects that an application declares."""

import hashlib
from functools import lru_cache

from tests.simulation.applications.histories.model import FAILOVER_SECONDS, Application, Commit
from tests.simulation.cluster.kubelet import FINISH_AFTER, START_AFTER, STOP_AFTER
from tests.simulation.cluster.objects import Json, annotations_of, labels_of
from tests.simulation.cluster.patches import merged

APPLICATION = "example.com/application"
INVALID = "example.com/invalid"
"""An annotation for which the API server refuses the object, and quotes it."""
PASSWORD = "hunter"
"""Every secret value has this word in it."""
VERSIONS = {
    **dict.fromkeys(("ConfigMap", "Namespace", "PersistentVolumeClaim", "Secret", "Service"), "v1"),
    **dict.fromkeys(("Deployment", "StatefulSet"), "apps/v1"),
    **dict.fromkeys(("CronJob", "Job"), "batch/v1"),
    "APIService": "apiregistration.k8s.io/v1",
    "Database": "example.com/v1",
    "HorizontalPodAutoscaler": "autoscaling/v2",
}
FAILS = "example.com/fails"
HOOK = "helm.sh/hook"
HOOKS = {
    "snapshot": ("pre-upgrade", -1),
    "migrate": ("pre-install,pre-upgrade", 1),
    "seed": ("post-install", 0),
    "notify": ("post-upgrade", 0),
}
"""Each hook's moments and weight, in the order in which they run."""
WORKLOADS = ("Deployment", "StatefulSet")

Key = tuple[str, str, str]
"""Kind, namespace and name."""

_POLICY = "kubeadmiral.io/propagation-policy-name"
_CLAIM = {
    "accessModes": ["ReadWriteOnce"],
    "storageClassName": "network",
    "resources": {"requests": {"storage": "1Gi"}},
}


def key_of(item: Json) -> Key:
    return item["kind"], item["metadata"].get("namespace", ""), item["metadata"]["name"]


def application_of(item: Json) -> str:
    return labels_of(item).get(APPLICATION, "")


def hook_name(item: Json) -> str:
    """Empty for an object that is no hook."""
    return item["metadata"]["name"].rpartition("-")[2] if HOOK in annotations_of(item) else ""


def image_of(item: Json) -> str:
    return item["spec"]["template"]["spec"]["containers"][0]["image"]


def password_of(application: Application) -> str:
    digits = hashlib.sha1(f"{application.name} {application.secret}".encode()).hexdigest()[:6]
    return f"postgres://db/?user=shop&password={PASSWORD}{digits}"


@lru_cache(maxsize=64)
def declared(commit: Commit) -> dict[Key, Json]:
    return {key_of(item): item for application in commit.applications for item in objects_of(application)}


@lru_cache(maxsize=64)
def objects_of(application: Application) -> list[Json]:
    objects = [workload(application), *(_PARTS[kind](application) for kind in application.parts)]
    if application.shape == "autoscaled":
        objects.append(_autoscaler(application))
    objects += (_hook(application, name) for name in (HOOKS if application.hook_seconds else ()))
    invalid = {"metadata": {"annotations": {INVALID: "true"}}}
    return [merged(item, invalid) if item["kind"] == application.flaw else item for item in objects]


def policy(application: Application, commit: Commit) -> Json:
    spec = {"schedulingMode": "Duplicate" if application.shape == "duplicated" else "Divide"}
    if placed := [member.name for member in commit.members if member.cluster in application.placement]:
        spec["placement"] = [{"cluster": name} for name in placed]
    if application.has_one_cluster:
        spec["maxClusters"] = 1
    if application.migrates:
        spec["autoMigration"] = {"when": {"podUnschedulableFor": "30s"}}
    metadata = {"name": application.name, "namespace": application.namespace}
    if application.fails_over:
        metadata["annotations"] = {"slackwater.dev/failover-after": f"{FAILOVER_SECONDS}s"}
    return {
        "apiVersion": "core.kubeadmiral.io/v1alpha1",
        "kind": "PropagationPolicy",
        "metadata": metadata,
        "spec": spec,
    }


def workload(application: Application) -> Json:
    labels = {"app": application.release, "selector": str(application.selector)}
    start = "never" if application.flaw == "bad image" else str(application.start_seconds)
    metadata = {
        "labels": labels | {APPLICATION: application.name},
        "annotations": {START_AFTER: start, STOP_AFTER: "4"},
    }
    spec = {"selector": {"matchLabels": labels}, "template": {"metadata": metadata, "spec": _pod(application)}}
    if application.shape != "autoscaled":
        spec["replicas"] = application.replicas
    if application.shape == "stateful":
        spec["serviceName"] = application.release
        spec["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": _CLAIM}]
        return _object(application, "StatefulSet", spec=spec)
    spec["progressDeadlineSeconds"] = 120
    if application.shape == "singleton" or application.recreates:
        spec["strategy"] = {"type": "Recreate"}
    deployment = _object(application, "Deployment", spec=spec)
    adoption = {"metadata": {"annotations": {"kubeadmiral.io/conflict-resolution": "adopt"}}}
    return merged(deployment, adoption) if application.is_adopted else deployment


def _pod(application: Application) -> Json:
    reference = {"name": application.release}
    sources = {"ConfigMap": {"configMapRef": reference}, "Secret": {"secretRef": reference}}
    container = {
        "name": "main",
        "image": f"example.com/{application.name}:{application.image}",
        "resources": {"requests": {"cpu": "250m"}},
    }
    if used := [source for kind, source in sources.items() if kind in application.parts]:
        container["envFrom"] = used
    if application.quirk == "variable twice":
        container["env"] = [{"name": "MODE", "value": "test"}, {"name": "MODE", "value": "live"}]
    pod = {"containers": [container]}
    if "PersistentVolumeClaim" in application.parts:
        pod["volumes"] = [{"name": "data", "persistentVolumeClaim": {"claimName": application.release}}]
    if application.needs_ssd:
        pod["nodeSelector"] = {"disk": "ssd"}
    return pod


def _object(application: Application, kind: str, *, suffix: str = "", is_follower: bool = False, **fields) -> Json:
    labels = {APPLICATION: application.name} | ({} if is_follower else {_POLICY: application.name})
    metadata = {"name": application.release + suffix, "namespace": application.namespace, "labels": labels}
    return {"apiVersion": VERSIONS[kind], "kind": kind, "metadata": metadata, **fields}


def _config_map(application: Application) -> Json:
    return _object(application, "ConfigMap", is_follower=True, data={"version": str(application.settings)})


def _secret(application: Application) -> Json:
    values = {"url": password_of(application)} | ({"optional": None} if application.quirk == "empty key" else {})
    return _object(application, "Secret", is_follower=True, stringData=values)


def _service(application: Application) -> Json:
    port = {"port": 80, "targetPort": 8000 + application.settings}
    return _object(application, "Service", spec={"selector": {"app": application.release}, "ports": [port]})


def _claim(application: Application) -> Json:
    return _object(application, "PersistentVolumeClaim", is_follower=True, spec=_CLAIM)


def _database(application: Application) -> Json:
    values = {"version": application.settings} | ({"limits": None} if application.quirk == "null value" else {})
    return _object(application, "Database", suffix="-db", spec={"values": values})


def _job(application: Application) -> Json:
    container = {"name": "main", "image": f"example.com/{application.name}-import:1"}
    pod = {"restartPolicy": "Never", "containers": [container]}
    template = {"metadata": {"annotations": {FINISH_AFTER: "3"}}, "spec": pod}
    spec = {"ttlSecondsAfterFinished": 0, "template": template}
    return _object(application, "Job", suffix=f"-import{application.job}", spec=spec)


def _hook(application: Application, name: str) -> Json:
    moments, weight = HOOKS[name]
    container = {"name": "main", "image": f"example.com/{application.name}:{application.image}"}
    pod = {"restartPolicy": "Never", "containers": [container]}
    annotations = {FINISH_AFTER: str(application.hook_seconds)}
    if name == "migrate" and application.flaw == "failed migration":
        annotations[FAILS] = "true"
    spec = {"ttlSecondsAfterFinished": 0, "template": {"metadata": {"annotations": annotations}, "spec": pod}}
    job = _object(application, "Job", suffix=f"-{name}", spec=spec)
    return merged(job, {"metadata": {"annotations": {HOOK: moments, f"{HOOK}-weight": str(weight)}}})


def _api_service(application: Application) -> Json:
    """It has no namespace, and so finds its policy by the name alone."""
    spec = {"caBundle": "", "versionPriority": application.settings}
    return merged(_object(application, "APIService", spec=spec), {"metadata": {"namespace": None}})


def _autoscaler(application: Application) -> Json:
    target = {"apiVersion": "apps/v1", "kind": "Deployment", "name": application.release}
    spec = {"minReplicas": application.replicas, "maxReplicas": 30, "scaleTargetRef": target}
    return _object(application, "HorizontalPodAutoscaler", spec=spec)


_PARTS = {
    "APIService": _api_service,
    "ConfigMap": _config_map,
    "Database": _database,
    "Job": _job,
    "PersistentVolumeClaim": _claim,
    "Secret": _secret,
    "Service": _service,
}
