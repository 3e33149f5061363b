"""Judges Deployments as their clients see them: by the ready endpoints of a Service. It uses none of tide's code."""

import contextlib
import json
import math
import threading

from testkit.project import eventually

_SLICES = "/apis/discovery.k8s.io/v1/endpointslices"


def least_available(spec):
    """How many replicas a Deployment's own rollout keeps."""
    replicas, strategy = spec["replicas"], spec["strategy"]
    if strategy["type"] == "Recreate":
        return 0

    def pods(limit, rounded):
        return rounded(replicas * int(limit[:-1]) / 100) if isinstance(limit, str) else limit

    surge = pods(strategy["rollingUpdate"]["maxSurge"], math.ceil)
    unavailable = pods(strategy["rollingUpdate"]["maxUnavailable"], math.floor)
    return max(replicas - (unavailable or int(not surge)), 0)


class Endpoints:
    """Gives each Deployment a Service, waits until that has all its replicas, and follows it through a watch."""

    def __init__(self, client):
        self._client = client
        deployments = client.get_json("/apis/apps/v1/deployments")["items"]
        specs = {"{namespace}/{name}".format(**item["metadata"]): item["spec"] for item in deployments}
        for key, spec in specs.items():
            namespace, _, name = key.partition("/")
            service = {"selector": spec["selector"]["matchLabels"], "ports": [{"port": 80}]}
            client.create(f"/api/v1/namespaces/{namespace}/services", {"metadata": {"name": name}, "spec": service})
        self.wanted = {key: spec["replicas"] for key, spec in specs.items()}
        self.allowed = {key: least_available(spec) for key, spec in specs.items()}
        """The fewest ready endpoints that each Deployment's strategy allows."""
        version = eventually(self._list_once_whole, seconds=180)
        self.fewest = self._ready()
        self._thread = threading.Thread(target=self._follow, args=[version], daemon=True)
        self._thread.start()

    def below_their_strategy(self):
        return self._below(self.allowed)

    def without_any(self):
        """Of those whose strategy keeps one."""
        return self._below({key: min(allowed, 1) for key, allowed in self.allowed.items()})

    def _below(self, floors):
        def has_caught_up():
            assert self._thread.is_alive()
            return _versions(self._client.get_json(_SLICES)["items"]) == _versions(self._slices.copy().values())

        eventually(has_caught_up)
        return sorted(key for key, floor in floors.items() if self.fewest[key] < floor)

    def _list_once_whole(self):
        listed = self._client.get_json(_SLICES)
        self._slices = {piece["metadata"]["uid"]: piece for piece in listed["items"]}
        return self._ready() == self.wanted and listed["metadata"]["resourceVersion"]

    def _follow(self, version):
        with contextlib.suppress(Exception):  # the sandbox ends the watch when it goes
            for line in self._client.watch(_SLICES, query={"resourceVersion": version}, seconds=3000):
                event = json.loads(line)
                slices = self._slices | {event["object"]["metadata"]["uid"]: event["object"]}
                if event["type"] == "DELETED":
                    del slices[event["object"]["metadata"]["uid"]]
                self.fewest = {key: min(ready, self.fewest[key]) for key, ready in self._ready(slices).items()}
                self._slices = slices

    def _ready(self, slices=None):
        ready = dict.fromkeys(self.wanted, 0)
        for piece in (self._slices if slices is None else slices).values():
            service = piece["metadata"]["labels"]["kubernetes.io/service-name"]
            # A selector may match the pods of another workload too.
            own = [end for end in piece["endpoints"] or () if end["targetRef"]["name"].startswith(f"{service}-"[:58])]
            ready[f"{piece['metadata']['namespace']}/{service}"] += sum(end["conditions"]["ready"] for end in own)
        return ready


def _versions(slices):
    return {piece["metadata"]["uid"]: piece["metadata"]["resourceVersion"] for piece in slices}
