"""What `doctor` says of a pool's pods."""

import pytest

from slackwater.doctor.pools import check_priorities
from testkit.objects import node, pod, state_of
from testkit.tide import pool


@pytest.mark.parametrize(
    ("api", "shop", "is_named"),
    [
        ({"priority": 1000}, {}, True),
        ({"priority": 1000, "preemptionPolicy": "Never"}, {}, False),
        ({"priority": 1000}, {"priority": 1000}, False),
        ({"priority": 1000}, {"side": "offline"}, False),
        ({"priority": 2_000_000_000}, {}, False),
    ],
)
def test_a_service_that_would_preempt_another_is_named(api, shop, is_named):
    state = state_of([node("n1", "online"), pod("api-1", "n1", **api), pod("shop-1", "n1", **shop)])

    findings = list(check_priorities(pool(), state))

    assert ["shop/api would preempt" in finding.problem for finding in findings] == [True] * is_named
