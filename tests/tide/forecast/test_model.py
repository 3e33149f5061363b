"""The forecast's model, on generated series."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view

from slackwater.scheduling.arrays import Numbers
from slackwater.tide.forecast.model import LONGEST_LEAD, MINUTES_NEEDED, MINUTES_USED, peak_bounds

pytestmark = pytest.mark.filterwarnings("error")

DAY = 1440
START = 29_000_017


def bounds_of(
    demand: Numbers, *, start: int = START, lead: int = 5, confidence: float = 0.95, since: int = 0
) -> Numbers:
    return peak_bounds(demand, first_minute=start, lead=lead, confidence=confidence, since=since)


def daily_wave(days: int, seed: int = 0) -> Numbers:
    minutes = np.arange(days * DAY)
    return 50 + 30 * np.sin(2 * np.pi * minutes / DAY) + np.random.default_rng(seed).normal(0, 1, len(minutes))


def share_exceeded(demand: Numbers, bounds: Numbers, lead: int) -> float:
    peaks = sliding_window_view(demand[1:], lead).max(axis=1)
    return float(np.mean(peaks[MINUTES_NEEDED:] > bounds[MINUTES_NEEDED:-lead]))


def test_bounds_start_when_there_is_enough_history() -> None:
    demand = daily_wave(3)
    bounds = bounds_of(demand, lead=LONGEST_LEAD)
    assert np.isnan(bounds[: MINUTES_NEEDED - 1]).all()
    assert (bounds[MINUTES_NEEDED - 1 :] >= demand[MINUTES_NEEDED - 1 :]).all()
    assert np.isnan(bounds_of(demand[: MINUTES_NEEDED - 1])).all()
    assert len(bounds_of(demand[:0])) == 0


def test_the_history_fits_in_the_default_retention_of_prometheus() -> None:
    assert MINUTES_USED <= 15 * DAY


@pytest.mark.parametrize(("lead", "confidence"), [(1, 0.95), (5, 0.8), (5, 0.95), (5, 0.99), (30, 0.95)])
def test_a_bound_is_exceeded_as_often_as_its_confidence_allows(lead: int, confidence: float) -> None:
    demand = daily_wave(10)
    bounds = bounds_of(demand, lead=lead, confidence=confidence)
    assert share_exceeded(demand, bounds, lead) == pytest.approx(1 - confidence, rel=0.4)


def test_a_series_with_no_period_is_covered_too() -> None:
    demand = 500 + np.random.default_rng(1).normal(0, 1, 10 * DAY).cumsum()
    bounds = bounds_of(demand)
    assert 0.03 < share_exceeded(demand, bounds, 5) < 0.07
    # The best possible bound is about 3.8 above the walk. Holding each bound for two minutes costs a little more.
    assert 3.8 < np.nanmean(bounds - demand) < 4.8


@pytest.mark.parametrize("seed", range(6))
def test_the_future_changes_no_earlier_bound(seed: int) -> None:
    random = np.random.default_rng(seed)
    demand, lead = daily_wave(3, seed), (1, 5, 240)[seed % 3]
    cut = int(random.integers(MINUTES_NEEDED, len(demand)))
    # Half of the cases end on the minute of a fit, whose training comes closest to the future.
    start = START if seed % 2 else 20_000 * DAY - (cut - 1)
    changed = np.concatenate([demand[:cut], random.uniform(0, 1000, DAY)])
    before, after = (bounds_of(series, start=start, lead=lead)[:cut] for series in (demand, changed))
    np.testing.assert_array_equal(after, before)


@pytest.mark.parametrize("lead", [1, 5, 240])
def test_a_sliding_window_gives_what_the_whole_history_gives(lead: int) -> None:
    demand = daily_wave(16, lead)
    whole = bounds_of(demand, lead=lead)
    refit = 15 * DAY - START % DAY
    for end in (MINUTES_NEEDED, refit, refit + 1, *np.random.default_rng(lead).integers(MINUTES_NEEDED, 16 * DAY, 8)):
        start = max(end - MINUTES_USED, 0)
        window = demand[start:end]
        assert bounds_of(window, start=START + start, lead=lead, since=len(window) - 1)[-1] == whole[end - 1]


@pytest.mark.parametrize("unit", [1e-3, 1000, 3 * 2**40])
def test_bounds_scale_with_the_unit(unit: float) -> None:
    demand = daily_wave(3)
    np.testing.assert_allclose(bounds_of(demand * unit) / unit, bounds_of(demand), rtol=1e-6)


@pytest.mark.parametrize("level", [0, 0.1, 7, 1e15 / 3])
def test_a_flat_series_asks_for_no_room(level: float) -> None:
    assert set(bounds_of(np.full(3 * DAY, float(level)))[MINUTES_NEEDED:]) == {level}


@pytest.mark.parametrize(("before", "after"), [(0, 40), (10, 40), (40, 10), (40, 0)])
def test_a_single_step_asks_for_next_to_no_room(before: float, after: float) -> None:
    demand = np.where(np.arange(6 * DAY) < 3 * DAY + 100, float(before), float(after))
    assert np.nanmax(bounds_of(demand) - demand) < 0.1


def test_a_daily_step_is_foreseen_by_the_lead_and_no_sooner() -> None:
    minute = np.arange(5 * DAY) % DAY
    demand = np.where((minute >= 540) & (minute < 1020), 60.0, 20.0)
    last_day = bounds_of(demand)[-DAY:]
    np.testing.assert_allclose(last_day[:535], 20, atol=0.1)
    np.testing.assert_allclose(last_day[535:1020], 60, atol=0.2)
    np.testing.assert_allclose(last_day[1021:], 20, atol=0.1)


def test_room_goes_to_the_restless_time_of_day() -> None:
    restless = np.arange(9 * DAY) % DAY < DAY // 2
    demand = 50 + np.random.default_rng(2).normal(0, np.where(restless, 5, 0.5))
    above = (bounds_of(demand) - 50)[-DAY:]
    assert 10 < above[100:700].mean() < 15
    assert 1 < above[820:1420].mean() < 4


def test_small_integers_get_a_bound_near_their_highest_value() -> None:
    demand = np.random.default_rng(3).integers(0, 4, 5 * DAY).astype(np.float64)
    bounds = bounds_of(demand)
    assert np.nanmedian(bounds) == pytest.approx(3, abs=0.5)
    assert share_exceeded(demand, bounds, 5) < 0.07


def test_a_burst_asks_for_no_more_room_than_a_past_rise_needed() -> None:
    demand = daily_wave(3)
    demand[-10:-5] = 5000
    assert (bounds_of(demand) - demand)[-10:].max() < 10


@pytest.mark.parametrize(
    ("lead", "confidence", "fault"),
    [(0, 0.95, "lead"), (LONGEST_LEAD + 1, 0.95, "lead"), (5, 0, "confidence"), (5, 95, "confidence")],
)
def test_a_setting_out_of_range_is_refused(lead: int, confidence: float, fault: str) -> None:
    with pytest.raises(ValueError, match=f"{fault} must be"):
        bounds_of(daily_wave(3), lead=lead, confidence=confidence)
