"""A night and a morning on the reference GPU cluster, under `watch`.

SLACKWATER_GPU=1 runs it, where a copy of the reference data lies beside the checkout. Its models start in a tenth of
their real time, so the default guard rails' times and the watcher's period are a tenth too.
"""

import json
import os
import time

import pytest

from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS, effective_requests
from slackwater.sandbox import Cluster, Sandbox
from testkit.objects import LENT_TAINT, toleration
from testkit.project import Project, eventually, pool_manifest
from testkit.watching import Watch
from tests.e2e.day import Day
from tests.e2e.endpoints import Endpoints
from tests.e2e.witness import Witness
from tests.support import charts
from tests.support.upstream import SHARED

CLUSTER = SHARED / "gpu-cluster.json"
GPU = "nvidia.com/gpu"
A_TENTH = {"cooldown": "1m", "drainTimeout": "30s", "reclaimGrace": "12s"}

pytestmark = pytest.mark.skipif(
    not (os.environ.get("SLACKWATER_GPU") and CLUSTER.exists()), reason="takes minutes, and needs the reference data"
)


@pytest.fixture
def day(tmp_path):
    with Sandbox([Cluster("east")]) as sandbox:
        (tmp_path / "project").mkdir()
        day = Day(Project(tmp_path / "project", sandbox, {"pools.yaml": [pool_manifest("gpu"), pool_manifest("cpu")]}))
        day.declare(**A_TENTH)
        day.create(json.loads(CLUSTER.read_text())["items"])
        yield day


def gpus_of(pod):
    return effective_requests(pod.spec).get(GPU, 0)


def is_at_rest(day):
    is_fenced = any(taint.key.endswith("/fence") for node in day.client.list(NODES) for taint in node.spec.taints)
    return not (is_fenced or any(pool["moves"] for pool in day.project.plan()["clusters"]["east"]["pools"].values()))


def test_idle_gpus_are_lent_with_no_model_short_of_a_pod_and_come_back_in_the_morning(day, tmp_path):
    endpoints, witness = Endpoints(day.client), Witness(day.client)
    wanted = dict(witness.fewest_ready)
    at_first = day.client.list(PODS)
    servers = {witness.workload_of(pod) for pod in at_first if gpus_of(pod)}
    sizes = {node.name: int(node.status.allocatable.get(GPU, 0)) for node in day.client.list(NODES)}
    idle = sum(sizes.values()) - sum(map(gpus_of, at_first))
    print(day.project.slackwater("plan", "--no-preview").output)

    began = time.monotonic()
    watch = Watch(day.project, tmp_path / "log", "--period=6s")
    try:
        watch.wait_for_a_reconcile()
        eventually(lambda: is_at_rest(day), seconds=1500, every=10)
        lent = sum(sizes[name] for name in day.lent())
        moved = dict(witness.caught_up().ended)
        print(
            f"{lent} of {idle} idle GPUs and {len(day.lent())} nodes lent in {time.monotonic() - began:.0f} s; "
            f"{len(moved)} pods moved, {sum(map(bool, map(gpus_of, moved.values())))} of them with GPUs"
        )

        tolerations = [{"key": GPU, "operator": "Exists"}, toleration(LENT_TAINT)]
        day.create([charts.job("batch", lent, offline=True, resources={GPU: "1"}, tolerations=tolerations, stop=2)])
        began = time.monotonic()
        day.start_scaling(10)
        eventually(lambda: is_all_bound(day), seconds=300, every=1)
        print(f"every replica was bound after {time.monotonic() - began:.0f} s; still lent: {day.lent()}")
    finally:
        watch.stop()
        print(watch.log)

    assert (idle, lent >= 64) == (88, True)
    first_uids = {pod.metadata.uid for pod in at_first}
    assert not [pod.key for uid, pod in moved.items() if uid not in first_uids]
    assert not [server for server in servers if witness.caught_up().fewest_ready[server] < wanted[server]]
    assert not [server for server in servers & endpoints.wanted.keys() if endpoints.fewest[server] < wanted[server]]
    assert not endpoints.below_their_strategy()
    assert not witness.broken_budgets
    assert "Traceback" not in watch.log


def is_all_bound(day):
    deployments = day.client.get_json("/apis/apps/v1/deployments")["items"]
    are_made = all(item["status"].get("replicas", 0) >= item["spec"]["replicas"] for item in deployments)
    return are_made and not day.waiting()
