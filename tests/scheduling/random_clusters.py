"""Small random clusters, and pods for them, that use every constraint that the fit model knows."""

from slackwater.sandbox import START_AFTER, STOP_AFTER, node
from testkit.objects import HOSTNAME, ZONE

GPU = "example.com/gpu"
NAMESPACES = {"shop": {"team": "red"}, "bank": {"team": "red"}, "lab": {"team": "blue"}}
VOLUMES = {
    "zonal": {"key": ZONE, "operator": "In", "values": ["a"]},
    "fast": {"key": "disk", "operator": "In", "values": ["ssd"]},
    "labelled": {ZONE: "b__c"},
    "beta": {"failure-domain.beta.kubernetes.io/zone": "a__b"},
}
"""Each claim's node affinity, or the older zone label that it has instead."""


_APPS = ("web", "db", "cache")
_TAINTS = [
    {"key": "team", "value": "x", "effect": effect} for effect in ("NoSchedule", "NoExecute", "PreferNoSchedule")
]
_TOLERATIONS = [
    {"key": "team", "operator": "Exists"},
    {"key": "team", "value": "x", "effect": "NoSchedule"},
    {"key": "team", "value": "y"},
    {"operator": "Exists", "effect": "NoExecute"},
    {"key": "node.kubernetes.io/unschedulable", "operator": "Exists"},
]


def pin(name):
    """A resource that only this node has. Unlike an affinity, asking for it changes no other rule's meaning."""
    return f"pin.example.com/{name}"


def random_node(chance, name):
    resources = {"pods": chance.choice(["3", "110", "110", "110"]), pin(name): "100"}
    made = node(
        name,
        cpu=chance.choice(["3", "4500m", "8"]),
        memory=chance.choice(["4Gi", "8G", "16Gi"]),
        zone=chance.choice("abc"),
        labels=_some(chance, 0.7, disk=chance.choice(["ssd", "hdd"]), cores=chance.choice(["4", "16", "many"])),
        taints=[chance.choice(_TAINTS)] * (chance.random() < 0.25),
        resources=resources | _some(chance, 0.5, **{GPU: "2"}),
    )
    if chance.random() < 0.12:
        del made["metadata"]["labels"][ZONE]
    if (health := chance.random()) < 0.07:
        made["spec"]["unschedulable"] = True
    elif health < 0.11:
        made["status"]["conditions"][0]["status"] = "False"
        made["spec"]["taints"].append({"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"})
    return made


def random_tenant(chance, name, on):
    """A pod that is bound already, and that neither a taint nor the kubelet will touch."""
    made = _pod(chance, name, scale=1, odds=0.12)
    made["spec"] |= {"nodeName": on, "tolerations": [{"operator": "Exists"}]}
    return made


def random_probe(chance, name, *, nodes, to):
    """A pod that the scheduler can put on the node `to`, or nowhere."""
    # Half of them pass most tests of the node alone, so that the rules about other pods decide.
    is_picky = chance.random() < 0.5
    made = _pod(chance, name, scale=chance.choice([1, 3]) * is_picky, odds=0.2)
    spec = made["spec"]
    spec["containers"][0]["resources"]["limits"][pin(to)] = "1"
    spec["tolerations"] = chance.sample(_TOLERATIONS, chance.randint(0, 2)) if is_picky else _TOLERATIONS[:1]
    spec |= _some(chance, 0.1, nodeSelector={"disk": "ssd"})
    claim = {"name": "data", "persistentVolumeClaim": {"claimName": chance.choice(list(VOLUMES))}}
    spec |= _some(chance, 0.25 * is_picky, volumes=[claim])
    spec |= _some(chance, 0.6, topologySpreadConstraints=_spreads(chance, made["metadata"]["labels"]["app"]))
    terms = [_node_term(chance, nodes) for _ in range(chance.randint(1, 2))]
    spec["affinity"] |= _some(chance, 0.3 * is_picky, nodeAffinity=_required({"nodeSelectorTerms": terms}))
    spec["affinity"] |= _some(chance, 0.2, podAffinity=_required(_pod_terms(chance)))
    return made


def _pod(chance, name, *, scale, odds):
    def resources():
        asked = {"cpu": f"{scale * chance.choice([0, 250, 500])}m", "memory": f"{scale * chance.choice([1, 900])}Mi"}
        return {"requests": {}, "limits": {}} | {chance.choice(["requests", "requests", "limits"]): asked}

    def container(name, **fields):
        return {"name": name, "image": "example", "resources": resources(), **fields}

    def ports():
        port = {"containerPort": 80, "hostPort": chance.choice([80, 81]), "protocol": chance.choice(["TCP", "UDP"])}
        return [port | _some(chance, 0.5, hostIP=chance.choice(["0.0.0.0", "10.0.0.1", "10.0.0.2"]))]

    main = container("main", **_some(chance, 0.3, ports=ports()))
    main["resources"]["limits"] |= _some(chance, 0.1, **{GPU: "1"})
    starters = [
        container(f"init-{number}", **_some(chance, 0.4, restartPolicy="Always"), **_some(chance, 0.2, ports=ports()))
        for number in range(chance.choice([0, 0, 1, 3]))
    ]
    spec = {"containers": [main], "initContainers": starters, **_some(chance, 0.15, runtimeClassName="heavy")}
    spec["affinity"] = _some(chance, odds, podAntiAffinity=_required(_pod_terms(chance)))
    if not starters and chance.random() < 0.2:
        spec["resources"] = {chance.choice(["requests", "limits"]): {"cpu": f"{scale * 1500 + 100}m"}}
    metadata = {
        "name": name,
        "namespace": chance.choice(["shop", "shop", "shop", *NAMESPACES]),
        "labels": {"app": chance.choice(_APPS), "version": chance.choice("12")},
        "annotations": {START_AFTER: "never", STOP_AFTER: "never"},
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}


def _node_term(chance, nodes):
    if chance.random() < 0.2:
        return {"matchFields": [{"key": "metadata.name", "operator": "NotIn", "values": [chance.choice(nodes)]}]}
    requirements = [
        {"key": ZONE, "operator": chance.choice(["In", "NotIn"]), "values": chance.sample("abc", 2)},
        {"key": "disk", "operator": chance.choice(["Exists", "DoesNotExist"])},
        {"key": "cores", "operator": chance.choice(["Gt", "Lt"]), "values": ["8"]},
    ]
    return {"matchExpressions": chance.sample(requirements, chance.choice([1, 1, 2]))}


def _pod_terms(chance):
    namespaces = chance.choice([{}, {"matchLabels": {"team": "red"}}])
    return [
        {"topologyKey": chance.choice([HOSTNAME, HOSTNAME, ZONE, "disk"]), "labelSelector": _selector(chance)}
        | _some(chance, 0.2, namespaces=["bank", "lab"], namespaceSelector=namespaces, matchLabelKeys=["version"])
        for _ in range(chance.choice([1, 1, 2]))
    ]


def _spreads(chance, app):
    return [
        {
            "topologyKey": key,
            "maxSkew": chance.choice([1, 1, 2]),
            "whenUnsatisfiable": "DoNotSchedule",
            "labelSelector": chance.choice([{"matchLabels": {"app": app}}, _selector(chance)]),
        }
        | _some(chance, 0.25, nodeAffinityPolicy="Ignore", nodeTaintsPolicy="Honor", matchLabelKeys=["version"])
        | chance.choice([{}, {}, {}, {"minDomains": 4}, {"whenUnsatisfiable": "ScheduleAnyway"}])
        for key in chance.sample([HOSTNAME, ZONE, "disk"], chance.choice([1, 1, 2]))
    ]


def _selector(chance):
    apps = {"key": "app", "operator": chance.choice(["In", "NotIn"]), "values": chance.sample(_APPS, 2)}
    return chance.choices(
        [{"matchLabels": {"app": chance.choice(_APPS)}}, {"matchExpressions": [apps]}, {}], [6, 3, 1]
    )[0]


def _required(rule):
    return {"requiredDuringSchedulingIgnoredDuringExecution": rule}


def _some(chance, odds, **fields):
    return {key: value for key, value in fields.items() if chance.random() < odds}
