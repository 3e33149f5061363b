"""Checks the soak's invariants at every event of a node or a pod.

It reads plain JSON straight from the API server, and shares no model of roles or budgets with Slackwater.
"""

import json
import threading
import time
from collections import Counter

from slackwater.kube.api.client import ClusterError

TIDE, OURS = "tide.katalyst.kubewharf.io/", "slackwater.dev/"
MARK, FENCE, SURGE = f"{OURS}tide", f"{OURS}fence", f"{OURS}surge"
LENT_TAINT = f"{TIDE}online-not-used"
# The labels `node-type`, `reserve` and `tide` of each role, as docs/tide.md gives them.
ROLES = {
    None: (None, None, None),
    "reserve-online": ("online", "true", None),
    "online": ("online", "false", "true"),
    "offline": ("offline", "false", "true"),
}


def key(item):
    return "/".join(filter(None, (item["metadata"].get("namespace"), item["metadata"]["name"])))


def labels(item):
    return item["metadata"].get("labels", {})


def taints(node):
    return {taint["key"] for taint in node["spec"].get("taints", ())}


def role(node):
    return json.loads(node["metadata"].get("annotations", {}).get(MARK, "{}")).get("role")


def is_lent(node):
    return LENT_TAINT in taints(node)


def is_surged(pod):
    controllers = [owner["kind"] for owner in pod["metadata"].get("ownerReferences", ()) if owner.get("controller")]
    return SURGE in pod["metadata"].get("annotations", {}) and controllers != ["ReplicaSet"]


def is_fenced(node):
    return FENCE in taints(node)


def disagreement(node):
    """How the node's labels, taints and mark contradict each other, if they do."""
    labelled = tuple(labels(node).get(TIDE + name) for name in ("node-type", "reserve", "tide"))
    if labelled != ROLES.get(role(node)) or is_lent(node) != (role(node) == "offline"):
        return f"{key(node)} is marked {role(node)}, with the labels {labelled} and the taints {sorted(taints(node))}"
    if is_fenced(node) != (FENCE in node["metadata"].get("annotations", {})):
        return f"{key(node)} has half a fence"
    return None


def is_online_work(pod):
    is_daemon = any(owner["kind"] == "DaemonSet" for owner in pod["metadata"].get("ownerReferences", ()))
    return not (is_daemon or labels(pod).get("app") == "batch" or "deletionTimestamp" in pod["metadata"])


def has_condition(pod, **fields):
    return any(fields.items() <= each.items() for each in pod["status"].get("conditions", ()))


def serves(pod):
    return has_condition(pod, type="Ready", status="True") and "deletionTimestamp" not in pod["metadata"]


class Budget:
    """Its floor comes from its spec and the pods that it covers at the start, so its workload must not be scaled."""

    def __init__(self, item, pods):
        self.key, self._namespace, spec = key(item), item["metadata"]["namespace"], item["spec"]
        self._labels = spec["selector"]["matchLabels"]
        self.floor = spec.get("minAvailable") or sum(map(self.covers, pods)) - spec["maxUnavailable"]
        assert self.floor > 0

    def covers(self, pod):
        return pod["metadata"]["namespace"] == self._namespace and self._labels.items() <= labels(pod).items()


class Follower:
    """Lists and watches one kind, and tells `changed` of each object before and after. `None` stands for absent."""

    def __init__(self, client, path, changed):
        self._client, self._path, self._changed = client, path, changed
        self._objects, self._stopped = {}, False
        self.listed_at = 0
        self.thread = threading.Thread(target=self._follow, daemon=True)

    def all(self):
        return list(self._objects.copy().values())

    def start(self):
        self._list()
        self.thread.start()

    def stop(self):
        self._stopped = True

    def _follow(self):
        while not self._stopped:
            try:
                self._watch() if self._version else self._list()
            except (ClusterError, json.JSONDecodeError):  # the API server is being restarted
                self._version = None
                time.sleep(0.2)

    def _list(self):
        began, listed = time.monotonic(), json.loads(self._client.request("GET", self._path))
        items = {item["metadata"]["uid"]: item for item in listed["items"]}
        # What is new comes first, so that a pod and its replacement are not both missing.
        for uid in [*(items.keys() - self._objects.keys()), *self._objects]:
            self._store(uid, items.get(uid))
        self._version, self.listed_at = listed["metadata"]["resourceVersion"], began

    def _watch(self):
        for line in self._client.watch(self._path, query={"resourceVersion": self._version}, seconds=3000):
            event = json.loads(line)
            if event["type"] == "ERROR":
                break
            self._store(event["object"]["metadata"]["uid"], None if event["type"] == "DELETED" else event["object"])
        self._version = None

    def _store(self, uid, item):
        old = self._objects.pop(uid, None) if item is None else self._objects.get(uid)
        if item is not None:
            self._objects[uid] = item
        self._changed(old, item)


class Audit:
    def __init__(self, client):
        self.violations, self.moves = [], Counter()
        pods = client.get_json("/api/v1/pods")["items"]
        budgets = client.get_json("/apis/policy/v1/poddisruptionbudgets")["items"]
        self._budgets, self._ended = [Budget(each, pods) for each in budgets], set()
        self.nodes = Follower(client, "/api/v1/nodes", self._see_node)
        self.pods = Follower(client, "/api/v1/pods", self._see_pod)

    def __enter__(self):
        self.nodes.start()
        self.pods.start()
        return self

    def __exit__(self, *_):
        self.nodes.stop()
        self.pods.stop()

    def check(self):
        assert self.nodes.thread.is_alive()
        assert self.pods.thread.is_alive()
        assert not self.violations

    def has_listed(self, *, since):
        return min(self.nodes.listed_at, self.pods.listed_at) > since

    def lent(self):
        return [key(node) for node in self.nodes.all() if is_lent(node)]

    def fenced(self):
        return [key(node) for node in self.nodes.all() if is_fenced(node)]

    def online_pods(self):
        return [pod for pod in self.pods.all() if is_online_work(pod)]

    def waiting(self):
        return [key(pod) for pod in self.online_pods() if not pod["spec"].get("nodeName")]

    def _see_node(self, old, new):
        if found := disagreement(new):
            self.violations.append(found)
        if old and is_lent(old) != is_lent(new):
            self.moves["loans" if is_lent(new) else "reclaims"] += 1
        elif old and is_fenced(old) and not is_fenced(new):
            self.moves["fences taken off without a loan"] += 1

    def _see_pod(self, old, new):
        if not old:
            return
        budgets = [each for each in self._budgets if each.covers(old)]
        if serves(old) and not (new and serves(new)):
            for budget in budgets:
                if (left := sum(serves(pod) for pod in self.pods.all() if budget.covers(pod))) < budget.floor:
                    self.violations.append(f"without {key(old)}, {budget.key} has {left} of {budget.floor} pods")
        if new and is_surged(new) and not is_surged(old):
            self.moves["pods surged"] += 1
        if new and "deletionTimestamp" in new["metadata"] and new["metadata"]["uid"] not in self._ended:
            self._ended.add(new["metadata"]["uid"])
            if has_condition(new, reason="EvictionByEvictionAPI"):
                self.moves.update(["evictions", *(["evictions under a budget"] if budgets else [])])
            elif labels(new).get("app") == "batch":
                self.moves["offline pods ended"] += 1
