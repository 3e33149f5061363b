"""A 100-core, 100 GiB node with its NodeMetric, and the plan for it."""

import json
from datetime import UTC, datetime, timedelta

import msgspec

from slackwater.declaration.colocation import read_colocation
from slackwater.declaration.model import Cluster
from slackwater.declaration.yaml.documents import Document
from slackwater.kube.state import ClusterState
from slackwater.mid.marks import MAPS, MARK, MID_CPU, MID_MEMORY
from slackwater.mid.planner import MID_KINDS, plan_mid

NOW = datetime(2027, 1, 15, 3, tzinfo=UTC)
GI = 2**30


def node(name="n1", *, live=None, owner=None, labels=None, annotations=None):
    size = {"cpu": "100", "memory": "100Gi"} | (dict(zip((MID_CPU, MID_MEMORY), live, strict=True)) if live else {})
    made = {
        "kind": "Node",
        "metadata": {"name": name, "labels": labels or {}, "annotations": annotations or {}},
        "status": {"capacity": dict(size), "allocatable": dict(size)},
    }
    return edited(made, {}, by=owner, owning=(MID_CPU, MID_MEMORY)) if owner else made


def edited(original, values, *, by, owning=None, maps=MAPS):
    status = original["status"] | {name: _merged(original["status"][name], values) for name in maps}
    fields = {"f:status": {f"f:{name}": {f"f:{key}": {} for key in owning or values} for name in maps}}
    entries = [{"manager": by, "subresource": "status", "fieldsV1": fields}]
    return original | {"metadata": original["metadata"] | {"managedFields": entries}, "status": status}


def applied(original, plan):
    """The node once the plan's write to it has been made."""
    (mark,) = (write.mark for write in plan.goal.pending if write.node == original["metadata"]["name"])
    values = mark.values.amounts() if mark and mark.values else {MID_CPU: None, MID_MEMORY: None}
    annotations = _merged(original["metadata"]["annotations"], {MARK: mark.encode() if mark else None})
    marked = original | {"metadata": original["metadata"] | {"annotations": annotations}}
    return edited(marked, values, by="slackwater")


def metric(name="n1", *, cpu="4", memory="8Gi", age=0, used=("10", "10Gi"), **status):
    defaults = {
        "updateTime": (NOW - timedelta(seconds=age)).isoformat(),
        "nodeMetric": {"nodeUsage": {"resources": dict(zip(("cpu", "memory"), used, strict=False))}},
        "prodReclaimableMetric": {"resource": {"resources": {"cpu": cpu, "memory": memory}}},
    }
    return {"kind": "NodeMetric", "metadata": {"name": name}, "status": defaults | status}


def pod(name="p", *, requests=None, labels=None, phase="Running", **spec):
    return {
        "kind": "Pod",
        "metadata": {"name": name, "namespace": "shop", "labels": labels or {}},
        "spec": {"nodeName": "n1", "containers": [{"resources": {"requests": requests or {}}}], **spec},
        "status": {"phase": phase},
    }


def cluster(*, take_over=False, **settings):
    data = {"colocation-config": json.dumps({"enable": True} | settings)}
    config_map = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "slo-controller-config"}, "data": data}
    colocation = read_colocation(Document(config_map, "test"))
    return Cluster(name="east", context="east", colocation=colocation, take_over_mid=take_over)


def state(*objects):
    def views(kind):
        return [msgspec.json.decode(json.dumps(each), type=kind.view) for each in objects if each["kind"] == kind.name]

    return ClusterState({kind: views(kind) for kind in MID_KINDS})


def plan(*objects, stack="prod", **settings):
    return plan_mid(cluster(**settings), state(*objects), stack=stack, now=NOW)


def published(**settings):
    """A node on which the default metric has been published."""
    return applied(node(), plan(node(), metric(), **settings))


def _merged(values, patch):
    return {key: value for key, value in (values | patch).items() if value is not None}
