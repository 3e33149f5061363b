"""Carries out a history's events. Each public method is one action."""

from dataclasses import replace
from typing import TYPE_CHECKING

from tests.simulation.checks.nodes import is_lent
from tests.simulation.cluster.kubelet import DEVICE_PLUGIN
from tests.simulation.cluster.objects import Json, is_active, is_ready, name_of, node_of, requests_of
from tests.simulation.histories import manifests
from tests.simulation.histories.model import Node
from tests.simulation.product.network import Refusal
from tests.simulation.runtime.kernel import KERNEL

if TYPE_CHECKING:
    from tests.simulation.world import World


class Events:
    def __init__(self, world: "World") -> None:
        self._world = world
        self._store = world.cluster.store
        self._network = world.network
        self._product = world.product
        self._releases = dict.fromkeys(world.workloads, 1)

    def scale(self, workload: str, replicas: int) -> None:
        self._world.sizes[workload].append((KERNEL.now, replicas))
        self._change(workload, replicas=replicas)

    def pin(self, workload: str) -> None:
        """Start a pod that can use only the online node with the least room."""
        online = (name_of(node) for node in self._store.all("nodes") if not is_lent(node))
        self._change(workload, node=min(online, key=self._world.free_cpu))
        self.scale(workload, 1)

    def roll_out(self, workload: str, growth: float) -> None:
        self._releases[workload] += 1
        largest = self._world.history.nodes[0].cpu - 0.5
        self._change(workload, cpu=min(self._world.workloads[workload].cpu * growth, largest))
        if growth == 2:  # a script's second edit, which costs the generator no choice of its own
            self._later(0.5, f"{workload} is edited again", lambda: self.roll_out(workload, 1))

    def resize(self, workload: str, factor: float) -> None:
        """Resize the pods in place. With pod-level resources the resize stays pending, and a pod keeps its room."""
        for pod in filter(is_ready, self._pods(workload)):
            before = requests_of(pod)["cpu"]
            after = round(before * factor)
            if after - before > self._world.free_cpu(node_of(pod)):
                continue
            resources = {"resources": {"requests": {"cpu": f"{after}m"}}}
            if "resources" not in pod["spec"]:
                self._store.patch(pod, {"spec": {"containers": [{"name": "main", **resources}]}})
                continue
            held = {"cpu": f"{before}m"}
            self._store.patch(
                pod, {"spec": resources, "status": {"resources": {"requests": held}, "allocatedResources": held}}
            )

    def fail_probe(self, workload: str, seconds: float) -> None:
        if pods := list(filter(is_ready, self._pods(workload))):
            pod = self._world.random.choice(pods)
            self._world.cluster.kubelet.set_ready(pod, ready=False)
            self._later(seconds, "the probe passes", lambda: self._world.cluster.kubelet.set_ready(pod, ready=True))

    def delete_pod(self, workload: str) -> None:
        for pod in self._pods(workload)[:1]:
            self._store.delete(pod)

    def break_starts(self, workload: str, seconds: float) -> None:
        self._world.cluster.kubelet.broken.add(workload)
        self._later(seconds, f"pods of {workload} start again", lambda: self._world.cluster.kubelet.mend(workload))

    def add_node(self, node: Node) -> None:
        for manifest in manifests.node_objects(node, has_mid=self._world.history.commit.has_mid):
            self._store.create(manifest)

    def roll_out_plugin(self) -> None:
        for daemon_set in self._store.all("daemonsets", DEVICE_PLUGIN):
            container = {"name": "main", "image": f"example.com/plugin:{KERNEL.now:.0f}"}
            self._store.patch(daemon_set, {"spec": {"template": {"spec": {"containers": [container]}}}})

    def edit(self, rails: dict) -> None:
        self._commit(rails=self._product.repository.head.rails | rails)

    def rename_pool(self) -> None:
        self._commit(pool=f"{self._product.repository.head.pool}2")

    def break_commit(self, seconds: float) -> None:
        self._commit(is_broken=True)
        self._later(seconds, "the commit is fixed", lambda: self._commit(is_broken=False))

    def violate_policy(self, seconds: float) -> None:
        self._commit(violates_policy=True)
        self._later(seconds, "the policy is met", lambda: self._commit(violates_policy=False))

    def hold_lock(self, seconds: float) -> None:
        self._set_for(seconds, self._product.backend, "is_locked_by_another", True, usual=False)

    def slow_down(self, latency: float, seconds: float) -> None:
        self._set_for(seconds, self._network, "added_latency", latency, usual=0.0)

    def refuse(self, seconds: float, **refusal: object) -> None:
        self._set_for(seconds, self._network, "refusal", Refusal(**refusal), usual=None)

    def cut_off(self, manner: str, seconds: float) -> None:
        self._network.cut(manner)
        self._set_for(seconds, self._network, "outage", manner, usual="")
        KERNEL.call_later(seconds + 5, self._world.cluster.server.expire_watches)

    def kill(self, writes: int, seconds: float) -> None:
        """Kill the watcher or the update after so many more writes. Nothing runs for `seconds` then."""
        self._world.driver.kill_after(writes, down_for=seconds)

    def command(self, arguments: tuple[str, ...]) -> None:
        self._world.run_command(*arguments)

    def _pods(self, workload: str) -> list[Json]:
        return [pod for pod in self._store.all("pods", workload) if is_active(pod)]

    def _change(self, name: str, **fields: object) -> None:
        workload = self._world.workloads[name] = replace(self._world.workloads[name], **fields)
        manifest = manifests.controller(workload, self._releases[name])
        self._store.replace(self._world.controller_of(name) | {"spec": manifest["spec"]})

    def _commit(self, **fields: object) -> None:
        repository = self._product.repository
        repository.commits.append(replace(repository.head, **fields))

    def _set_for(self, seconds: float, holder: object, field: str, value: object, *, usual: object) -> None:
        setattr(holder, field, value)
        self._later(seconds, f"{field} ends", lambda: setattr(holder, field, usual))

    def _later(self, seconds: float, what: str, action) -> None:
        KERNEL.call_later(seconds, self._world.happen, what, action)
