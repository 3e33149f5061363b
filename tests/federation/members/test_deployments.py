import pytest

from slackwater.federation.model.marks import WORKLOAD_MARK
from slackwater.report.messages import field_name, object_errors
from testkit.manifests import placed
from tests.federation.world import World

CONTAINER = 'k:{"name":"main"}'


def applied(replicas=10, rules=None, **options):
    world = World().declare(replicas, rules, **options)
    world.apply()
    return world


def summary(plan):
    return [
        (change.name, field_name(change.target, change.key), change.old, change.new, change.cause, change.manager)
        for change in plan.changes
    ]


def test_a_deployment_that_was_there_is_refused_and_nothing_is_written():
    world = World().declare()
    world.put("east", 3)
    plan = world.web()
    assert "list shop/web under `adopt`" in object_errors(plan)[0]
    assert (plan.replicas, plan.changes, plan.written) == ({}, (), ())


def test_a_deployment_in_a_member_that_is_not_chosen_is_none_of_our_business():
    world = World().declare(10, placed(west=1))
    world.put("east", 3)
    assert (object_errors(world.web()), world.settle()) == ([], {"east": 3, "west": 10})


def test_an_adopted_deployment_is_taken_as_it_is_and_released_when_it_leaves_git():
    world = World().declare()
    world.put("east", 8)
    world.adopt = ["shop/web"]
    assert world.settle() == {"east": 8, "west": 2}
    world.documents = []
    assert world.web().removed
    assert summary(world.web()) == [
        ("east", "owner", "test", None, "declaration", None),
        ("west", "replicas", "2", None, "declaration", None),
    ]


@pytest.mark.parametrize(
    ("metadata", "manager"),
    [
        ({"labels": {"kubeadmiral.io/managed": "true"}}, "KubeAdmiral"),
        ({"annotations": {"argocd.argoproj.io/tracking-id": "shop:apps/Deployment:shop/web"}}, "Argo CD"),
        (
            {"labels": {"app.kubernetes.io/instance": "x"}, "managedFields": [{"manager": "argocd-controller"}]},
            "Argo CD",
        ),
        ({"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}, "Flux"),
        ({"labels": {"helm.toolkit.fluxcd.io/name": "web"}}, "Flux"),
        ({"ownerReferences": [{"kind": "Shop", "name": "x", "controller": True}]}, "the Shop x"),
    ],
)
def test_one_that_another_reconciler_manages_is_refused_even_with_adopt(metadata, manager):
    world = World().declare()
    world.put("east", 3, **metadata)
    world.adopt = ["shop/web"]
    assert f"managed by {manager}" in object_errors(world.web())[0]


def test_another_stacks_deployment_is_neither_taken_nor_removed():
    world = applied()
    world.fleet["stack"], world.adopt = "other", ["shop/web"]
    assert "belongs to the stack 'test'" in object_errors(world.web())[0]
    world.documents = []
    assert world.plan().workloads == {}


def test_one_that_has_left_git_stays_in_an_unreachable_member():
    world = applied()
    world.documents, world.down = [], {"west"}
    plan = world.web()
    assert (plan.replicas, [change.name for change in plan.changes]) == ({"west": 5}, ["east"])
    assert "stays in west" in plan.warnings[0]


@pytest.mark.parametrize(("replicas", "rules"), [(10, None), (5, placed(west=1))])
def test_a_deployment_deleted_by_hand_is_an_edit_and_comes_back(replicas, rules):
    world = applied(replicas, rules)
    world.delete("west", "Deployment shop/web")
    assert summary(world.web()) == [("west", "replicas", None, "5", "edit", None)]


def test_a_count_changed_by_hand_is_an_edit_with_its_author():
    world = applied()
    live = world.live("west")
    live["spec"]["replicas"] = 9
    assert summary(world.web()) == [("west", "replicas", "9", "5", "edit", None)]
    managed(world, editor={"f:spec": {"f:replicas": {}}})
    assert summary(world.web()) == [("west", "replicas", "9", "5", "edit", "kubectl")]


def managed(world, *, editor=None, **lost):
    """Give west's Deployment the managedFields of an apply, less the container's fields in `lost`."""
    container = {".": {}, "f:name": {}, "f:image": {}, "f:resources": {"f:limits": {"f:cpu": {}}}}
    container["f:env"] = {'k:{"name":"TOKEN"}': {".": {}, "f:name": {}, "f:value": {}}}
    container = {key: value for key, value in container.items() if key[2:] not in lost}
    template = {"f:metadata": {"f:labels": {"f:app": {}}}, "f:spec": {"f:containers": {CONTAINER: container}}}
    labels = {"f:labels": {"f:kubeadmiral.io/propagation-policy-name": {}}}
    ours = {"f:metadata": labels, "f:spec": {"f:selector": {}, "f:template": template}}
    world.live("west")["metadata"]["managedFields"] = [
        {"manager": "slackwater", "operation": "Apply", "fieldsV1": ours},
        {"manager": "kubectl", "operation": "Update", "fieldsV1": editor or {}},
    ]


def test_a_field_that_we_no_longer_own_is_an_edit_and_no_secret_is_shown():
    world = applied(env={"TOKEN": "hunter2"})
    managed(world)
    assert summary(world.web()) == []
    taken = {"f:spec": {"f:template": {"f:spec": {"f:containers": {CONTAINER: {"f:image": {}}}}}}}
    managed(world, editor=taken, image=True, env=True)
    world.live("west")["spec"]["template"]["spec"]["containers"][0]["image"] = "web:hotfix"
    assert summary(world.web()) == [
        ("west", "spec.template.spec.containers[main].env", None, "(as declared)", "edit", None),
        ("west", "spec.template.spec.containers[main].image", "web:hotfix", "web:1", "edit", "kubectl"),
    ]


@pytest.mark.parametrize("mark", ["", "{", '{"version":2,"stack":"test"}', "[" * 5000])
def test_a_damaged_mark_is_repaired_where_the_other_members_vouch_for_it(mark):
    world = applied()
    world.live("west")["metadata"]["annotations"][WORKLOAD_MARK] = mark
    assert "someone else's" in object_errors(world.web())[0]
    managed(world)
    assert summary(world.web()) == [("west", f"annotation {WORKLOAD_MARK}", None, "test", "edit", None)]


def test_a_missing_namespace_is_part_of_the_plan():
    plan = World().declare(1, placed(east=1), namespace="new").plan().workloads["new/web"]
    assert [(change.kind, change.new) for change in plan.changes] == [("Namespace", "new"), ("Deployment", "1")]


def test_kubeadmirals_annotations_adopt_a_deployment_and_keep_it():
    world = World().declare(4)
    world.put("east", 4)
    world.documents[0]["metadata"]["annotations"] = {"kubeadmiral.io/conflict-resolution": "adopt"}
    assert world.settle() == {"east": 4}

    world = World().declare(4)
    world.settle()
    world.live("east")["metadata"]["annotations"]["kubeadmiral.io/orphan"] = "all"
    world.documents = []
    assert [(each.name, each.target) for each in world.web().changes] == [("east", "owner"), ("west", "replicas")]
