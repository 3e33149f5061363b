"""A fleet in memory, on which the real readers, planner and writers run, so that tests can follow several runs."""

import dataclasses
from unittest.mock import patch

import msgspec
from msgspec.structs import replace

from slackwater.declaration.model import Cluster, Declaration
from slackwater.declaration.workloads import WorkloadFile, read_workloads
from slackwater.declaration.yaml.documents import Document
from slackwater.errors import PartlyWrittenError
from slackwater.federation.goal import applications_goal
from slackwater.federation.model.kinds import HOST_KINDS
from slackwater.federation.model.plan import FederationPlan
from slackwater.federation.planner import plan_federation
from slackwater.history.reader import NoHistory, NoUsage
from slackwater.kube.manifests import FOLLOWER_VERSIONS
from slackwater.kube.state import ClusterState, Snapshot, Unreachable
from slackwater.observe.snapshot import read_live
from slackwater.writers.applications import apply_applications, client, hooks, moves, update
from testkit.manifests import deployment, workload
from testkit.objects import NOW, node
from tests.federation.members_in_memory import MemberServer
from tests.simulation.cluster.store import plural_of


def nodes(count=1, *, cpu=100, prefix="n", **options):
    return [node(f"{prefix}{index}", cpu=cpu, pool=None, **options) for index in range(count)]


def state_with(objects, kinds):
    def read(kind):
        return [
            msgspec.json.decode(msgspec.json.encode(each), type=kind.view)
            for each in objects
            if each["kind"] == kind.name
        ]

    return ClusterState({kind: read(kind) for kind in kinds})


def _read_in_turn(member, kinds):
    return ClusterState({kind: member.list(kind) for kind in kinds})


class World:
    def __init__(self, **members):
        """Each member's nodes, pods and so on. By default there are two members alike, east and west."""
        self.objects = members or {"east": nodes(), "west": nodes()}
        self.settings = {name: {} for name in self.objects}
        """The clusters of fleet.yaml. A `context` among the settings is one of the names above."""
        self.servers = {name: MemberServer(name, self) for name in self.objects}
        self.faults, self.unserved = {}, {}
        self.down, self.stalled = set(), set()
        self.outage = Unreachable("connection refused")
        self.refusal = lambda member, request: None
        self.outcome = lambda member, job: "Complete"
        """The condition that a new Job has at once, or `None` for one that goes on running."""
        self.host, self.documents, self.adopt, self.fleet = None, [], (), {"stack": "test"}
        self.ignored = {}
        self.entry = {}
        """What fleet.yaml says of the file that holds the documents."""
        self.kinds = set(FOLLOWER_VERSIONS)
        self.state = None
        """What Pulumi's state would hold."""
        self.runs = 0
        self.failure, self.warnings = None, []
        """What the last update reported."""

    def declare(self, replicas=10, rules=None, **options):
        self.documents = workload("web", replicas, rules=rules, **options)
        return self

    def inputs(self):
        documents = [Document(document, "shop.yaml") for document in self.documents]
        self.kinds.update(document["kind"] for document in self.documents)
        file = WorkloadFile(documents, Document(self.entry, "fleet.yaml"))
        objects = read_workloads([file], members=None, adopt=self.adopt)
        declaration = Declaration(
            clusters=tuple(Cluster(name=name, **{"context": name} | own) for name, own in self.settings.items()),
            objects=tuple(replace(each, ignored=self.ignored.get(each.key, ())) for each in objects),
            host_context=None if self.host is None else "host",
            **self.fleet,
        )
        readers = {"reader": _read_in_turn, "clients": self._client, "history": NoHistory(), "usage": NoUsage()}
        snapshot = Snapshot(clusters={cluster.name: self.outage for cluster in declaration.clusters})
        if any(cluster.context not in self.down for cluster in declaration.clusters):
            snapshot = read_live(replace(declaration, host_context=None), **readers)
        clusters = dict(snapshot.clusters) | dict.fromkeys(snapshot.unreachable, self.outage)
        host = state_with(self.host, HOST_KINDS) if isinstance(self.host, list) else self.host
        return declaration, dataclasses.replace(snapshot, clusters=clusters, host=host)

    def plan(self, *, mid=None, now=NOW, **options):
        plan = plan_federation(*self.inputs(), mid=mid or {}, now=now, **options)
        assert msgspec.json.decode(msgspec.json.encode(plan), type=FederationPlan) == plan
        return plan

    def web(self, **options):
        return self.plan(**options).workloads["shop/web"]

    def apply(self, **options):
        """Apply the whole plan, and return that of shop/web."""
        return self.apply_objects(**options).workloads["shop/web"]

    def apply_objects(self, plan=None, *, may_fail=False, **options):
        """Apply the whole plan and return it. The writer waits for nothing, and may delete only what is listed."""
        plan = plan or self.plan(**options)
        known = self.state.objects if self.state else ()
        goal = applications_goal(plan.objects, plan.inventory, stack=self.fleet["stack"], known=known)
        self.runs += 1
        self.failure, self.warnings = None, []
        for server in self.servers.values():
            server.log.clear()
        with (
            patch.object(client, "client_for", self._client),
            patch.multiple(moves, SECONDS_TO_WAIT=0, SECONDS_TO_STOP_FIRST=0),
            patch.multiple(hooks, SECONDS_TO_WAIT=0, SECONDS_FOR_A_HOOK=0, POLL_SECONDS=0),
            patch.object(update, "SECONDS_TO_WAIT", 0),
        ):
            try:
                self.state = apply_applications(goal, previous=self.state, progress=str, warn=self.warnings.append)
            except PartlyWrittenError as error:
                self.state, self.failure = error.achieved, str(error)
        assert may_fail or not self.failure, self.failure
        listed = {removal.uid for planned in plan.objects.values() for removal in planned.removals}
        deletions = (
            request for server in self.servers.values() for request in server.log if request.method == "DELETE"
        )
        assert {request.body["preconditions"]["uid"] for request in deletions} <= listed
        return plan

    def settle(self, **options):
        """Apply until nothing is left to do, and return what each member runs of shop/web."""
        self.apply_objects(**options)
        options.pop("rebalance", None)
        assert any(is_settled(self.apply_objects(**options)) for _ in range(3))
        return self.running()

    def hold(self, member, manifest, **metadata):
        """Put an object in a member, in place of any of that name."""
        store = self.servers[member].store
        self.kinds.add(manifest["kind"])
        metadata = manifest["metadata"] | metadata
        if old := store.get(plural_of(manifest["kind"]), metadata["name"], metadata.get("namespace", "")):
            store.delete(old)
        created = store.create(manifest | {"metadata": metadata})
        created["metadata"]["creationTimestamp"] = "2029-01-01T00:00:00Z"

    def put(self, member, replicas, **metadata):
        status = {"availableReplicas": replicas, "observedGeneration": 1}
        self.hold(member, deployment("web", replicas) | {"status": status}, **metadata)

    def get(self, member, key):
        """Return the stored object, which a test may edit in place."""
        kind, _, namespaced = key.partition(" ")
        namespace, _, name = namespaced.rpartition("/")
        return self.servers[member].store.get(plural_of(kind.partition(".")[0]), name, namespace)

    def delete(self, member, key):
        self.servers[member].store.delete(self.get(member, key))

    def having(self, key):
        return [member for member in self.servers if self.get(member, key)]

    def live(self, member):
        return self.get(member, "Deployment shop/web")

    def running(self, key="Deployment shop/web"):
        return {member: self.get(member, key)["spec"]["replicas"] for member in self.having(key)}

    def _client(self, context):
        return self.servers[context].client()


def is_settled(plan):
    return not (plan.inventory.pending or any(planned.shared_changes for planned in plan.objects.values()))
