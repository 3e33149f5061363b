"""Builders of Kubernetes objects as JSON, and of a `ClusterState` from them."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

import msgspec

from slackwater.declaration.guard_rails import GuardRails
from slackwater.declaration.pools import POD_TYPE_LABEL, PoolKeys
from slackwater.declaration.units import Share
from slackwater.kube.objects import Kind, Owner
from slackwater.kube.state import ClusterState
from slackwater.kube.surges import SURGE, Surge
from slackwater.kube.taints import Taint
from slackwater.kube.workloads import TEMPLATE_HASH
from slackwater.tide.model.roles import Role, role_labels
from slackwater.tide.planner import TIDE_KINDS

Json = dict[str, Any]

NOW = datetime(2026, 1, 5, 12, tzinfo=UTC)
KEYS = PoolKeys()
NO_EXECUTE = PoolKeys(
    evict_online_taint=Taint(key=KEYS.evict_online_taint.key, value="true", effect="NoExecute"),
    evict_offline_taint=Taint(key=KEYS.online_taint_key, value="true", effect="NoExecute"),
)
"""The taints of Katalyst's controller, as a manifest may name them."""
ZONE = "topology.kubernetes.io/zone"
HOSTNAME = "kubernetes.io/hostname"
LENT_TAINT: Json = msgspec.to_builtins(KEYS.evict_online_taint)
RECLAIMED_TAINT: Json = msgspec.to_builtins(NO_EXECUTE.evict_offline_taint)
NO_EXECUTE_TAINT: Json = msgspec.to_builtins(NO_EXECUTE.evict_online_taint)
RAILS_OFF = GuardRails(
    min_online_nodes=0,
    headroom=Share(0, percent=True),
    survive_node_loss=False,
    evict_sole_replicas=True,
    cooldown=0,
    max_drains_per_run=Share(100, percent=True),
)


def node(
    name: str,
    role: str | None = None,
    *,
    cpu: str | int = 8,
    memory: str = "32Gi",
    resources: Mapping[str, str] | None = None,
    pool: str | None = "general",
    zone: str = "a",
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    taints: Sequence[Json] | None = None,
    ready: bool = True,
    cordoned: bool = False,
) -> Json:
    """A node with the label `pool: <pool>`. With a role it has that role's labels, and if offline its taint."""
    own = {HOSTNAME: name, ZONE: zone} | ({"pool": pool} if pool else {})
    if role and pool:
        own |= role_labels(Role(role), pool=pool, keys=KEYS)
    if taints is None:
        taints = [LENT_TAINT] if role in ("offline", "reserve-offline") else []
    size = {"cpu": str(cpu), "memory": memory, "pods": "110", **(resources or {})}
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {"name": name, "labels": {**own, **(labels or {})}, "annotations": dict(annotations or {})},
        "spec": {"taints": list(taints), "unschedulable": cordoned},
        "status": {"capacity": size, "allocatable": size, "conditions": [{"type": "Ready", "status": str(ready)}]},
    }


def pod(
    name: str,
    on: str | None = None,
    *,
    side: str | None = "online",
    cpu: str | int = 1,
    memory: str = "1Gi",
    requests: Mapping[str, str] | None = None,
    namespace: str = "shop",
    owner: str | None = "ReplicaSet",
    labels: Mapping[str, str] | None = None,
    annotations: Mapping[str, str] | None = None,
    phase: str | None = None,
    terminating: bool | float = False,
    **spec: Any,
) -> Json:
    """A pod running `on` a node, or else refused by the scheduler. `web-1` belongs to the workload and app `web`.

    `side` is "online" or "offline", with Katalyst's label, selector and toleration, or `None` for a plain pod.
    `terminating` may give the seconds of grace that are left.
    """
    app = name.rpartition("-")[0] or name
    metadata: Json = {"name": name, "namespace": namespace, "uid": f"uid-{name}", "labels": {"app": app}}
    metadata["annotations"] = dict(annotations or {})
    if owner:
        metadata["ownerReferences"] = [
            {"apiVersion": "apps/v1", "kind": owner, "name": app, "uid": f"uid-{app}", "controller": True}
        ]
    if terminating:
        metadata["deletionTimestamp"] = ago(0 if terminating is True else -terminating)
    asked = {"cpu": str(cpu), "memory": memory, **(requests or {})}
    base: Json = {"containers": [{"name": "main", "image": "example", "resources": {"requests": asked}}]}
    if side:
        metadata["labels"][POD_TYPE_LABEL] = side
        base["nodeSelector"] = {KEYS.online_label.key: side}
        base["tolerations"] = [toleration(RECLAIMED_TAINT if side == "online" else LENT_TAINT)]
    metadata["labels"] |= labels or {}
    if on:
        base["nodeName"] = on
    refused = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
    status = {
        "phase": phase or ("Running" if on else "Pending"),
        "conditions": [{"type": "Ready", "status": "True"} if on else refused],
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": base | spec, "status": status}


def daemon(name: str, on: str, **options: Any) -> Json:
    """A DaemonSet's pod, which by default tolerates everything."""
    return pod(name, on, **{"side": None, "owner": "DaemonSet", "tolerations": [{"operator": "Exists"}], **options})


def anchor(on: str) -> Json:
    """A pod that takes no room and holds its node for good, so that an online reserve keeps that node."""
    return pod(f"anchor{on}", on, side=None, owner=None, cpu=0, memory="0")


def refused(name: str, *, seconds: float, message: str = "", **options: Any) -> Json:
    """An ordinary pod that the scheduler first refused so many seconds before `NOW`."""
    made = pod(name, **{"side": None} | options)
    made["status"]["conditions"][0] |= {"lastTransitionTime": ago(seconds), "message": message}
    return made


def with_status(item: Json, **status: Any) -> Json:
    return item | {"status": item["status"] | status}


def ago(seconds: float) -> str:
    return (NOW - timedelta(seconds=seconds)).isoformat()


def controller(kind: str, name: str, *, template: Json | None = None, namespace: str = "shop", **spec: Any) -> Json:
    """A Deployment, ReplicaSet, StatefulSet or DaemonSet. `template` is a pod's spec."""
    spec = {"template": {"metadata": {"labels": {"app": name}}, "spec": template or {}}, **spec}
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name, "namespace": namespace}, "spec": spec}


def deployed(name: str, on: str | None = None, *, revision: str = "abc", **options: Any) -> Json:
    """An ordinary pod of a Deployment, such as `web-1` of `web`."""
    item = pod(name, on, **{"side": None} | options)
    item["metadata"]["labels"][TEMPLATE_HASH] = revision
    owner = item["metadata"]["ownerReferences"][0]
    owner |= {"name": f"{owner['name']}-{revision}", "uid": f"{owner['uid']}-{revision}"}
    return item


def deployment(
    name: str, replicas: int, *, surge: int | str = "25%", unavailable: int | str = "25%", **spec: Any
) -> Json:
    strategy = {"rollingUpdate": {"maxSurge": surge, "maxUnavailable": unavailable}}
    item = controller("Deployment", name, replicas=replicas, **{"strategy": strategy} | spec)
    item["metadata"]["uid"] = f"uid-{name}"
    return item


def unready(item: Json, *, seconds: float = 0) -> Json:
    """A bound pod that has not been ready for so many seconds before `NOW`."""
    return with_status(item, conditions=[{"type": "Ready", "status": "False", "lastTransitionTime": ago(seconds)}])


def surged(item: Json, **mark: Any) -> Json:
    """A pod of `deployed` as a drain leaves it while its replacement starts."""
    (replica_set,) = item["metadata"]["ownerReferences"]
    name = item["metadata"]["labels"]["app"]
    owners = [replica_set | {"controller": False}, {"kind": "Deployment", "name": name, "controller": True}]
    annotation = Surge(stack="test", replica_set=msgspec.convert(replica_set, Owner), **mark).encode()
    return item | {"metadata": item["metadata"] | {"ownerReferences": owners, "annotations": {SURGE: annotation}}}


def toleration(taint: Json) -> Json:
    return {"key": taint["key"], "operator": "Exists"}


def budget(app: str, *, allowed: int, name: str | None = None, namespace: str = "shop", **status: int) -> Json:
    return {
        "apiVersion": "policy/v1",
        "kind": "PodDisruptionBudget",
        "metadata": {"name": name or app, "namespace": namespace},
        "spec": {"selector": {"matchLabels": {"app": app}}},
        "status": {"disruptionsAllowed": allowed, **status},
    }


def pod_affinity(app: str, key: str = HOSTNAME, *, anti: bool = False, **term: Any) -> Json:
    """A value for a pod's `affinity`."""
    terms = [{"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}, **term}]
    return {"podAntiAffinity" if anti else "podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}


def spread(app: str, key: str = ZONE, **options: Any) -> list[Json]:
    """A value for a pod's `topologySpreadConstraints`."""
    selector = {"matchLabels": {"app": app}}
    return [
        {"topologyKey": key, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": selector, **options}
    ]


def state_of(items: Iterable[Json], *, kinds: Iterable[Kind[Any]] = ()) -> ClusterState:
    """The objects as the planner sees them. `kinds` adds to those that tide reads."""
    by_name = {kind.name: kind for kind in (*TIDE_KINDS, *kinds)}
    objects: dict[Kind[Any], list[Any]] = {kind: [] for kind in by_name.values()}
    for item in items:
        kind = by_name[item["kind"]]
        objects[kind].append(msgspec.json.decode(msgspec.json.encode(item), type=kind.view))
    return ClusterState(objects)
