"""Workloads and their pods, with every field that a real cluster gives them."""

import hashlib

from benchmarks.large.layout import App
from benchmarks.large.metadata import EARLIER, managed, metadata
from slackwater.declaration.pools import TIDE

_SIDECAR = (50, 64)
_CONDITIONS = ("PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled")
_TOKEN_SOURCES = [
    {"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}},
    {"configMap": {"items": [{"key": "ca.crt", "path": "ca.crt"}], "name": "kube-root-ca.crt"}},
    {"downwardAPI": {"items": [{"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}, "path": "name"}]}},
]


def deployment(app: App) -> dict:
    """As it is written in git."""
    spec = {"replicas": len(app.hosts), "selector": _selector(app), "template": _template(app)}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata(app.name, app.namespace), "spec": spec}


def running_deployment(app: App) -> dict:
    status = dict.fromkeys(("replicas", "availableReplicas", "readyReplicas", "updatedReplicas"), len(app.hosts))
    return managed(deployment(app) | {"status": status}, by="kubectl", status_by="kube-controller-manager")


def budget(app: App) -> dict:
    healthy, allowed = len(app.hosts), -(-len(app.hosts) // 4)
    status = {"currentHealthy": healthy, "desiredHealthy": healthy - allowed, "expectedPods": healthy}
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": metadata(app.name, app.namespace, generation=1),
        "spec": {"maxUnavailable": "25%", "selector": _selector(app)},
        "status": status | {"disruptionsAllowed": allowed, "observedGeneration": 1},
    }


def pod(app: App, index: int) -> dict:
    revision, unique = _digest(app.name)[:10], _digest(f"{app.name}-{index}")
    owner = app.name if app.kind == "DaemonSet" else f"{app.name}-{revision}"
    reference = {"apiVersion": "apps/v1", "kind": "DaemonSet" if app.kind == "DaemonSet" else "ReplicaSet"}
    reference |= {"name": owner, "uid": metadata(owner)["uid"], "controller": True, "blockOwnerDeletion": True}
    template, node, token = _template(app), app.hosts[index].name, f"kube-api-access-{unique[:5]}"
    spec = template["spec"] | {"nodeName": node, "priority": 0, "preemptionPolicy": "PreemptLowerPriority"}
    spec["volumes"] = [{"name": token, "projected": {"defaultMode": 420, "sources": _TOKEN_SOURCES}}]
    for container in spec["containers"]:
        container["volumeMounts"] = [{"mountPath": "/var/run/secrets/kubernetes.io", "name": token, "readOnly": True}]
    spec["tolerations"] += [
        {"effect": "NoExecute", "key": f"node.kubernetes.io/{key}", "operator": "Exists", "tolerationSeconds": 300}
        for key in (() if app.kind == "DaemonSet" else ("not-ready", "unreachable"))
    ]
    if app.kind == "DaemonSet":
        terms = [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}]
        required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": terms}}
        spec["affinity"] = {"nodeAffinity": required}
    own = metadata(f"{owner}-{unique[5:13]}", app.namespace, generateName=f"{owner}-", ownerReferences=[reference])
    own |= template["metadata"]
    own["labels"]["pod-template-hash"] = revision
    item = {"apiVersion": "v1", "kind": "Pod", "metadata": own, "spec": spec, "status": _status(spec, unique)}
    return managed(item, by="kube-controller-manager", status_by="kubelet")


def _template(app: App) -> dict:
    labels = {"app": app.name, "app.kubernetes.io/part-of": app.namespace}
    spare = _SIDECAR if app.sidecar else (0, 0)
    containers = [_container("main", app.millicores - spare[0], app.mebibytes - spare[1], port=8080)]
    spec = {
        "containers": containers + ([_container("proxy", *spare, port=15000)] if app.sidecar else []),
        "dnsPolicy": "ClusterFirst",
        "restartPolicy": "Always",
        "schedulerName": "default-scheduler",
        "securityContext": {},
        "serviceAccountName": "default",
        "terminationGracePeriodSeconds": 30,
        "tolerations": [{"operator": "Exists"}],
    }
    if app.kind == "Deployment":
        labels[f"{TIDE}pod-type"] = "online"
        spec["nodeSelector"] = {f"{TIDE}node-type": "online"}
        spec["tolerations"] = [{"key": f"{TIDE}offline-not-used", "operator": "Exists"}]
    if app.rule == "anti-affinity":
        terms = [{"labelSelector": _selector(app), "topologyKey": "kubernetes.io/hostname"}]
        spec["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}
    if app.rule == "spread":
        rule = {"maxSkew": 1, "topologyKey": "topology.kubernetes.io/zone", "whenUnsatisfiable": "DoNotSchedule"}
        spec["topologySpreadConstraints"] = [rule | {"labelSelector": _selector(app)}]
    return {"metadata": {"labels": labels, "annotations": {"prometheus.io/scrape": "true"}}, "spec": spec}


def _container(name: str, millicores: int, mebibytes: int, *, port: int) -> dict:
    memory = f"{mebibytes}Mi"
    return {
        "name": name,
        "image": f"registry.example/{name}:1.42.0",
        "imagePullPolicy": "IfNotPresent",
        "args": [f"--port={port}"],
        "env": [{"name": "LOG_LEVEL", "value": "info"}, {"name": "REGION", "value": "eu"}],
        "ports": [{"containerPort": port, "protocol": "TCP"}],
        "readinessProbe": {"httpGet": {"path": "/ready", "port": port, "scheme": "HTTP"}, "periodSeconds": 10},
        "resources": {"limits": {"memory": memory}, "requests": {"cpu": f"{millicores}m", "memory": memory}},
        "terminationMessagePath": "/dev/termination-log",
        "terminationMessagePolicy": "File",
    }


def _status(spec: dict, unique: str) -> dict:
    address = "10." + ".".join(map(str, bytes.fromhex(unique[:6])))
    running = {"ready": True, "started": True, "restartCount": 0, "state": {"running": {"startedAt": EARLIER}}}
    return {
        "conditions": [
            {"lastProbeTime": None, "lastTransitionTime": EARLIER, "status": "True", "type": kind}
            for kind in _CONDITIONS
        ],
        "containerStatuses": [
            running
            | {"name": container["name"], "image": container["image"], "containerID": f"containerd://{unique}"}
            | {"imageID": f"{container['image']}@sha256:{_digest(container['image'])}", "lastState": {}}
            for container in spec["containers"]
        ],
        "phase": "Running",
        "podIP": address,
        "podIPs": [{"ip": address}],
        "qosClass": "Burstable",
        "startTime": EARLIER,
    }


def _selector(app: App) -> dict:
    return {"matchLabels": {"app": app.name}}


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
