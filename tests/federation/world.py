"""A fleet in memory. `apply` does to it what the writers do to clusters, so that tests can follow several runs."""

import json

import msgspec

from slackwater.declaration.model import Cluster, Declaration
from slackwater.declaration.workloads import WorkloadFile, read_workloads
from slackwater.declaration.yaml.documents import Document
from slackwater.federation.members.deployments import MemberDeployment
from slackwater.federation.members.inventory import declared_scopes, inventories, scopes_to_list
from slackwater.federation.members.member import member_kinds
from slackwater.federation.model.kinds import HOST_KINDS, QUOTAS
from slackwater.federation.model.marks import (
    NOTE_NAMESPACE,
    OBJECT_MARK,
    WORKLOAD_MARK,
    Note,
    inventory_key,
    note_key,
    object_mark,
)
from slackwater.federation.model.plan import FederationPlan
from slackwater.federation.planner import plan_federation
from slackwater.federation.rollout.diff import next_mark
from slackwater.federation.rollout.migration import counts_now
from slackwater.kube.listings import LISTINGS, LiveObject, listing_of
from slackwater.kube.manifests import kind_of, object_key
from slackwater.kube.state import ClusterState, Snapshot, Unreachable
from slackwater.kube.workloads import Deployment
from testkit.manifests import deployment, workload
from testkit.objects import NOW, node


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


class World:
    def __init__(self, **members):
        """Each member's objects. By default there are two members alike, east and west."""
        self.objects = members or {"east": nodes(), "west": nodes()}
        self.settings = {name: {} for name in self.objects}
        self.deployments = {name: {} for name in self.objects}
        self.notes = {name: {} for name in self.objects}
        self.copies = {name: {} for name in self.objects}
        """The live objects of other kinds, by key."""
        self.inventories, self.faults, self.unserved = {}, {}, {}
        self.down, self.stalled = set(), set()
        self.outage = Unreachable("connection refused")
        self.host, self.documents, self.adopt, self.fleet = None, [], (), {"stack": "test"}

    def declare(self, replicas=10, rules=None, **options):
        self.documents = workload("web", replicas, rules=rules, **options)
        return self

    def inputs(self):
        documents = [Document(document, "shop.yaml") for document in self.documents]
        declaration = Declaration(
            clusters=tuple(Cluster(name=name, context=name, **settings) for name, settings in self.settings.items()),
            **read_workloads([WorkloadFile(documents)], members=None, adopt=self.adopt)._asdict(),
            host_context=None if self.host is None else "host",
            **self.fleet,
        )
        states = {each.name: self._read(each, declaration) for each in declaration.clusters}
        host = state_with(self.host, HOST_KINDS) if isinstance(self.host, list) else self.host
        return declaration, Snapshot(clusters=states, host=host)

    def plan(self, *, mid=None, now=NOW, rebalance=False):
        plan = plan_federation(*self.inputs(), mid=mid or {}, now=now, rebalance=rebalance)
        assert msgspec.json.decode(msgspec.json.encode(plan), type=FederationPlan) == plan
        return plan

    def web(self, **options):
        return self.plan(**options).workloads["shop/web"]

    def apply(self, **options):
        """Apply the plan for shop/web and return it. Replicas become available at once, except in `stalled`."""
        plan = self.apply_objects(**options).workloads["shop/web"]
        goal = plan.goal
        deployments = {
            name: self._deployed(name) for name in self.settings if name not in self.down and self.live(name)
        }
        counts = counts_now(goal.split, deployments)
        for name, step in goal.pending.items():
            if step.note:
                note = Note(stack=goal.stack, workload=goal.key, split=goal.split).encode()
                self.notes[name] = {note_key(goal.stack, goal.key): note} if name == goal.witness else {}
            if step.deployment and name in counts:
                mark = next_mark(goal, name, deployments.get(name), counts[name]).encode()
                self.put(name, counts[name], annotations={WORKLOAD_MARK: mark})
            elif step.deployment:
                del self.deployments[name]["web"]
        return plan

    def apply_objects(self, **options):
        """Apply the objects that are not Deployments, and the inventories. Return the whole plan."""
        plan, stack = self.plan(**options), self.fleet["stack"]
        goals = {key: each.goal for key, each in plan.objects.items() if each.goal}
        for key, member in ((key, member) for key, each in plan.objects.items() for member in each.written):
            if key in goals and member in goals[key].members:
                manifest, digest = goals[key].manifest_for(member)
                mark = object_mark(key, manifest, digest, stack=stack).encode()
                self.hold(member, manifest, annotations={OBJECT_MARK: mark})
            else:
                del self.copies[member][key]
        self.inventories |= inventories(goals, plan.inventory.pending, stack=stack, outages=plan.inventory.outages)
        return plan

    def hold(self, member, manifest, **metadata):
        """Put an object in a member."""
        metadata = manifest["metadata"] | metadata
        key = object_key(kind_of(manifest), metadata.get("namespace", ""), metadata["name"])
        self.copies[member][key] = {"metadata": metadata}

    def having(self, key):
        return [member for member, copies in self.copies.items() if key in copies]

    def settle(self, **options):
        """Apply until nothing is left to do, and return what each member runs."""
        self.apply(**options)
        assert any(not self.apply().changes for _ in range(3))
        return self.running()

    def put(self, member, replicas, **metadata):
        live = deployment("web", replicas)
        live["metadata"] |= metadata
        live["status"] = {"availableReplicas": 0 if member in self.stalled else replicas}
        self.deployments[member]["web"] = live

    def live(self, member):
        return self.deployments[member].get("web")

    def running(self):
        return {name: self.live(name)["spec"]["replicas"] for name in self.deployments if self.live(name)}

    def _deployed(self, name):
        autoscaled = any(each["kind"] == "HorizontalPodAutoscaler" for each in self.objects[name])
        live = msgspec.json.decode(msgspec.json.encode(self.live(name)), type=Deployment)
        return MemberDeployment(member=name, live=live, has_autoscaler=autoscaled)

    def _read(self, cluster, declaration):
        if (name := cluster.name) in self.down:
            return self.outage
        inventory = self.inventories.get(name)
        annotations = self.notes[name] | ({inventory_key(inventory.stack): inventory.encode()} if inventory else {})
        namespaces = [{"name": NOTE_NAMESPACE, "annotations": annotations}, {"name": "shop"}]
        listed = [{"kind": "Namespace", "metadata": metadata} for metadata in namespaces]
        kinds = (*member_kinds(declaration, cluster), QUOTAS)
        state = state_with([*self.objects[name], *self.deployments[name].values(), *listed], kinds)
        scopes = scopes_to_list(declared_scopes(declaration), inventory)
        return state.replacing({LISTINGS: (self._listing(name, scope) for scope in scopes)})

    def _listing(self, member, scope):
        prefix = f"{scope.kind_name} {scope.namespace}"
        found = [json.dumps(each) for key, each in self.copies[member].items() if key.startswith(prefix)]
        fault, is_served = self.faults.get((member, scope.kind), ""), scope.kind != self.unserved.get(member)
        objects = [] if fault else [msgspec.json.decode(each, type=LiveObject) for each in found]
        return msgspec.structs.replace(listing_of(scope, objects), fault=fault, is_served=is_served)
