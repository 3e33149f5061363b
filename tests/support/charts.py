"""Workloads as public charts write them, with no label, selector or toleration of tide's."""

from slackwater.sandbox import START_AFTER, STOP_AFTER, node
from testkit.objects import KEYS, LENT_TAINT, pod_affinity, toleration

SCRATCH = {"volumes": [{"name": "tmp", "emptyDir": {}}]}
ADD_ONS = ["kube-system", "ops"]


def template(app, *, cpu="100m", start=0, stop=0, resources=None, **spec):
    requests = {"requests": {"cpu": cpu, "memory": "64Mi"}, "limits": resources or {}}
    return {
        "metadata": {"labels": {"app": app}, "annotations": {START_AFTER: str(start), STOP_AFTER: str(stop)}},
        "spec": {"containers": [{"name": "main", "image": "example", "resources": requests}], **spec},
    }


def workload(kind, key, replicas=None, *, labels=None, spec=None, **pod):
    namespace, _, app = key.partition("/")
    spec = {"selector": {"matchLabels": {"app": app}}, "template": template(app, **pod), **(spec or {})}
    metadata = {"name": app, "namespace": namespace, "labels": labels or {}}
    counted = {} if replicas is None else {"replicas": replicas}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": metadata, "spec": spec | counted}


def job(app, pods=1, *, offline=False, **pod):
    """It fails for good with its first pod, unless it is offline and that pod was disrupted."""
    spec = {"parallelism": pods, "backoffLimit": 0}
    if offline:
        pod = {"nodeSelector": {KEYS.offline_label.key: "offline"}, "tolerations": [toleration(LENT_TAINT)]} | pod
        spec["podFailurePolicy"] = {
            "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]
        }
    spec["template"] = template(app, restartPolicy="Never", **pod)
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": app, "namespace": "default"}, "spec": spec}


def budget(key, **spec):
    namespace, _, app = key.partition("/")
    spec = {"selector": {"matchLabels": {"app": app}}, **(spec or {"maxUnavailable": 1})}
    metadata = {"name": app, "namespace": namespace}
    return {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata, "spec": spec}


def small_cluster():
    """Twelve nodes. The Deployments labelled `scaled=true` have 2 replicas at night, and 13 at the peak."""
    nodes = [node(f"node-{n:02}", cpu="4", zone="abc"[n % 3], labels={"pool": "general"}) for n in range(1, 13)]
    brief = [{"operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}]
    scaled = {"labels": {"scaled": "true"}, "cpu": "900m"}
    return [
        *nodes,
        *({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}} for name in ("ops", "shop")),
        workload("DaemonSet", "kube-system/cni", tolerations=[{"operator": "Exists"}]),
        workload("DaemonSet", "ops/logs", volumes=[{"name": "logs", "hostPath": {"path": "/var/log"}}]),
        workload("Deployment", "kube-system/dns", 2, affinity=pod_affinity("dns", anti=True)),
        workload("Deployment", "kube-system/csi-controller", 2, tolerations=brief, start=1, **SCRATCH),
        budget("kube-system/csi-controller"),
        workload("Deployment", "ops/ingress", 2, terminationGracePeriodSeconds=300, stop=3),
        workload("Deployment", "ops/webhook", 1, start=2),
        workload("Deployment", "ops/dashboards", 1, start=1, **SCRATCH),
        workload("Deployment", "ops/notifier", 1, spec={"strategy": {"type": "Recreate"}}),
        workload("StatefulSet", "ops/alerts", 2, stop=1, **SCRATCH),
        budget("ops/alerts", minAvailable=1),
        workload("Deployment", "shop/cache", 1, **SCRATCH),
        workload("Deployment", "shop/web", 2, stop=1, **scaled, **SCRATCH),
        workload("Deployment", "shop/cart", 2, **scaled),
        workload("Deployment", "shop/search", 2, start=1, **scaled),
    ]
