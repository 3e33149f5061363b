"""The simulation's API server as a member for the real readers and writers, with no pods behind its workloads."""

import threading
from random import Random
from types import SimpleNamespace
from urllib.parse import urlencode

import msgspec

from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.manifests import CLUSTER_SCOPED
from tests.simulation.cluster.errors import ApiError
from tests.simulation.cluster.patches import with_removals
from tests.simulation.cluster.server import Request, Server, parse_url
from tests.simulation.cluster.store import Store, plural_of

_WITH_REPLICAS = ("Deployment", "Rollout", "StatefulSet")


class MemberServer(Server):
    """`world` says whether it is down, and has the objects that tests edit in place."""

    def __init__(self, name, world):
        self.store = Store(Random(name))
        super().__init__(self.store)
        self.name = name
        self.log = []
        self.auditors.append(self.log.append)
        self._world = world
        self._applied = {}
        self._lock = threading.Lock()
        for namespace in ("default", "kube-system", "shop"):
            self.store.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})

    def client(self):
        client = Client.__new__(Client)
        client.context = self.name
        client._transport = SimpleNamespace(send=self._send)
        return client

    def _send(self, method, path, *, query=None, body=None, content_type="", **_):
        if self.name in self._world.down:
            raise ClusterError(self.name, "connection refused")
        parameters = urlencode({key: value for key, value in (query or {}).items() if value})
        target, query = parse_url(f"{path}?{parameters}")
        request = Request(None, method, target, query, body and msgspec.json.decode(body), content_type)
        with self._lock:
            answer = self.handle(request, self._world.refusal(self.name, request))
            data = answer if isinstance(answer, bytes) else msgspec.json.encode(answer)
        if request.status != 200:
            raise ClusterError(self.name, answer["message"], request.status)
        return SimpleNamespace(data=data)

    def _answer(self, request):
        if request.target.name.startswith("/api"):
            kinds = self._world.kinds - {self._world.unserved.get(self.name)}
            served = ({"name": plural_of(k), "kind": k, "namespaced": k not in CLUSTER_SCOPED} for k in kinds)
            return {"resources": list(served)}
        answer = super()._answer(request)
        if request.is_write and request.after:
            self._settle(request.after, is_new=request.before is None)
        return answer

    def _serves(self, target):
        return True

    def _read_all(self, request):
        target = request.target
        if fault := next((cause for (name, kind), cause in self._faults() if plural_of(kind) == target.plural), None):
            raise ApiError(403, fault)
        answer = super()._read_all(request)
        given = (item for item in self._world.objects[self.name] if plural_of(item["kind"]) == target.plural)
        answer["items"] += (item for item in given if target.namespace in ("", item["metadata"].get("namespace")))
        return answer

    def _faults(self):
        return [(key, cause) for key, cause in self._world.faults.items() if key[0] == self.name]

    def _create(self, request):
        if not request.is_write:
            return request.body
        request.body.setdefault("kind", {"namespaces": "Namespace", "leases": "Lease"}.get(request.target.plural))
        created = super()._create(request)
        self._applied[created["metadata"]["uid"]] = request.body
        return created

    def _write(self, request, item):
        if "apply-patch" in request.content_type and request.is_write:
            # An apply removes the fields that the one before it had.
            uid, applied = item["metadata"]["uid"], request.body
            request.body = with_removals(self._applied.get(uid, {}), applied)
            self._applied[uid] = applied
        return super()._write(request, item)

    def _settle(self, item, *, is_new):
        """Replicas become available at once, except in a member that is stalled."""
        if is_new:
            item["metadata"]["creationTimestamp"] = f"2030-01-01T00:00:{self._world.runs:02}Z"
        if is_new and item["kind"] == "Job" and (outcome := self._world.outcome(self.name, item)):
            item["status"] = {"conditions": [{"type": outcome, "status": "True", "reason": "BackoffLimitExceeded"}]}
        if item["kind"] in _WITH_REPLICAS:
            wanted = item["spec"].get("replicas", 1)
            had = item.get("status", {}).get("availableReplicas", 0)
            available = min(had, wanted) if self.name in self._world.stalled else wanted
            item["status"] = {"availableReplicas": available, "observedGeneration": item["metadata"]["generation"]}
