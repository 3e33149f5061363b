import threading
from datetime import timedelta

import msgspec
import pytest

from slackwater.declaration.model import Cluster, Declaration
from slackwater.federation.katalyst import RECLAIMED_CPU
from slackwater.federation.members.status import conditions
from slackwater.federation.model.kinds import PLUGINS_ANNOTATION
from slackwater.federation.model.marks import MEMBER_MARK
from slackwater.federation.plugins import KATALYST
from slackwater.kube.marks import REVISION
from slackwater.kube.state import ClusterState
from slackwater.observe import snapshot
from slackwater.report.messages import field_name
from testkit.manifests import federated_cluster
from testkit.objects import NOW, pod
from tests.federation.world import World, nodes

LATER = NOW + timedelta(hours=1)


def joined(**metadata):
    world = World(east=nodes())
    world.settings["east"] = {"labels": {"region": "eu"}, "resource_plugins": (KATALYST,)}
    world.host = [federated_cluster("east", **metadata)]
    return world


def applied(**metadata):
    world = joined(**metadata)
    plan, live = east(world), world.host[0]
    live["metadata"] |= {"labels": dict(plan.patch.labels), "annotations": dict(plan.patch.annotations)}
    live["status"] = msgspec.to_builtins({"conditions": conditions(ready=True), "resources": plan.resources})
    return world


def east(world, **options):
    return world.plan(**options).members["east"]


def causes(plan):
    return {field_name(change.target, change.key): change.cause for change in plan.changes}


def test_the_patch_holds_the_plugins_as_a_json_list_and_only_the_declared_labels():
    patch = east(joined(labels={"team": "a"})).patch
    assert (patch.uid, patch.labels) == ("uid-east", {"region": "eu"})
    assert patch.annotations[PLUGINS_ANNOTATION] == f'["{KATALYST}"]'


def test_once_applied_nothing_changes_from_run_to_run():
    first, second = east(joined(labels={"region": "old"})), east(applied(labels={"region": "old"}), now=LATER)
    assert (second.changes, second.patch) == ((), first.patch)
    assert second.goal == msgspec.structs.replace(first.goal, pending=())
    assert second.goal.found == {"region": "old"}


def test_an_object_that_is_right_but_unmarked_is_taken_as_it_is():
    world = applied()
    world.host[0]["metadata"]["annotations"] = {PLUGINS_ANNOTATION: f'[ "{KATALYST}" ]'}
    assert east(world).changes == ()


def test_without_a_host_the_summary_is_still_made_and_a_missing_object_is_named():
    world = joined()
    world.host = None
    assert (east(world).resources.schedulable_nodes, east(world).patch, east(world).warnings) == (1, None, ())
    world.host = []
    assert (east(world).patch, east(world).goal) == (None, None)
    assert "no FederatedCluster east" in east(world).warnings[0]


@pytest.mark.parametrize(
    ("field", "key"), [("labels", "region"), ("annotations", PLUGINS_ANNOTATION), ("annotations", MEMBER_MARK)]
)
def test_a_hand_edit_is_told_as_one_and_gets_a_new_revision(field, key):
    world = applied()
    metadata = world.host[0]["metadata"]
    metadata[field][key] = "edited"
    metadata["managedFields"] = [{"manager": "kubectl", "fieldsV1": {"f:metadata": {f"f:{field}": {f"f:{key}": {}}}}}]
    plan = east(world, now=LATER)
    assert [(change.cause, change.manager) for change in plan.changes] == [("edit", "kubectl")]
    assert plan.patch.annotations[REVISION] != metadata["annotations"][REVISION]


def test_git_and_demand_are_told_apart():
    world = applied()
    world.settings["east"] = {}
    world.objects["east"].append(pod("a-1", "n0", memory="0"))
    assert causes(east(world)) == {
        "label region": "declaration",
        f"annotation {PLUGINS_ANNOTATION}": "declaration",
        "status.resources.available.cpu": "demand",
    }


def test_an_unreachable_member_is_marked_offline_and_keeps_its_figures():
    world = applied()
    before = east(world).goal.resources
    world.down = {"east"}
    plan = east(world)
    assert [(field_name(change.target, change.key), change.new) for change in plan.changes] == [
        ("status.conditions.Ready", "Unknown"),
        ("status.conditions.Offline", "True"),
    ]
    assert (plan.resources, plan.goal.ready, plan.goal.resources) == (None, False, before)


def under_kubeadmiral(allocatable):
    world = applied()
    ready = {"type": "Ready", "status": "True", "message": "Cluster is ready", "lastProbeTime": NOW.isoformat()}
    world.host[0]["status"] = {"conditions": [ready], "resources": {"allocatable": allocatable}}
    return world


def test_a_status_that_kubeadmiral_keeps_up_is_not_ours_until_it_goes_stale():
    world = under_kubeadmiral({RECLAIMED_CPU: "1"})
    plan = east(world)
    assert (plan.changes, plan.warnings, plan.goal.ready, plan.goal.pending) == ((), (), None, ())
    assert "status.resources.allocatable.cpu" in east(world, now=LATER).goal.pending


def test_when_no_cnr_figures_follow_the_annotation_the_plan_names_kubeadmirals_flag():
    assert "--enable-katalyst-support" in east(under_kubeadmiral({"cpu": "1"})).warnings[0]


def test_another_stacks_object_is_left_to_it():
    world = applied()
    world.fleet["stack"] = "other"
    assert (east(world).patch, east(world).changes) == (None, ())
    assert "left to the stack 'test'" in east(world).warnings[0]


def test_members_are_read_at_the_same_time(monkeypatch):
    clusters = tuple(Cluster(name=f"m{index}", context=f"m{index}") for index in range(20))
    everyone = threading.Barrier(len(clusters), timeout=60)

    def read(context, kinds, **options):
        everyone.wait()
        return ClusterState({})

    monkeypatch.setattr(snapshot, "read_cluster", read)
    assert len(snapshot.read_live(Declaration(clusters=clusters)).clusters) == len(clusters)
