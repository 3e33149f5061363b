import pytest

from slackwater.kube.selectors import LabelIndex, LabelSelector, Requirement
from testkit.objects import node, state_of


@pytest.mark.parametrize(
    ("operator", "values", "accepted"),
    [
        ("In", ("4", "x"), ["4", "x"]),
        ("NotIn", ("4",), [None, "16", "x"]),
        ("Exists", (), ["4", "16", "x"]),
        ("DoesNotExist", (), [None]),
        ("Gt", ("4",), ["16"]),
        ("Lt", ("16",), ["4"]),
        ("Unknown", ("4",), []),
    ],
)
def test_each_operator_accepts_what_it_does_in_kubernetes(operator, values, accepted):
    requirement = Requirement(key="cores", operator=operator, values=values)

    assert [value for value in (None, "4", "16", "x") if requirement.accepts(value)] == accepted


def test_a_label_selector_needs_all_its_parts_and_an_empty_one_matches_everything():
    selector = LabelSelector(match_labels={"a": "1"}, match_expressions=(Requirement(key="b", operator="Exists"),))

    assert [selector.matches(labels) for labels in ({"a": "1"}, {"b": "1"}, {"a": "1", "b": ""})] == [
        False,
        False,
        True,
    ]
    assert LabelSelector().matches({})


@pytest.mark.parametrize(
    ("wanted", "found"),
    [
        ({}, [0, 1, 2]),
        ({"pool": "a"}, [0, 2]),
        ({"pool": "a", "disk": "ssd"}, [2]),
        ({"disk": ""}, []),
        ({"x": "y"}, []),
    ],
)
def test_a_label_index_finds_the_objects_with_all_the_labels(wanted, found):
    ssd = {"disk": "ssd"}
    nodes = [node("n0", pool="a"), node("n1", pool="b", labels=ssd), node("n2", pool="a", labels=ssd)]

    assert LabelIndex(state_of(nodes).nodes).having(wanted) == found
