from typing import Any

import jsonschema
import pytest

from slackwater.sandbox.objects import CNR_CRD, FEDERATED_CLUSTER_CRD, NODE_METRIC_CRD, federated_cluster
from tests.support.upstream import needs_shared, upstream_crd, validate_upstream

pytestmark = needs_shared


def assert_agrees(ours: dict[str, Any], theirs: dict[str, Any]) -> None:
    for key in ("type", "format", "x-kubernetes-int-or-string"):
        assert ours.get(key) == theirs.get(key)
    assert set(ours.get("required", ())) <= set(theirs.get("required", ()))
    for name, field in ours.get("properties", {}).items():
        assert_agrees(field, theirs["properties"][name])
    for key in {"items", "additionalProperties"} & ours.keys():
        assert_agrees(ours[key], theirs[key])


@pytest.mark.parametrize("crd", [CNR_CRD, FEDERATED_CLUSTER_CRD, NODE_METRIC_CRD], ids=lambda c: c["metadata"]["name"])
def test_a_lean_crd_is_a_subset_of_upstreams(crd: dict[str, Any]) -> None:
    ours, theirs = crd["spec"], upstream_crd(crd["spec"]["names"]["kind"])["spec"]
    assert (ours["group"], ours["scope"]) == (theirs["group"], theirs["scope"])
    assert {key: value for key, value in ours["names"].items() if value}.items() <= theirs["names"].items()
    (our_version,), (their_version,) = ours["versions"], theirs["versions"]
    assert (our_version["name"], our_version["subresources"]) == (their_version["name"], their_version["subresources"])
    assert_agrees(our_version["schema"]["openAPIV3Schema"], their_version["schema"]["openAPIV3Schema"])


@pytest.mark.parametrize("spec", [{"apiEndpoint": 443}, {"endpoint": "misspelt"}])
def test_the_upstream_check_refuses_wrong_types_and_unknown_fields(spec: dict[str, Any]) -> None:
    member = federated_cluster("east", url="https://east.example")
    validate_upstream(member)
    with pytest.raises(jsonschema.ValidationError):
        validate_upstream(member | {"spec": member["spec"] | spec})
