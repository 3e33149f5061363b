import pytest

from slackwater.declaration.model import Cluster, Declaration
from slackwater.engine.forget import erase, find_traces, without_member
from slackwater.errors import SlackwaterError


def resource(kind, name, provider=None, **inputs):
    made = {"urn": f"urn:pulumi:test::project::{kind}::{name}", "type": kind, "inputs": inputs, "outputs": inputs}
    return made | ({"provider": f"{provider['urn']}::an-id"} if provider else {})


def fleet(host=None, **contexts):
    clusters = tuple(Cluster(name=name, context=context) for name, context in contexts.items())
    return Declaration(clusters=clusters, host_context=host)


HOST = resource("pulumi:providers:kubernetes", "_host", context="us")
EAST = resource("slackwater:index:MidResources", "east", context="eu")
STATE = {
    "deployment": {
        "resources": [
            HOST,
            resource("kubernetes:core.kubeadmiral.io/v1alpha1:FederatedClusterPatch", "east", HOST),
            resource("slackwater:index:MemberStatus", "east", host="us"),
            resource("slackwater:index:NodeRoles", "west/general", context="us"),
            EAST,
        ]
    }
}


def test_a_member_that_is_also_the_host_takes_every_members_status_along():
    declared = fleet("us", east="eu", west="us")
    traces = find_traces(STATE, declared, "west")
    assert erase(STATE, traces)["deployment"]["resources"] == [EAST]
    assert without_member(declared, traces) == fleet(east="eu")


def test_a_member_that_git_has_dropped_is_known_by_the_state():
    assert find_traces(STATE, fleet(east="eu"), "west").contexts == {"us"}
    assert not find_traces(STATE, fleet(east="eu"), "north").contexts


def test_a_member_that_was_only_renamed_is_not_forgotten():
    with pytest.raises(SlackwaterError, match="the member oregon uses the context of west"):
        find_traces(STATE, fleet(east="eu", oregon="us"), "west")


def test_the_only_member_is_not_forgotten():
    declared = fleet(west="us")
    with pytest.raises(SlackwaterError, match="only member"):
        without_member(declared, find_traces(STATE, declared, "west"))
