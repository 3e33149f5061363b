"""Builders of workload manifests and of the objects that federation reads."""

from slackwater.federation.katalyst import CNRS
from slackwater.federation.model.kinds import AUTOSCALERS, FEDERATED_CLUSTERS

POLICY_LABEL = "kubeadmiral.io/propagation-policy-name"


def deployment(
    name="web", replicas=10, *, namespace="shop", requests=None, image="web:1", labels=None, env=None, **pod
):
    container = {"name": "main", "image": image, "resources": {"limits": requests or {"cpu": "100m"}}}
    if env:
        container["env"] = [{"name": key, "value": value} for key, value in env.items()]
    return {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": name, "namespace": namespace, "labels": {POLICY_LABEL: name}},
        "spec": {
            "replicas": replicas,
            "selector": {"matchLabels": {"app": name}},
            "template": {
                "metadata": {"labels": {"app": name, **(labels or {})}},
                "spec": {"containers": [container], **pod},
            },
        },
    }


def program(name, *flags, replicas=1):
    """The Deployment of someone else's controller, known by its image."""
    manifest = deployment(name, replicas, namespace="kube-system", image=f"example.com:5000/tools/{name}:v1")
    manifest["spec"]["template"]["spec"]["containers"][0]["args"] = list(flags)
    return manifest


def policy(name="web", *, namespace="shop", **spec):
    return {
        "apiVersion": "core.kubeadmiral.io/v1alpha1",
        "kind": "PropagationPolicy",
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"schedulingMode": "Divide", **spec},
    }


def workload(name="web", replicas=10, *, namespace="shop", rules=None, **options):
    """A Deployment and a policy of its own, whose spec is `rules`."""
    return [
        deployment(name, replicas, namespace=namespace, **options),
        policy(name, namespace=namespace, **rules or {}),
    ]


def placed(**members):
    """A policy's spec from each member's weight, its preferences, or `None` for neither."""
    preferences = {name: {"weight": given} if isinstance(given, int) else given for name, given in members.items()}
    return {"placement": [{"cluster": name, "preferences": given or {}} for name, given in preferences.items()]}


def cnr(name, allocatable):
    status = {"resources": {"allocatable": allocatable}}
    return {"apiVersion": CNRS.api_version, "kind": CNRS.name, "metadata": {"name": name}, "status": status}


def autoscaler(name="web", *, namespace="shop"):
    return {
        "apiVersion": AUTOSCALERS.api_version,
        "kind": AUTOSCALERS.name,
        "metadata": {"name": name, "namespace": namespace},
        "spec": {"maxReplicas": 50, "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}},
    }


def federated_cluster(name, *, taints=(), status=None, **metadata):
    return {
        "apiVersion": FEDERATED_CLUSTERS.api_version,
        "kind": FEDERATED_CLUSTERS.name,
        "metadata": {"name": name, "uid": f"uid-{name}", **metadata},
        "spec": {"taints": list(taints)},
        "status": status or {},
    }


def manifest(kind, name="web", *, api_version="v1", namespace="shop", policy=None, annotations=None, **fields):
    """An object of any kind. `policy` goes into its label."""
    metadata = {"name": name, **({"namespace": namespace} if namespace else {})}
    metadata |= {"labels": {POLICY_LABEL: policy}} if policy else {}
    metadata |= {"annotations": annotations} if annotations else {}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def service(name="web", **options):
    return manifest("Service", name, spec={"selector": {"app": name}, "ports": [{"port": 80}]}, **options)


def job(name="encode", *, namespace="shop", policy=None, parallelism=1, **pod):
    template = deployment(name, restartPolicy="Never", **pod)["spec"]["template"]
    spec = {"parallelism": parallelism, "template": template}
    return manifest("Job", name, api_version="batch/v1", namespace=namespace, policy=policy or name, spec=spec)


def stateful_set(name="db", *, namespace="shop", policy=None, replicas=1, **pod):
    claim = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    spec = deployment(name, replicas, **pod)["spec"] | {"serviceName": name}
    spec["volumeClaimTemplates"] = [{"metadata": {"name": "data"}, "spec": claim}]
    return manifest("StatefulSet", name, api_version="apps/v1", namespace=namespace, policy=policy or name, spec=spec)


def mounts(**names):
    """A pod's `volumes`, from a name for any of `configMap`, `secret` and `claim`."""
    fields = {
        "configMap": ("configMap", "name"),
        "secret": ("secret", "secretName"),
        "claim": ("persistentVolumeClaim", "claimName"),
    }
    return [{"name": kind.lower(), fields[kind][0]: {fields[kind][1]: name}} for kind, name in names.items()]


def override_policy(*rules, name="web", namespace="shop", kind="OverridePolicy"):
    """Each rule is the members that it targets, or its whole `targetClusters`, and its overriders."""
    written = [
        {"targetClusters": targets if isinstance(targets, dict) else {"clusters": targets}, "overriders": overriders}
        for targets, overriders in rules
    ]
    spec = {"overrideRules": written}
    return manifest(kind, name, api_version="core.kubeadmiral.io/v1alpha1", namespace=namespace, spec=spec)


def overridden_by(name, document):
    document["metadata"].setdefault("labels", {})["kubeadmiral.io/override-policy-name"] = name
    return document


def failing_over(after, document):
    document["metadata"]["annotations"] = {"slackwater.dev/failover-after": after}
    return document


def hook(name, moments, *, weight=None, policy="web", **pod):
    annotations = {"helm.sh/hook": moments, **({} if weight is None else {"helm.sh/hook-weight": str(weight)})}
    made = job(name, policy=policy, **pod)
    return made | {"metadata": made["metadata"] | {"annotations": annotations}}
