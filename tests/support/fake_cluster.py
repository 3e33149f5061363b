"""An in-memory API server behind the real `Client`.

It serves get, list, create, delete, merge patch and eviction, with resourceVersion and UID preconditions. It has no
watch, scheduler or controllers: a test plays their part with `add`, `edit` and `on_evicted`.
"""

import json
import re
import threading
from http import HTTPStatus
from itertools import count

import msgspec

from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.kinds import BUDGETS
from slackwater.kube.pods import PODS
from slackwater.mid.node_metrics import NODE_METRICS
from slackwater.tide.planner import TIDE_KINDS

_KINDS = {kind.name: kind for kind in (*TIDE_KINDS, NODE_METRICS)}
_PATH = re.compile(r"/(?:api|apis/[^/]+)/[^/]+(?:/namespaces/([^/]+))?/([^/]+)(?:/([^/]+))?(?:/([^/]+))?")


class FakeCluster(Client):
    credential_expiry = None
    server = "https://east.example"

    def __init__(self, items=(), *, context="east"):
        self.context = context
        self.is_down = False
        self.writes = []
        """The method and path of each write that a client has made."""
        self.evicted = []
        self.before_request = lambda method, path, query: None
        """May raise `ClusterError`, or change an object to cause a conflict."""
        self.on_evicted = lambda pod: None
        self.on_change = lambda: None
        self._objects, self._versions, self._lock = {}, count(1), threading.RLock()
        self.add(*items)

    def add(self, *items):
        """Store objects from `testkit.objects`, replacing any of the same name."""
        for item in items:
            metadata = item["metadata"]
            self._store((_KINDS[item["kind"]].plural, metadata.get("namespace", ""), metadata["name"]), item)
        self.on_change()

    def edit(self, kind, name, patch, *, namespace=""):
        """Merge-patch an object as someone else would. It does not count among the `writes`."""
        key = (kind.plural, namespace, name)
        self._store(key, _merged(self._objects[key], patch))
        self.on_change()

    def all(self, plural):
        """The objects of one kind, as JSON."""
        return [item for key, item in sorted(self._objects.items()) if key[0] == plural]

    def request(self, method, path, *, query=None, body=None, **_):
        query, body = query or {}, json.loads(msgspec.json.encode(body))
        if self.is_down:
            raise ClusterError(self.context, f"no answer to {method} {path}")
        if path == "/healthz":
            return b"ok"
        self.before_request(method, path, query)
        with self._lock:
            answer = msgspec.json.encode(self._serve(method, path, query, body))
        if method != "GET" and "dryRun" not in query:
            self.writes.append((method, path))
            self.on_change()
        return answer

    def _serve(self, method, path, query, body):
        namespace, plural, name, subresource = _PATH.fullmatch(path).groups("")
        if method == "GET" and not name:
            items = [item for item in self.all(plural) if _is_selected(item, namespace, query)]
            return {"metadata": {}, "items": items}
        if method == "POST" and not name:
            key = (plural, namespace, body["metadata"]["name"])
            self._require(key not in self._objects, HTTPStatus.CONFLICT)
            return self._store(key, body)
        key = (plural, namespace, name)
        self._require(key in self._objects, HTTPStatus.NOT_FOUND)
        live = self._objects[key]
        match method, subresource:
            case "GET", _:
                return live
            case "PATCH", _:
                self._check_preconditions(live, body.get("metadata", {}))
                return _merged(live, body) if "dryRun" in query else self._store(key, _merged(live, body))
            case "DELETE", _:
                self._check_preconditions(live, body["preconditions"])
                return self._objects.pop(key)
            case "POST", "eviction":
                self._check_preconditions(live, body["deleteOptions"]["preconditions"])
                return self._evict(key)
        raise NotImplementedError(f"{method} {path}")

    def _evict(self, key):
        """The pod goes at once, unless a PodDisruptionBudget that covers it allows no disruption."""
        pod = self.get(PODS, key[2], namespace=key[1])
        budgets = [budget for budget in self.list(BUDGETS) if budget.covers(pod)]
        self._require(all(each.status.disruptions_allowed for each in budgets), HTTPStatus.TOO_MANY_REQUESTS)
        del self._objects[key]
        self.evicted.append(pod.name)
        self.on_evicted(pod)

    def _store(self, key, item):
        _, namespace, name = key
        metadata = {"namespace": namespace, "uid": f"uid-{name}"} | item["metadata"]
        self._objects[key] = item | {"metadata": metadata | {"resourceVersion": str(next(self._versions))}}
        return self._objects[key]

    def _check_preconditions(self, live, expected):
        for field in ("uid", "resourceVersion"):
            self._require(expected.get(field) in (None, live["metadata"][field]), HTTPStatus.CONFLICT)

    def _require(self, condition, status):
        if not condition:
            raise ClusterError(self.context, status.phrase, status)


def _merged(target, patch):
    """RFC 7386. It stands in for a strategic merge patch too, so lists are always replaced."""
    if not isinstance(patch, dict):
        return patch
    target = target if isinstance(target, dict) else {}
    merged = target | {key: _merged(target.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in merged.items() if value is not None}


def _is_selected(item, namespace, query):
    metadata = item["metadata"]
    fields = {f"metadata.{key}": metadata[key] for key in ("name", "namespace")}
    fields["spec.nodeName"] = item.get("spec", {}).get("nodeName", "")
    return (
        namespace in ("", metadata["namespace"])
        and _matches(query.get("fieldSelector", ""), fields)
        and _matches(query.get("labelSelector", ""), metadata.get("labels", {}))
    )


def _matches(selector, values):
    """Only terms with `=` and `!=` are supported."""
    terms = (re.fullmatch(r"([^!=]+)(!?=)(.*)", term).groups() for term in selector.split(",") if term)
    return all((values.get(key) == value) == (operator == "=") for key, operator, value in terms)
