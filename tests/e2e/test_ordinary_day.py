"""A night and a morning on a cluster whose workloads know nothing of tide, with the default guard rails.

SLACKWATER_TYPICAL=1 also runs the reference cluster of public manifests, where a copy lies beside the checkout.
"""

import os

import pytest

from slackwater.declaration.pools import is_daemon
from slackwater.kube.nodes import NODES
from slackwater.kube.pods import PODS
from slackwater.kube.surges import is_surged
from slackwater.sandbox import Cluster, Sandbox
from slackwater.writers.progress import EVENTS
from testkit.project import Project, eventually, pool_manifest
from testkit.watching import Watch
from tests.e2e.day import ADD_ONS, NIGHT, PEAK, TYPICAL, Day, objects_of
from tests.e2e.endpoints import Endpoints
from tests.e2e.witness import Witness
from tests.support import charts

on_request = pytest.mark.skipif(
    not (os.environ.get("SLACKWATER_TYPICAL") and TYPICAL.exists()),
    reason="takes minutes, and needs the reference data",
)


class DrivenDay(Day):
    def __init__(self, project, driver, log):
        super().__init__(project)
        self._driver, self._log, self.watch = driver, log, None

    def pool(self):
        return self.project.plan()["clusters"]["east"]["pools"]["general"]

    def reconcile(self):
        """Until a plan moves nothing."""
        if self._driver == "watch":
            self.watch = self.watch or Watch(self.project, self._log, "--period=1s")
        for _ in range(40):
            if self.watch:
                self.watch.wait_for_a_reconcile(seconds=400)
            else:
                print(*(line for line in self.project.up().output.splitlines() if "warning" in line), sep="\n")
            self.project.sandbox.settle()
            if not (pool := self.pool())["moves"]:
                return pool
        raise AssertionError("the pool does not come to rest")


@pytest.fixture
def day(tmp_path, driver):
    with Sandbox([Cluster("east")]) as sandbox:
        (tmp_path / "project").mkdir()
        day = DrivenDay(
            Project(tmp_path / "project", sandbox, {"pools.yaml": pool_manifest(online="10%")}),
            driver,
            tmp_path / "log",
        )
        yield day
        if day.watch:
            day.watch.stop()
            print(day.watch.log)
            assert "Traceback" not in day.watch.log


def disruption(endpoints):
    below, empty = endpoints.below_their_strategy(), endpoints.without_any()
    return f"{len(below)} of {len(endpoints.wanted)} Deployments fell below their strategy, {len(empty)} to no endpoint"


@pytest.mark.parametrize("driver", ["up", "watch"])
@pytest.mark.parametrize("cluster", ["small", pytest.param("typical", marks=on_request)])
def test_nodes_are_lent_at_night_and_every_pod_of_the_peak_is_bound_in_the_morning(day, cluster):
    day.create(objects_of(cluster))
    day.create([charts.job("migration")])
    day.scale(PEAK)
    assert not day.waiting()
    day.scale(NIGHT)
    endpoints, witness = Endpoints(day.client), Witness(day.client)

    day.declare(maxDrainsPerRun="100%")
    unlimited = day.pool()
    in_one_run = sum(len(move["evicts"]) for move in unlimited["moves"])
    day.declare()
    by_default = day.reconcile()
    lent_by_default, evictions = len(day.lent()), len(witness.caught_up().evicted)
    evictable = [{"namespaces": ADD_ONS}]
    day.declare(maxDrainsPerRun="100%", evictable=evictable)
    lendable_at_night = day.pool()["outlook"]["lendable"]
    day.declare(evictable=evictable)
    at_night = day.reconcile()
    lent_at_night = day.lent()
    print(
        f"{by_default['outlook']['idle']} idle; {lent_by_default} lent by default, with {evictions} evictions against "
        f"{unlimited['outlook']['lendable']} with {in_one_run} in one run; "
        f"{len(lent_at_night)} lent with `evictable`, against {lendable_at_night}; {disruption(endpoints)}"
    )

    assert lent_by_default >= unlimited["outlook"]["lendable"] > 0
    assert evictions <= 1.15 * in_one_run
    # Where the scheduler first put the pods that hold nodes decides how many are held. All the others are lent.
    if cluster == "typical":
        online = {name for name, role in by_default["nodes"].items() if role == "online"}
        assert online == {name for blocker in by_default["outlook"]["blockers"] for name in blocker["nodes"]}
    # Where it puts the evicted pods decides whether the last loan keeps `surviveNodeLoss`.
    assert len(lent_at_night) >= lendable_at_night - 1, at_night["held"]
    # Of twelve nodes, the scheduler's first choices hold too many for any count to be sure.
    assert lendable_at_night >= (lent_by_default if cluster == "small" else 17)
    liftable = [blocker["workload"] for blocker in at_night["outlook"]["blockers"] if blocker["evictable"]]
    assert not [workload for workload in liftable for namespace in ADD_ONS if f"{namespace}/" in workload]
    assert not any(map(is_surged, day.client.list(PODS)))
    events = day.client.get_json(f"{EVENTS.path()}?fieldSelector=reason=Lent")["items"]
    assert {each["involvedObject"]["name"] for each in events} == set(lent_at_night)

    day.create([charts.job("batch", 2 * len(lent_at_night), offline=True, cpu="1", stop=2)])
    day.scale(PEAK)
    day.reconcile()
    eventually(lambda: not day.waiting())

    ended = witness.caught_up().ended.values()
    batch = [pod for pod in ended if pod.metadata.labels.get("app") == "batch"]
    assert batch
    assert all(any(each.type == "DisruptionTarget" for each in pod.status.conditions) for pod in batch)
    assert not [pod.key for pod in ended if is_daemon(pod) or pod.metadata.labels.get("app") == "migration"]
    assert not witness.broken_budgets
    assert not endpoints.below_their_strategy()
    assert not [key for key, allowed in endpoints.allowed.items() if witness.fewest_ready[key] < allowed]
    assert not [each for each in day.client.get_json("/apis/batch/v1/jobs")["items"] if each["status"].get("failed")]
    assert not [node.name for node in day.client.list(NODES) if node.spec.taints and node.name not in day.lent()]


@pytest.mark.parametrize("driver", ["kubectl"])
@pytest.mark.parametrize(
    ("cluster", "evictable"),
    [
        ("small", ADD_ONS),
        pytest.param("typical", [], marks=on_request),
        pytest.param("typical", ADD_ONS, marks=on_request),
    ],
    ids=["small", "typical", "typical-evictable"],
)
def test_kubectl_drain_of_the_same_nodes_takes_deployments_below_their_strategy(day, cluster, evictable):
    """This is the yardstick, and shows that the endpoints can tell."""
    day.create(objects_of(cluster))
    day.create([charts.job("migration")])
    day.scale(PEAK)
    day.scale(NIGHT)
    endpoints = Endpoints(day.client)
    day.declare(maxDrainsPerRun="100%", evictable=[{"namespaces": evictable}] if evictable else [])
    nodes = [name for name, role in day.pool()["nodes"].items() if role == "offline"]

    day.project.kubectl("east", "drain", *nodes, "--ignore-daemonsets", "--delete-emptydir-data")
    day.settle()

    print(f"kubectl drain of {len(nodes)} nodes: {disruption(endpoints)}")
    assert endpoints.below_their_strategy()
