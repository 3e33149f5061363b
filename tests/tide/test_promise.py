"""Over random clusters of unlabelled workloads, the pods that fitted before adoption are bound again.

A plain scheduler that shares no code with the planner binds the pods. SLACKWATER_FLEETS=1000 asks for more clusters.
"""

import os
from datetime import timedelta
from itertools import count, product
from random import Random

import pytest

from testkit.objects import LENT_TAINT, NOW, ZONE, daemon, node, pod, pod_affinity
from testkit.tide import applied, plan
from tests.tide.random_fleets import GPU, name, objections


class World:
    def __init__(self, seed):
        self.chance, self.now, self._serial = Random(seed), NOW, count()
        chance = self.chance
        self.nodes = [
            node(
                f"n{number:02}",
                cpu=chance.choice([8, 8, 16]),
                zone=chance.choice("ab"),
                resources={GPU: chance.choice("0002")},
            )
            for number in range(chance.choice([3, 5, 8, 12]))
        ]
        self.pods = [daemon(f"log-{name(each)}", name(each), tolerations=[]) for each in self.nodes]
        self.templates = {f"app{number}": self._template(f"app{number}") for number in range(chance.randint(2, 6))}
        self.settings = {
            "online": chance.choice([0, "10%"]),
            "min_online_nodes": chance.choice([0, 1]),
            "headroom": chance.choice(["0%", "10%"]),
            "survive_node_loss": chance.random() < 0.5,
            "cooldown": chance.choice([0, 600]),
            "max_drains_per_run": chance.choice(["10%", "100%"]),
            "lend": chance.choice(["always", "always", "onDemand"]),
        }
        self.scale({app: chance.randint(1, len(self.nodes)) for app in self.templates})
        self.pods = [each for each in self.pods if "nodeName" in each["spec"]]
        self.peak = {app: len(self.of(app)) for app in self.templates}

    def _template(self, app):
        rules = [{"requests": {GPU: "1"}}, {"affinity": pod_affinity(app, anti=True)}, {"nodeSelector": {ZONE: "a"}}]
        return {"side": None, "cpu": self.chance.choice([1, 1, 2, 3, 5])} | self.chance.choice([{}] * 3 + rules)

    def of(self, app):
        return [each for each in self.pods if each["metadata"]["labels"]["app"] == app]

    def waiting(self):
        return [each for app in self.templates for each in self.of(app) if "nodeName" not in each["spec"]]

    def scale(self, replicas):
        for app, wanted in replicas.items():
            pods = sorted(self.of(app), key=lambda each: ("nodeName" not in each["spec"], self.chance.random()))
            self.pods = [each for each in self.pods if each not in pods[wanted:]]
            self.pods += [pod(f"{app}-{next(self._serial)}", **self.templates[app]) for _ in range(wanted - len(pods))]
        self.schedule()

    def schedule(self):
        """Each pod goes to the node with the least CPU requested."""

        def load(host):
            there = (each["spec"] for each in self.pods if each["spec"].get("nodeName") == name(host))
            cpus = sum(int(each["containers"][0]["resources"]["requests"]["cpu"]) for each in there)
            return cpus / int(host["status"]["allocatable"]["cpu"])

        for each in [*self.waiting(), *(each for each in self.of("batch") if "nodeName" not in each["spec"])]:
            if hosts := [host for host in self.nodes if not objections(each, host, self.pods)]:
                each["spec"]["nodeName"] = name(min(hosts, key=load))
                each["status"] = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}

    def reconcile(self):
        self.now += timedelta(minutes=self.chance.choice([1, 15]))
        self.pods += [
            pod(f"batch-{next(self._serial)}", side="offline", cpu=3) for _ in range(8 - len(self.of("batch")))
        ]
        self.schedule()
        planned = plan([*self.nodes, *self.pods], now=self.now, **self.settings)
        items = applied([*self.nodes, *self.pods], planned, now=self.now)
        self.nodes, self.pods = items[: len(self.nodes)], items[len(self.nodes) :]
        self.schedule()

    def live_through_days(self, *, adopted=True):
        for _ in range(4):
            share = self.chance.choice([0.2, 0.2, 0.6])
            self.scale({app: round(replicas * share) for app, replicas in self.peak.items()})
            for _ in range(2 * adopted):
                self.reconcile()
        self.scale(self.peak)
        for _ in range(8 * adopted):
            if self.waiting():
                self.reconcile()


SEEDS = range(int(os.environ.get("SLACKWATER_FLEETS", 40)))


@pytest.mark.parametrize("seed", SEEDS)
def test_every_pod_is_bound_after_any_sequence_of_loans_and_reclaims(seed):
    world = World(seed)
    world.templates["burst"] = {"side": None, "cpu": 3}

    for _ in range(6):
        world.settings["min_online_nodes"] = world.chance.choice([0, 1, len(world.nodes)])
        world.scale({"burst": world.chance.choice([0, 0, len(world.nodes)])})
        world.reconcile()

        assert {app: sum("nodeName" in each["spec"] for each in world.of(app)) for app in world.peak} == world.peak


def test_the_peak_is_bound_again_after_days_of_scaling_at_least_as_often_as_without_slackwater():
    """Pods that are scaled down and up land in another order, which can strand one with or without loans."""
    stranded = {True: 0, False: 0}
    for seed, adopted in product(SEEDS, stranded):
        world = World(seed)
        world.live_through_days(adopted=adopted)
        stranded[adopted] += bool(world.waiting())
        daemons = [each for each in world.pods if name(each).startswith("log")]
        for waiting, host in product(world.waiting(), world.nodes):
            is_lent = LENT_TAINT in host["spec"]["taints"]
            assert not is_lent or objections(waiting, host | {"spec": {"taints": []}}, daemons), (seed, name(host))
    print(
        f"of {len(SEEDS)} clusters, a pod waits in {stranded[True]} with Slackwater, and in {stranded[False]} without"
    )

    assert stranded[True] <= stranded[False]
