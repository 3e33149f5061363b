"""Two watchers lend and reclaim day after day, under seeded kills and API faults. docs/soak.md has the method.

SLACKWATER_SOAK=1000 injects that many on the reference cluster, and SLACKWATER_SOAK_SEED draws other faults.
"""

import os
import random
import time
from contextlib import suppress
from operator import sub

import pytest

from slackwater.kube.api.client import CONNECTIONS, ClusterError
from slackwater.sandbox import Cluster, Sandbox
from testkit.objects import KEYS, LENT_TAINT, toleration
from testkit.project import Project, eventually, pool_manifest
from testkit.proxy import Proxy
from tests.e2e import soak_audit
from tests.e2e.day import ADD_ONS, NIGHT, PEAK, TYPICAL, Day, objects_of
from tests.e2e.soak_audit import Audit
from tests.e2e.soak_faults import Injector, draw
from tests.e2e.soak_watchers import Usage, Watchers, baseline, last_success
from tests.support import charts

ON_REQUEST = int(os.environ.get("SLACKWATER_SOAK", "0"))
FAULTS, CLUSTER = (ON_REQUEST, "typical") if ON_REQUEST else (16, "small")
SEED = int(os.environ.get("SLACKWATER_SOAK_SEED", "1"))

RAILS = {"cooldown": "2s", "maxDrainsPerRun": "25%", "drainTimeout": "60s", "evictable": [{"namespaces": ADD_ONS}]}
OFFLINE = {"nodeSelector": {KEYS.offline_label.key: "offline"}, "tolerations": [toleration(LENT_TAINT)]}
# It only keeps a broken run from hanging, and exceeds the watcher's longest back-off.
DEADLINE_SECONDS = 420
LONGEST_NIGHT_SECONDS = 100
# The warm-up takes in two mornings, when a watcher holds the most.
WARM_UP_MINUTES, FEWEST_MEASURED_MINUTES = 4, 4
FAULTS_THAT_SHOW_GROWTH = 1000
# A client's pool keeps the connections of its busiest moment, up to a limit.
TOLERATED_GROWTH = Usage(mebibytes=8, threads=3, descriptors=CONNECTIONS)


class Soak:
    def __init__(self, day, audit, watchers):
        self._day, self._audit, self._watchers = day, audit, watchers
        self._chance, self._nodes = random.Random(SEED), len(audit.nodes.all())
        scaled = day.client.get_json("/apis/apps/v1/deployments?labelSelector=scaled=true")["items"]
        self._pods_at_night = len(audit.online_pods())
        self._pods_at_peak = self._pods_at_night + (PEAK - NIGHT) * len(scaled)
        self.days, self.mornings = 0, []

    def run(self, injector):
        while not (injector.is_done() and self._audit.moves["reclaims"]):
            self.days += 1
            self._night(injector)
            self._morning(injector)
            print(f"day {self.days}: {injector.landed.total()} faults, {_listed(self._audit.moves)}", flush=True)

    def _night(self, injector):
        """It ends at a seeded number of lent nodes, so that some mornings break into a drain."""
        audit = self._audit
        goal, loans = self._chance.uniform(0.4, 0.7) * self._nodes, audit.moves["loans"]
        self._scale(NIGHT)
        dawn = time.monotonic() + LONGEST_NIGHT_SECONDS
        self._until(lambda: audit.moves["loans"] > loans, injector, lambda: "no node was lent all night")
        self._until(lambda: len(audit.lent()) >= goal or time.monotonic() > dawn, injector, lambda: "no dawn")
        assert not _despite_restarts(self._online_pods_on_lent_nodes)

    def _morning(self, injector):
        audit, began = self._audit, time.monotonic()

        def is_served():
            is_withheld = audit.waiting() and (audit.lent() or audit.fenced())
            return len(audit.online_pods()) >= self._pods_at_peak and not is_withheld

        def stranded():
            return f"{audit.waiting()} wait, while {audit.lent()} are lent and {audit.fenced()} are fenced"

        self._scale(PEAK)
        self._until(is_served, injector, stranded)
        self.mornings.append(time.monotonic() - began)

    def _scale(self, replicas):
        _despite_restarts(lambda: self._day.start_scaling(replicas))

    def _until(self, condition, injector, complaint):
        deadline = time.monotonic() + DEADLINE_SECONDS
        while not condition():
            assert time.monotonic() < deadline, f"day {self.days}: {complaint()}"
            injector.is_done()
            self._audit.check()
            self._watchers.sample()
            time.sleep(0.5)

    def _online_pods_on_lent_nodes(self):
        """Only a node whose mark is the same before and after the list of pods was lent throughout."""

        def lent():
            nodes = filter(soak_audit.is_lent, _items(self._day, "nodes"))
            return {(soak_audit.key(node), node["metadata"]["annotations"][soak_audit.MARK]) for node in nodes}

        before, pods = lent(), filter(soak_audit.is_online_work, _items(self._day, "pods"))
        nodes = {name for name, _ in before & lent()}
        return [soak_audit.key(pod) for pod in pods if pod["spec"].get("nodeName") in nodes]


def _items(day, plural):
    return day.client.get_json(f"/api/v1/{plural}")["items"]


def _despite_restarts(request):
    def answered():
        with suppress(ClusterError):
            return [request()]

    return eventually(answered, seconds=DEADLINE_SECONDS, every=0.5)[0]


def _listed(counts):
    return ", ".join(f"{name}: {count}" for name, count in sorted(counts.items()))


def growth(minutes):
    """The baseline of the later half, less that of the earlier half."""
    half = len(minutes) // 2
    return Usage(*map(sub, baseline(minutes[-half:]), baseline(minutes[:half])))


def report(soak, injector, audit, watchers, seconds):
    print(f"{injector.landed.total()} faults of seed {SEED}, in {soak.days} days and {seconds:.0f} s")
    print(f"by kind: {_listed(injector.landed)}\nby target: {_listed(injector.hit)}")
    print(f"during: {_listed(injector.during)}\nmoves: {_listed(audit.moves)}")
    print("seconds of each morning:", *(f"{each:.0f}" for each in soak.mornings))
    for name, minutes in watchers.usage().items():
        print(f"{name}, MiB/threads/descriptors:", *("{:.1f}/{:g}/{:g}".format(*each) for each in minutes))


def recover(watchers):
    """Wait for a full run that began after the last fault, and succeeded."""

    for _ in range(2):
        now = time.time()
        eventually(lambda now=now: max(map(last_success, watchers.running)) > now, seconds=DEADLINE_SECONDS, every=0.3)


@pytest.fixture
def day(tmp_path):
    if CLUSTER == "typical" and not TYPICAL.exists():
        pytest.skip("the reference data is absent")
    with Sandbox([Cluster("east")]) as sandbox:
        (tmp_path / "project").mkdir()
        day = Day(Project(tmp_path / "project", sandbox, {"pools.yaml": pool_manifest(online="10%")}))
        day.declare(**RAILS)
        objects = objects_of(CLUSTER)
        nodes = sum(each["kind"] == "Node" for each in objects)
        day.create([*objects, charts.workload("Deployment", "default/batch", nodes, cpu="1", stop=1, **OFFLINE)])
        yield day


def test_days_of_kills_and_api_faults_break_no_invariant(day, tmp_path):
    with (
        Proxy(day.project.sandbox, "east", tmp_path) as proxy,
        Audit(day.client) as audit,
        Watchers(day.project, proxy.kubeconfig, tmp_path) as watchers,
    ):
        print(f"the watchers' logs are in {tmp_path}")
        watchers.start()
        watchers.start()
        soak, began = Soak(day, audit, watchers), time.monotonic()
        with Injector(draw(FAULTS, SEED), proxy, watchers, audit) as injector:
            try:
                soak.run(injector)
            finally:
                report(soak, injector, audit, watchers, time.monotonic() - began)
        recover(watchers)
        # A later run may be draining by now, and must take its own fences off.
        eventually(lambda: not audit.fenced(), seconds=DEADLINE_SECONDS)
        watchers.stop()

        audit.check()
        assert not [soak_audit.key(node) for node in _items(day, "nodes") if soak_audit.is_fenced(node)]
        assert not [
            soak_audit.key(pod) for pod in _items(day, "pods") if soak_audit.is_surged(pod) and soak_audit.serves(pod)
        ]
        assert all(audit.moves[each] for each in ("loans", "reclaims", "evictions"))
        assert not watchers.unexpected_errors()
        assert not [process.cmdline() for process in watchers.orphans()]
        warm = {name: minutes[WARM_UP_MINUTES:] for name, minutes in watchers.usage().items()}
        grown = {name: growth(minutes) for name, minutes in warm.items() if len(minutes) >= FEWEST_MEASURED_MINUTES}
        print(f"growth: {grown}")
        assert FAULTS < FAULTS_THAT_SHOW_GROWTH or any("leader" in name for name in grown)
        for name, usage in grown.items():
            assert all(each <= most for each, most in zip(usage, TOLERATED_GROWTH, strict=True)), (name, usage)
