"""Follows every pod of a cluster through a watch, so that no moment between two reads is missed."""

import contextlib
import threading
from collections import Counter

import msgspec

from slackwater.kube.api.events import WatchEvent
from slackwater.kube.kinds import BUDGETS
from slackwater.kube.pods import PODS, Pod
from slackwater.kube.workloads import workload_of
from testkit.project import eventually


class Witness:
    def __init__(self, client):
        self._client, self._budgets = client, client.list(BUDGETS)
        pods, version = client.versioned_list(PODS, lambda pod: pod)
        self._pods = {pod.metadata.uid: pod for pod in pods}
        # A pod that leaves its ReplicaSet for a surge still serves its Deployment.
        self._workloads = {uid: workload_of(pod).key for uid, pod in self._pods.items()}
        self.fewest_ready = self._ready()
        """By `namespace/name`."""
        self.ended, self.evicted, self.broken_budgets = {}, set(), set()
        """The pods that were deleted, by UID; those of them that the Eviction API took; the budgets that fell short."""
        self._thread = threading.Thread(target=self._follow, args=[version], daemon=True)
        self._thread.start()

    def caught_up(self):
        def agrees():
            assert self._thread.is_alive()
            live = {pod.metadata.uid: pod.metadata.resource_version for pod in self._client.list(PODS)}
            return live == {uid: pod.metadata.resource_version for uid, pod in self._pods.copy().items()}

        eventually(agrees)
        return self

    def workload_of(self, pod):
        return self._workloads[pod.metadata.uid]

    def _follow(self, version):
        with contextlib.suppress(Exception):  # the sandbox ends the watch when it goes
            for line in self._client.watch(PODS.path(), query={"resourceVersion": version}, seconds=3000):
                event = msgspec.json.decode(line, type=WatchEvent)
                self._see(msgspec.json.decode(event.object, type=Pod), is_gone=event.type == "DELETED")

    def _see(self, pod, *, is_gone):
        uid = pod.metadata.uid
        self._workloads.setdefault(uid, workload_of(pod).key)
        self._pods[uid] = pod
        if is_gone or pod.metadata.deletion_timestamp:
            self.ended[uid] = pod
        if any(each.reason == "EvictionByEvictionAPI" for each in pod.status.conditions):
            self.evicted.add(uid)
        if is_gone:
            del self._pods[uid]
        ready = self._ready()
        self.fewest_ready = {key: min(fewest, ready[key]) for key, fewest in self.fewest_ready.items()}
        for budget in (budget for budget in self._budgets if budget.covers(pod)):
            if sum(map(budget.covers, self._serving())) < budget.status.desired_healthy:
                self.broken_budgets.add(budget.key)

    def _serving(self):
        return [pod for pod in self._pods.values() if pod.ready and not pod.metadata.deletion_timestamp]

    def _ready(self):
        return Counter(self._workloads[pod.metadata.uid] for pod in self._serving())
