"""The watcher on a fake clock, cluster and Pulumi engine. No thread is started: each test calls the loops' bodies."""

import pytest
from prometheus_client import REGISTRY

from slackwater.engine.runner import LockedError, StoppedError, UpdateError
from slackwater.errors import SlackwaterError
from slackwater.kube.api.read import read_state
from slackwater.kube.nodes import NODES
from slackwater.kube.state import Snapshot
from slackwater.report.preview import PackViolation, Preview
from slackwater.snapshot import kinds_to_read
from slackwater.watch.controller import Watcher, back_off
from slackwater.watch.dependencies import Dependencies
from slackwater.watch.reclaimer import PATIENCE
from slackwater.watch.source import Source
from testkit.objects import node, pod
from tests.support.fake_clock import FakeClock
from tests.support.fake_cluster import FakeCluster
from tests.support.offline import marked

PERIOD = 60


class FakeEngine:
    """Records the updates that it is asked for, and writes nothing."""

    def __init__(self):
        self.runs, self.error, self.violations = [], None, ()
        self.during_update = lambda: None

    def create(self, project, organization="", should_stop=None):
        self._should_stop = should_stop
        return self

    def preview(self, handoff):
        return Preview(violations=self.violations)

    def update(self, handoff):
        self.during_update()
        self._run("full")

    def reclaim_only(self, handoff):
        self._run("reclaim-only")

    def _run(self, kind):
        if self._should_stop():
            self.runs.append(f"{kind}, cancelled")
            raise StoppedError("the run was cancelled")
        self.runs.append(kind)
        if self.error:
            raise self.error


class Harness:
    """A leader that watches the cluster east, where n1 is online and full and n2 is lent."""

    def __init__(self, project):
        self.clock, self.engine = FakeClock(), FakeEngine()
        self.cluster = FakeCluster([marked(node("n1", "online")), marked(node("n2", "offline"))])
        self.cluster.add(pod("web-1", "n1", cpu=8))
        deps = Dependencies(
            clock=self.clock,
            shared_client=lambda _: self.cluster,
            new_client=lambda _: self.cluster,
            read_live=self._read_live,
            engine=self.engine.create,
            start_thread=lambda _: None,
        )
        source = Source(project, stack="prod", ref=None, overrides={}, scratch=project / "scratch")
        self.watcher = Watcher(source, period=PERIOD, deps=deps)

    def step(self, *, after=0):
        """Renew the Lease and run the main loop once. Return the seconds that it would then wait."""
        self.clock.advance(after)
        self.watcher.hold_round()
        return self.watcher.step()

    def check(self, *, after=0):
        """Run the reclaimer's loop once."""
        self.clock.advance(after)
        self.watcher.hold_round()
        self.watcher.reclaimers["east", "east"].check()

    def add_demand(self):
        self.cluster.add(pod("web-2", cpu=8))
        self.check(after=1)

    @property
    def lent(self):
        return [each.name for each in self.cluster.list(NODES) if each.spec.taints]

    def _read_live(self, declaration, *, kinds=(), **_):
        (east,) = declaration.clusters
        return Snapshot(clusters={"east": read_state(self.cluster, kinds or kinds_to_read(declaration, east))})


@pytest.fixture
def start(offline):
    return lambda: Harness(offline.path)


@pytest.fixture
def watch(start):
    """After its first full run."""
    watch = start()
    assert (watch.step(), watch.engine.runs) == (PERIOD, ["full"])
    watch.engine.runs.clear()
    return watch


def test_a_due_reclaim_goes_before_a_full_run(watch):
    watch.clock.advance(PERIOD)
    watch.add_demand()

    watch.step()
    watch.step()

    assert watch.engine.runs == ["reclaim-only", "full"]


def test_a_due_reclaim_cancels_a_full_run(start):
    watch = start()
    watch.engine.during_update = watch.add_demand

    watch.step()
    watch.step()

    assert watch.engine.runs == ["full, cancelled", "reclaim-only"]


def test_failed_runs_back_off_until_one_succeeds(start):
    watch, waits = start(), [0]
    for error in (*[UpdateError("failed")] * 3, None):
        watch.engine.error = error
        waits.append(watch.step(after=waits[-1]))
    assert waits[1:] == [5, 10, 20, PERIOD]

    watch.step(after=PERIOD - 1)

    assert watch.engine.runs == ["full"] * 4


def test_an_update_that_fails_with_an_os_error_counts_as_failed(start):
    def failed_runs():
        return REGISTRY.get_sample_value("slackwater_runs_total", {"kind": "full", "result": "failed"}) or 0

    watch, before = start(), failed_runs()
    watch.engine.error = OSError("no space left on device")

    watch.step()

    assert failed_runs() == before + 1


def test_the_back_off_doubles_up_to_five_minutes():
    assert [back_off(failures) for failures in (1, 2, 3, 7, 100_000)] == [5, 10, 20, 300, 300]


@pytest.mark.parametrize("fault", ["broken", "forbidden"])
def test_a_rejected_declaration_is_logged_once_and_reclaims_go_on(start, offline, capsys, fault):
    watch = start()
    if fault == "broken":
        offline.write("stacks/prod/fleet.yaml", "clusters: [")
    else:
        watch.engine.violations = (PackViolation("ours", True, "no"),)

    watch.step()
    watch.step(after=PERIOD)
    watch.add_demand()
    watch.step()

    assert watch.engine.runs == ["reclaim-only"]
    assert capsys.readouterr().err.count("error: only reclaims and Mid withdrawals go on") == 1


def test_a_locked_stack_is_retried_and_then_the_node_is_reclaimed_directly(watch):
    watch.engine.error = LockedError("prod", [])
    watch.add_demand()
    assert (watch.step(), watch.step(after=1)) == (0.5, 0.5)
    watch.check(after=PATIENCE - 2)
    assert (watch.engine.runs, watch.lent) == (["reclaim-only"] * 2, ["n2"])

    watch.check(after=1)

    assert watch.lent == []


def test_a_failed_reclaim_only_update_is_left_to_the_reclaimer(watch):
    watch.engine.error = UpdateError("failed")
    watch.add_demand()
    watch.step()
    watch.step(after=1)
    watch.check(after=PATIENCE)

    assert (watch.engine.runs, watch.lent) == (["reclaim-only"], [])


def test_nothing_is_written_directly_to_a_cluster_without_the_stacks_marks(watch):
    watch.cluster.add(node("n1", "online"), node("n2", "offline"))
    watch.add_demand()

    with pytest.raises(SlackwaterError, match="cluster east has no mark of the stack prod"):
        watch.check(after=PATIENCE)
    assert [path for _, path in watch.cluster.writes if "/leases" not in path] == []
