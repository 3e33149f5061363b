import pytest

from slackwater.kube.taints import Taint, Toleration, tolerated, tolerates_forever

TAINT = Taint(key="team", value="red", effect="NoExecute")


@pytest.mark.parametrize(
    ("toleration", "tolerates"),
    [
        (Toleration(operator="Exists"), True),
        (Toleration(key="team", operator="Exists"), True),
        (Toleration(key="team", value="red"), True),
        (Toleration(key="team"), False),
        (Toleration(key="team", value="blue"), False),
        (Toleration(key="other", operator="Exists"), False),
        (Toleration(operator="Exists", effect="NoSchedule"), False),
    ],
)
def test_a_toleration_matches_by_key_value_and_effect(toleration, tolerates):
    assert tolerated(TAINT, [toleration]) == tolerates


@pytest.mark.parametrize(
    ("operator", "bound", "value", "tolerates"),
    [
        ("Gt", "900", "950", True),
        ("Gt", "950", "950", False),
        ("Gt", "-1", "0", True),
        ("Lt", "1000", "950", True),
        ("Lt", "900", "950", False),
        ("Gt", "900", "0950", False),
        ("Gt", "900", "high", False),
        ("Gt", "900", "9" * 19, False),
        ("Lt", "", "950", False),
    ],
)
def test_gt_and_lt_compare_the_taints_number_with_the_tolerations(operator, bound, value, tolerates):
    taint = Taint(key="sla", value=value, effect="NoSchedule")

    assert tolerated(taint, [Toleration(key="sla", operator=operator, value=bound)]) == tolerates


def test_the_first_matching_toleration_decides_whether_a_pod_stays_for_good():
    brief, lasting = Toleration(operator="Exists", toleration_seconds=60), Toleration(operator="Exists")

    assert tolerates_forever(TAINT, [lasting, brief])
    assert not tolerates_forever(TAINT, [brief, lasting])
