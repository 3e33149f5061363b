"""A pod whose claims wait for volumes of a class that provisions none."""

import pytest

from testkit.objects import HOSTNAME, node, pod, refused
from testkit.tide import moves, plan

LOCAL = {
    "kind": "StorageClass",
    "metadata": {"name": "local"},
    "provisioner": "kubernetes.io/no-provisioner",
    "volumeBindingMode": "WaitForFirstConsumer",
}
LENT = [item for name in ("a", "b", "c") for item in (node(name, "offline"), pod(f"job-{name}", name, side="offline"))]
FULL = [node("keep", "online"), pod("web-1", "keep", cpu=8)]


def volume(on, *, name=None, size="10Gi", phase="Available", **spec):
    term = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": [on]}]}
    usual = {"storageClassName": "local", "capacity": {"storage": size}, "accessModes": ["ReadWriteOnce"]}
    return {
        "kind": "PersistentVolume",
        "metadata": {"name": name or on, "labels": {"disk": "ssd"}},
        "spec": usual | {"nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}} | spec,
        "status": {"phase": phase},
    }


def claim_spec(size="5Gi", **spec):
    usual = {"storageClassName": "local", "accessModes": ["ReadWriteOnce"]}
    return usual | {"resources": {"requests": {"storage": size}}} | spec


def planned(*volumes, **claims):
    claims = claims or {"data": claim_spec()}
    items = [
        {"kind": "PersistentVolumeClaim", "metadata": {"name": name, "namespace": "shop", "uid": "new"}, "spec": spec}
        for name, spec in claims.items()
    ]
    mounts = [{"persistentVolumeClaim": {"claimName": name}} for name in claims]
    return plan([LOCAL, *FULL, *LENT, *volumes, *items, refused("db-0", seconds=600, volumes=mounts)])


@pytest.mark.parametrize(
    "unsuitable",
    [
        volume("gone"),
        volume("b", size="1Gi"),
        volume("b", phase="Released"),
        volume("b", storageClassName="other"),
        volume("b", volumeMode="Block"),
        volume("b", accessModes=["ReadOnlyMany"]),
        volume("b", claimRef={"namespace": "shop", "name": "other"}),
        volume("b", claimRef={"namespace": "shop", "name": "data", "uid": "old"}),
    ],
)
def test_with_no_volume_that_suits_it_nothing_is_reclaimed(unsuitable):
    result = planned(unsuitable)

    assert moves(result) == {}
    assert any("shop/db-0" in warning for warning in result.warnings)


def test_only_the_node_that_has_its_volume_is_reclaimed():
    assert moves(planned(volume("a", size="1Gi"), volume("c"))) == {"c": "online"}


@pytest.mark.parametrize(("disk", "reclaimed"), [("ssd", {"b": "online"}), ("hdd", {})])
def test_the_claims_selector_counts(disk, reclaimed):
    assert moves(planned(volume("b"), data=claim_spec(selector={"matchLabels": {"disk": disk}}))) == reclaimed


def test_a_volume_that_names_the_claim_comes_before_a_free_one():
    assert moves(planned(volume("a"), volume("c", claimRef={"namespace": "shop", "name": "data"}))) == {"c": "online"}


def test_two_claims_need_two_volumes_on_one_node():
    claims = {"data": claim_spec("8Gi"), "log": claim_spec("1Gi")}
    one_each = [volume(name) for name in ("a", "b", "c")]

    assert moves(planned(*one_each, **claims)) == {}
    assert moves(planned(*one_each, volume("c", name="small", size="2Gi"), **claims)) == {"c": "online"}


def test_an_ephemeral_volume_needs_one_too():
    scratch = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": {"spec": claim_spec()}}}
    items = [LOCAL, *FULL, *LENT, refused("db-0", seconds=600, volumes=[scratch])]

    assert moves(plan(items)) == {}
    assert moves(plan([*items, volume("b")])) == {"b": "online"}
