"""The watcher on a fake clock, cluster and Pulumi engine. No thread is started: the tests dispatch its queue."""

from slackwater.errors import SlackwaterError
from slackwater.kube.nodes import NODES
from slackwater.report.preview import Preview
from slackwater.watch.controller import Watcher
from slackwater.watch.dependencies import Dependencies
from slackwater.watch.source import Source
from testkit.objects import node, pod
from tests.support.fake_cache import FakeCache
from tests.support.fake_clock import FakeClock
from tests.support.fake_cluster import FakeCluster
from tests.support.offline import marked

PERIOD = 60


class FakeEngine:
    """Records the updates that it is asked for, and writes nothing."""

    def __init__(self):
        self.runs, self.error, self.violations = [], None, ()
        self.cluster_id = "c1a5b0de"
        """In the state, which cannot be read if this is `None`, and is empty if this is."""
        self.during_update = lambda: None

    def create(self, project, organization="", should_stop=None):
        self._should_stop = should_stop or getattr(self, "_should_stop", None)
        return self

    def preview(self, handoff):
        return Preview(violations=self.violations)

    def update(self, handoff, environment):
        self.runs.append("full")
        self.during_update()
        if self.error:
            raise self.error

    def export_state(self, stack):
        if self.cluster_id is None:
            raise SlackwaterError("the backend is down")
        if not self.cluster_id:
            return {"version": 3, "deployment": None}
        return {"deployment": {"resources": [{"outputs": {"clusterIds": {"east": f"{self.cluster_id} at east"}}}]}}

    def prune_history(self, stack):
        pass


class Harness:
    """A leader that watches the cluster east, where n1 is online and full, and n2 and n3 are lent."""

    def __init__(self, project, **fakes):
        self.clock, self.engine = FakeClock(), FakeEngine()
        nodes = [marked(node("n1", "online")), marked(node("n2", "offline")), marked(node("n3", "offline"))]
        namespace = {"kind": "Namespace", "metadata": {"name": "kube-system", "uid": "c1a5b0de-0000"}}
        self.cluster = FakeCluster([*nodes, namespace, pod("web-1", "n1", cpu=8)])
        self.cache = FakeCache(self.cluster, self.clock)
        deps = Dependencies(
            clock=self.clock,
            shared_client=lambda _: self.cluster,
            new_client=lambda _: self.cluster,
            cache=lambda _: self.cache,
            engine=self.engine.create,
            start_thread=lambda task: task(),
            **fakes,
        )
        source = Source(project, stack="prod", ref=None, overrides={}, scratch=project / "scratch")
        self.watcher, self._has_started = Watcher(source, period=PERIOD, deps=deps), False

    def run(self, seconds=0):
        """Run every task that is due now, and in so many seconds."""
        if not self._has_started:
            self._has_started = True
            self.watcher.start()
        end = self.clock.elapsed + seconds
        while True:
            self.watcher.hold_round()
            self.watcher.queue.dispatch(lambda task: task())
            pause = self.watcher.queue.dispatch(lambda task: task())
            if self.clock.elapsed >= end:
                return
            self.clock.advance(min(pause, 5, end - self.clock.elapsed))

    def add_demand(self, name="web-2"):
        self.cluster.add(pod(name, cpu=8))
        self.run()

    @property
    def lent(self):
        return [each.name for each in self.cluster.list(NODES) if each.spec.taints]
