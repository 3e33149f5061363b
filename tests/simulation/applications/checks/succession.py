"""Promise 9: the new is ready before the old goes."""

import base64
from collections import defaultdict
from collections.abc import Iterable, Iterator

from tests.simulation.applications.checks.audit import Audit, Check, Run, Write, described, is_marked
from tests.simulation.applications.histories.manifests import WORKLOADS, application_of, key_of, workload
from tests.simulation.applications.histories.model import Application, Commit
from tests.simulation.applications.member.cluster import MemberCluster
from tests.simulation.cluster.objects import Json, labels_of, namespace_of, node_of, uid_of
from tests.simulation.cluster.store import Change
from tests.simulation.runtime.kernel import KERNEL

_SECONDS_TO_PLAN = 5
_RENAMED_UNREAD = "a singleton that gets a new name while its member is down starts beside the old one"
_TAKER_DOWN = "a hand-over to a member that is down goes by that member's last recorded count"
_LEFT_UNREAD = "a member that leaves fleet.yaml while it is down counts as dead"


class ReadyReplicas(Check):
    """A write may take ready replicas away only down to a level, which is what the application has been serving.

    The level falls with what git asks for, and with each loss that is not Slackwater's. It rises only while no more
    replicas are asked of the members than git declares, since a surplus is there to take the place of others.
    """

    promise = 9

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._levels: defaultdict[str, int] = defaultdict(int)
        self._serving: defaultdict[str, int] = defaultdict(int)
        self._totals: dict[str, int] = {}

    def on_event(self) -> None:
        for name in self._totals:
            self._follow(name)

    def on_run(self, run: Run) -> None:
        totals = {application.name: _total(application, run.commit) for application in run.commit.applications}
        for name, earlier in self._totals.items():
            self._levels[name] = max(self._levels[name] - max(earlier - totals.get(name, 0), 0), 0)
        self._totals = totals
        self.on_event()

    def on_change(self, cluster: MemberCluster, change: Change) -> None:
        is_slackwaters = KERNEL.current is not KERNEL.outside
        if change.plural in ("deployments", "statefulsets") and not is_slackwaters:
            self._follow(application_of(change.new or change.old))

    def on_write(self, write: Write) -> None:
        application = write.application
        if write.kind not in WORKLOADS or application is None or _serving(write.after) >= _serving(write.before):
            return
        stops_first = application.is_singleton and _is_singleton(write.before)
        if stops_first or application.shape == "autoscaled" or _has_unseen_loss(self.world, write.run):
            self._follow(application.name)
            return
        level = self._levels[application.name]
        if not application.is_divided:
            # A member that is down or tainted cannot have a copy, and the others do not wait for that.
            allowed = map(self.world.clusters.get, write.run.commit.clusters_for(application))
            up = [cluster for cluster in allowed if not self.world.may_be_unread(cluster)]
            usable = [cluster for cluster in up if not self.world.is_tainted(cluster.name)]
            level = min(level, application.replicas * max(len(usable), 1))
        serving = sum(map(_serving, self._workloads(application.name)))
        self._serving[application.name] = serving
        if serving < level:
            how = "it is replaced" if write.key not in write.run.declared else "it moves"
            self.fail(f"ready replicas are lost as {how}", f"{write} leaves {serving} of {level}")

    def _follow(self, name: str) -> None:
        if name not in self._totals:
            return
        workloads = list(self._workloads(name))
        serving = sum(map(_serving, workloads))
        everywhere = (copy for cluster in self.world.clusters.values() for copy in cluster.workloads(name))
        level = max(self._levels[name] - max(self._serving[name] - serving, 0), 0)
        if _asked(everywhere) <= self._totals[name]:
            level = serving
        elif _asked(workloads) <= self._totals[name]:
            # Stand-ins for a lost member are no surplus.
            level += max(serving - self._serving[name], 0)
        self._levels[name] = min(level, serving)
        self._serving[name] = serving

    def _workloads(self, name: str) -> Iterator[Json]:
        for cluster in self.world.clusters.values():
            yield from () if cluster.is_lost else cluster.workloads(name)


class LiveReplicas(Check):
    """What an autoscaler runs for its traffic must be ready elsewhere before it goes."""

    promise = 9

    def on_write(self, write: Write) -> None:
        application = write.application
        if write.kind != "Deployment" or application is None or application.shape != "autoscaled":
            return
        if _serving(write.after) >= _serving(write.before):
            return
        needed = 0
        serving = 0
        for cluster in self.world.clusters.values():
            copies = cluster.workloads(application.name)
            is_source = cluster is write.cluster
            ready = sum(map(_serving, copies))
            had = ready + (_serving(write.before) - _serving(write.after) if is_source else 0)
            # The traffic of a newer copy has not been served yet, so its replicas are free to take over.
            if is_source or any(_created(copy) <= _created(write.before) for copy in copies):
                needed += min(had, cluster.controllers.load.get(application.name, 1))
            serving += ready
        takers = [cluster for cluster in self.world.clusters.values() if cluster is not write.cluster]
        takers = [taker for taker in takers if any(map(_serving, taker.workloads(application.name)))]
        if serving < needed and self.audit.has_left_unread(write.cluster):
            self.tolerate(_LEFT_UNREAD)
        elif serving < needed and any(self._was_down_for_the_move(taker, write) for taker in takers):
            self.tolerate(_TAKER_DOWN)
        elif serving < needed:
            how = "it is replaced" if write.key not in write.run.declared else "it moves"
            self.fail(f"autoscaled replicas are lost as {how}", f"{write} leaves {serving} of {needed}")

    def _was_down_for_the_move(self, taker: MemberCluster, write: Write) -> bool:
        began = min(run.began for run in self.audit.runs if run.number == write.run.number)
        return any(since <= began <= until for since, until in taker.outages)


class Companions(Check):
    """Pods have their Service, and start with the ConfigMap and Secret of their own release."""

    promise = 9

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._written: set[str] = set()

    def on_write(self, write: Write) -> None:
        application = write.application
        self._written.add(uid_of(write.item))
        if application and write.rolls_out:
            self._check_sources(write, application)
        if application and write.kind == "Service" and not write.after:
            self._check_pods(write, application)

    def on_end_of_run(self, run: Run, state: Json) -> None:
        for write in () if run.failures else run.writes:
            needs_one = write.kind in WORKLOADS and not write.before and "Service" in write.application.parts
            if needs_one and not write.cluster.find(("Service", *write.key[1:])):
                self.fail("a workload arrives without its Service", str(write))

    def _check_pods(self, write: Write, application: Application) -> None:
        """A workload that is released goes on running, and loses its Service once its successor serves."""
        served = write.cluster.find((application.kind, *write.key[1:]))
        successors = (cluster.find(key_of(workload(application))) for cluster in self.world.clusters.values())
        was_released = served and uid_of(served) in self._written
        if _serving(served) and (is_marked(served) or (was_released and not any(map(_serving, successors)))):
            self.fail("a Service goes before its pods", str(write))

    def _check_sources(self, write: Write, application: Application) -> None:
        for kind in sorted({"ConfigMap", "Secret"} & set(application.parts)):
            key = (kind, *write.key[1:])
            live = write.cluster.find(key)
            is_unseen = kind == "Secret" and application.layout == "ignored" and write.run.is_unattended
            if live is None or not (is_unseen or _values(live) == _values(write.run.declared[key])):
                self.fail("a workload rolls out without its settings", f"{write} lacks the new {described(key)}")


class Singletons(Check):
    """Only a failover excuses a second pod, since nothing can be stopped in a member that is down."""

    promise = 9

    def on_change(self, cluster: MemberCluster, change: Change) -> None:
        pod = change.new
        if change.plural != "pods" or change.old or not self.audit.runs:
            return
        application = self.audit.runs[-1].commit.application(application_of(pod))
        if application is None or application.shape != "singleton":
            return
        for other in self.world.clusters.values():
            pods = other.store.all("pods")
            twins = [twin for twin in pods if application_of(twin) == application.name and twin is not pod]
            # Kubernetes itself replaces a pod that is deleted while that is still stopping.
            if other is cluster:
                twins = [twin for twin in twins if _place(twin) != _place(pod)]
            if twins := list(filter(node_of, twins)):
                self._judge(application, cluster, other, is_renamed=_place(twins[0]) != _place(pod))

    def on_end_of_run(self, run: Run, state: Json) -> None:
        """One that was stopped for a successor which the server refuses must be started again."""
        for write in run.writes:
            application = write.application
            if write.kind == "Deployment" and application and application.flaw == "Deployment" and write.before:
                copies = (
                    copy for cluster in self.world.clusters.values() for copy in cluster.workloads(application.name)
                )
                is_unhindered = all("a policy denies it" in line or "is left as it is" in line for line in _lines(run))
                if write.before["spec"]["replicas"] and not _asked(copies) and is_unhindered:
                    self.fail("a singleton stays down for a successor that is refused", str(write))

    def _judge(self, application: Application, new: MemberCluster, old: MemberCluster, *, is_renamed: bool) -> None:
        if application.fails_over and (old.was_down_since(0) or new.was_down_since(0)):
            return
        if self.audit.has_left_unread(old):
            self.tolerate(_LEFT_UNREAD)
            return
        if is_renamed and self.world.may_be_unread(old):
            self.tolerate(_RENAMED_UNREAD)
            return
        kind = "a singleton runs twice" + (", under two names" if is_renamed else "")
        self.fail(kind, f"{application.name} in {old.name} and {new.name}")


def _place(pod: Json) -> tuple[str, str]:
    return namespace_of(pod), labels_of(pod)["app"]


def _lines(run: Run) -> list[str]:
    return "\n".join(run.failures).splitlines()


def _has_unseen_loss(world, run: Run) -> bool:
    """A member has lost its pods since the run read it. Nobody could have known."""
    losses = (cluster.down_since for cluster in world.clusters.values() if cluster.is_lost)
    return any(since > run.began - _SECONDS_TO_PLAN for since in losses)


def _is_singleton(copy: Json) -> bool:
    return copy["spec"]["replicas"] == 1 and copy["spec"].get("strategy", {}).get("type") == "Recreate"


def _total(application: Application, commit: Commit) -> int:
    is_one = application.is_divided or application.is_in_one_cluster
    return application.replicas * (1 if is_one else len(commit.clusters_for(application)))


def _asked(copies: Iterable[Json]) -> int:
    return sum(copy["spec"]["replicas"] for copy in copies)


def _serving(copy: Json | None) -> int:
    return min(copy["spec"]["replicas"], copy.get("status", {}).get("readyReplicas", 0)) if copy else 0


def _created(item: Json) -> str:
    return item["metadata"]["creationTimestamp"]


def _values(item: Json) -> str:
    if item["kind"] == "ConfigMap":
        return item["data"]["version"]
    return item["stringData"]["url"] if "stringData" in item else base64.b64decode(item["data"]["url"]).decode()


CHECKS = (ReadyReplicas, LiveReplicas, Companions, Singletons)
