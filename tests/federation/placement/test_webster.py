from collections import Counter
from fractions import Fraction
from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from slackwater.federation.placement.webster import ReplicaBounds, apportion, divide, tie_break

UNBOUNDED = 10**10


@st.composite
def fleets(draw):
    """Weights, minimums and maximums."""
    names = [f"m{index}" for index in range(draw(st.integers(1, 6)))]
    weights = {name: draw(st.integers(0, 1000) | st.integers(0, 3)) for name in names}
    least = {name: draw(st.integers(0, 8)) for name in names}
    most = {name: least[name] + draw(st.integers(0, 40) | st.just(UNBOUNDED)) for name in names}
    return weights, least, most


def plain(total, weights, *, least=None, workload="shop/web"):
    least, most = least or dict.fromkeys(weights, 0), dict.fromkeys(weights, UNBOUNDED)
    return apportion(total, weights, least=least, most=most, workload=workload)


def divided(total, fleet, *, keep=None, room=None):
    weights, least, most = fleet
    limits = {
        name: ReplicaBounds(least=least[name], most=most[name], keep=(keep or {}).get(name, 0)) for name in weights
    }
    return divide(total, weights, limits, room=lambda name, _: (room or {}).get(name, UNBOUNDED), workload="a/b").shares


rooms = st.dictionaries(st.sampled_from([f"m{index}" for index in range(6)]), st.integers(0, 30))


@given(fleets(), st.integers(0, 400), rooms)
def test_shares_sum_to_the_total_within_their_bounds(fleet, total, room):
    _, least, most = fleet
    shares = divided(total, fleet, room=room)
    assert sum(shares.values()) == min(total, sum(most.values()))
    assert all(shares[name] <= most[name] for name in shares)
    assert total < sum(least.values()) or all(shares[name] >= least[name] for name in shares)


@given(fleets(), rooms)
def test_raising_the_total_never_shrinks_a_member(fleet, room):
    splits = [divided(total, fleet, room=room) for total in range(0, 150, 3)]
    assert all(before[name] <= after[name] for before, after in pairwise(splits) for name in before)


@given(fleets(), fleets(), st.integers(0, 100), st.integers(0, 100), rooms)
def test_scaling_only_adds_or_only_removes_however_the_weights_have_moved(fleet, other, old, new, room):
    before = divided(old, fleet)
    weights = {name: other[0].get(name, 1) for name in before}
    after = divided(new, (weights, *fleet[1:]), keep=before, room=room)
    lower, higher = (before, after) if new >= old else (after, before)
    assert all(lower[name] <= higher[name] for name in before)


@given(fleets(), st.integers(0, 600))
def test_the_search_agrees_with_handing_out_one_replica_at_a_time(fleet, extra):
    weights, least, most = {name: weight + 1 for name, weight in fleet[0].items()}, *fleet[1:]
    shares = dict(least)
    for _ in range(extra):
        queue = [(Fraction(2 * n + 1, weights[m]), tie_break("a/b", m), m) for m, n in shares.items() if n < most[m]]
        if queue:
            shares[min(queue)[2]] += 1
    assert apportion(sum(least.values()) + extra, weights, least=least, most=most, workload="a/b") == shares


def test_a_thousand_single_replicas_at_equal_weights_land_about_half_on_each():
    landed = Counter()
    for index in range(1000):
        landed.update(plain(1, {"east": 1, "west": 1}, workload=f"shop/web-{index}"))
    assert 450 <= landed["east"] <= 550
    assert landed.total() == 1000


def test_four_replicas_on_three_equal_members_leave_none_empty():
    assert sorted(plain(4, {"a": 1, "b": 1, "c": 1}).values()) == [1, 1, 2]


def test_minimums_are_bounds_and_not_a_head_start():
    assert plain(10, {"a": 2, "b": 3}, least={"a": 2, "b": 4}) == {"a": 4, "b": 6}


def test_the_largest_count_that_kubernetes_allows_is_split_exactly():
    assert plain(2**31 - 2, {"a": 1, "b": 2}) == {"a": 715827882, "b": 1431655764}
