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


def test_the_first_matching_toleration_decides_whether_a_pod_stays_for_good():
    brief, lasting = Toleration(operator="Exists", toleration_seconds=60), Toleration(operator="Exists")

    assert tolerates_forever(TAINT, [lasting, brief])
    assert not tolerates_forever(TAINT, [brief, lasting])
