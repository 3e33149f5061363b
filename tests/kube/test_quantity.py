import pytest
from hypothesis import given
from hypothesis import strategies as st

from slackwater.kube.quantity import QuantityError, amounts, format_amount, milli, whole


@pytest.mark.parametrize(
    ("written", "thousandths"),
    [
        ("1e3", 1_000_000),
        ("1E-3", 1),
        ("100m", 100),
        ("1.5Gi", 1_610_612_736_000),
        ("4k", 4_000_000),
        ("250n", 1),
        ("1E", 10**21),
        (".5", 500),
        ("+2.", 2000),
        ("-1500u", -2),
        (2, 2000),
        (0.1, 100),
    ],
)
def test_every_spelling_is_read_exactly(written, thousandths):
    assert milli(written) == thousandths


@pytest.mark.parametrize("written", ["", "1K", "1 Gi", "1gi", "1,5", "Gi", "1e", "1Mie3", "٣"])
def test_what_is_not_a_number_with_a_known_suffix_is_refused(written):
    with pytest.raises(QuantityError, match="not a Kubernetes quantity"):
        milli(written)


def test_fractions_of_a_unit_round_up():
    assert whole("1001m") == 2
    assert amounts({"cpu": "1.5", "memory": "100m"}) == {"cpu": 1500, "memory": 1}


@pytest.mark.parametrize(
    ("resource", "amount", "text"),
    [("cpu", 96_000, "96"), ("cpu", 40_500, "40500m"), ("memory", 2**33, "8Gi"), ("nvidia.com/gpu", 1024, "1024")],
)
def test_amounts_are_written_as_people_write_them(resource, amount, text):
    assert format_amount(resource, amount) == text


@given(st.sampled_from(["cpu", "memory", "example.com/widget"]), st.integers(-(2**62), 2**62))
def test_a_written_amount_reads_back_the_same(resource, amount):
    assert amounts({resource: format_amount(resource, amount)}) == {resource: amount}
