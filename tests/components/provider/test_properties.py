import pytest

from pulumi_slackwater.protocol import FAILURE, KEEP, PENDING, REPAIRS, conceal
from pulumi_slackwater.provider.properties import Secret, detailed_diff, plain, wrapped

STATE = {"roles": {"a.example": "online", "b": "offline"}}


@pytest.mark.parametrize(
    ("state", "inputs", "expected"),
    [
        (STATE, STATE, {}),
        (
            STATE,
            {"roles": {"a.example": "offline", "c": "online"}, REPAIRS: {"a.example": "moved"}},
            {'roles["a.example"]': "UPDATE", 'roles["b"]': "DELETE", 'roles["c"]': "ADD"},
        ),
        (STATE, STATE | {REPAIRS: {"b": "edited"}, PENDING: '["b"]'}, {'repairs["b"]': "ADD"}),
        (STATE, STATE | {PENDING: '["b"]'}, {PENDING: "ADD"}),
        (STATE | {FAILURE: "it broke"}, STATE, {FAILURE: "DELETE"}),
        (STATE, {KEEP: True, "roles": {}, PENDING: '["b"]'}, {}),
    ],
    ids=["same", "node by node", "hand edit", "unexplained write", "retry", "unreachable"],
)
def test_the_diff(state, inputs, expected):
    assert {path: found.kind.name for path, found in detailed_diff(state, inputs).items()} == expected


def test_environment_values_become_secrets_and_whole_numbers_stay_whole():
    pod = {"replicas": 3, "containers": [{"env": [{"name": "A", "value": "x"}, {"name": "B", "valueFrom": {}}]}]}

    value = wrapped(conceal(pod, Secret))

    first = value.value["containers"].value[0].value["env"].value[0].value
    assert (first["name"].is_secret, first["value"].is_secret) == (False, True)
    assert repr(plain(value)) == repr(pod)
