"""Random pools, and a plain check of where their pods are that shares no code with the planner."""

from collections import Counter
from random import Random

from slackwater.kube.pods import DO_NOT_DISRUPT
from testkit.objects import ZONE, budget, daemon, node, pod, pod_affinity, spread

GPU = "nvidia.com/gpu"


def random_fleet(seed):
    """Objects in a state that a scheduler could have reached, the pool's settings, and the nodes that must be held."""
    chance = Random(seed)
    is_new = chance.random() < 0.2
    nodes = [_node(chance, f"n{number:02}", is_new) for number in range(chance.choice([2, 4, 6, 9, 14, 24]))]
    pods = [daemon(f"log-{n}", name(each), cpu=1) for n, each in enumerate(nodes) if seed % 2]
    budgets, held = [], set()
    for app in range(chance.randint(1, 7)):
        options, protection = (
            _workload(chance, f"app{app}", is_new),
            chance.choice([None] * 12 + ["bare", "pin", "pdb"]),
        )
        options |= {"bare": {"owner": None}, "pin": {"annotations": {DO_NOT_DISRUPT: "true"}}}.get(protection, {})
        budgets.append(budget(f"app{app}", allowed=0 if protection == "pdb" else 1))
        for replica in range(chance.randint(1, 2 if protection else len(nodes))):
            made = pod(f"app{app}-{replica}", **options)
            hosts = [each for each in nodes if in_service(each) and not objections(made, each, pods)]
            if hosts and chance.random() < 0.97:
                made = pod(name(made), name(chance.choice(hosts)), **options)
                held |= {made["spec"]["nodeName"]} if protection and options["side"] != "offline" else set()
            elif protection or chance.random() < 0.7:
                continue
            pods.append(made)
    settings = {
        "online": chance.choice([0, 0, 1, "20%"]),
        "offline": chance.choice([0, 0, 1, "20%"]),
        "min_online_nodes": chance.choice([0, 1, 2]),
        "headroom": chance.choice(["0%", "10%", "30%"]),
        "survive_node_loss": chance.random() < 0.4,
        "cooldown": chance.choice([0, 600]),
    }
    return [*nodes, *pods, *budgets], settings, held


def name(item):
    return item["metadata"]["name"]


def objections(newcomer, host, pods):
    """Why the pod may not be on the node, beside the other `pods`."""
    spec, app = newcomer["spec"], newcomer["metadata"]["labels"]["app"]
    others = [each for each in pods if each is not newcomer]
    neighbours = [each for each in others if each["spec"].get("nodeName") == name(host)]
    asked = sum(map(_requests, [newcomer, *neighbours]), Counter())
    size = _amounts(host["status"]["allocatable"])
    tolerated = {each.get("key") for each in spec.get("tolerations", [])}
    shuns_its_like = "affinity" in spec or "ports" in spec["containers"][0]
    found = {
        "over-filled": any(asked[resource] > size[resource] for resource in asked),
        "selector": not spec.get("nodeSelector", {}).items() <= host["metadata"]["labels"].items(),
        "taint": any(not tolerated & {taint["key"], None} for taint in host["spec"]["taints"]),
        "its like": shuns_its_like and any(each["metadata"]["labels"]["app"] == app for each in neighbours),
    }
    return [objection for objection, applies in found.items() if applies]


def in_service(item):
    return item["status"]["conditions"][0]["status"] == "True" and not item["spec"]["unschedulable"]


def _requests(item):
    return _amounts(item["spec"]["containers"][0]["resources"]["requests"]) + Counter(pods=1)


def _amounts(quantities):
    return Counter({resource: int(amount.removesuffix("Gi")) for resource, amount in quantities.items()})


def _node(chance, called, is_new):
    cpu = chance.choice([8, 8, 16, 32])
    return node(
        called,
        None if is_new else chance.choice(["online"] * 6 + ["offline"] * 2 + ["reserve-online", "reserve-offline"]),
        cpu=cpu,
        memory=f"{cpu * chance.choice([2, 4])}Gi",
        resources={GPU: chance.choice("0002"), "pods": chance.choice(["5", "110", "110"])},
        zone=chance.choice("abc"),
        ready=chance.random() > 0.04,
        cordoned=chance.random() < 0.04,
    )


def _workload(chance, app, is_new):
    cpu = chance.choice([1, 1, 2, 3, 5])
    options = {"cpu": cpu, "memory": f"{cpu * chance.choice([1, 2, 4])}Gi"}
    requests = {"cpu": str(cpu), "memory": options["memory"]}
    listener = {"name": "main", "resources": {"requests": requests}, "ports": [{"hostPort": 8000 + int(app[-1])}]}
    rules = [
        {"requests": {GPU: "1"}},
        {"affinity": pod_affinity(app, anti=True)},
        {"topologySpreadConstraints": spread(app, ZONE, maxSkew=2)},
        {"containers": [listener]},
    ]
    side = None if is_new else chance.choice(["online"] * 5 + ["offline"])
    return options | {"side": side} | chance.choice([{}] * 5 + rules)
