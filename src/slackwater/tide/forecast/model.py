"""Bound the highest demand of the next few minutes.

The model predicts the *rise*: the highest demand of the look-ahead, less the present demand. A ridge regression gives
the expected rise. A margin is added, which is the conformal quantile of last week's errors. Errors are measured in
units of a *spread* that is wide at restless times and narrow at calm ones, so the room goes where it is needed.

Every array has one entry for each minute, on its last axis.
"""

import numpy as np

from slackwater.scheduling.arrays import Numbers

_DAY = 1440
_SEASON_DAYS = 7  # The usual rise at a time of day is taken over this many days.
_TRAINING = 7 * _DAY
_REFIT = 120
_LEVEL_WINDOWS = (4, 16, 64)  # The mean of a flat series is exact over a power of two.
_SHORT_SWING, _LONG_SWING = 16, 64
_RIDGE = 0.001
_SPREAD_FLOOR = 0.3  # This share of the mean spread is added to each, since a calm past does not rule out a rise.
_PRECISION_BITS = 24

LONGEST_LEAD = _DAY // 2
MINUTES_NEEDED = 2 * _DAY  # The first day gives the usual rise, and the second trains the regression.
MINUTES_USED = _SEASON_DAYS * _DAY + _TRAINING + _REFIT


def peak_bounds(demand: Numbers, *, first_minute: int, lead: int, confidence: float, since: int = 0) -> Numbers:
    """For each minute t, give an upper bound on `max(demand[t + 1 : t + lead + 1])` that is at least `demand[t]`.

    `demand` has a finite value for each minute, and starts at the Unix time `first_minute * 60`. Entry t depends only
    on the `MINUTES_USED` values up to t. It is NaN if there are fewer than `MINUTES_NEEDED`, or if t is below `since`.
    """
    if not 1 <= lead <= LONGEST_LEAD:
        raise ValueError(f"lead must be from 1 to {LONGEST_LEAD} minutes, not {lead}")
    if not 0 < confidence < 1:
        raise ValueError(f"confidence must be between 0 and 1, not {confidence}")
    bounds = np.full(len(demand), np.nan)
    first = max(since, MINUTES_NEEDED - 1)
    if first >= len(demand):
        return bounds

    # A rise is known only `lead` minutes later. Features read it a day late, and training stops short of it.
    rise = _lagged(_rolling(np.maximum, demand, lead), -lead) - demand
    features, spread = _features(demand, rise)
    # Fits follow the wall clock, so that the result does not depend on where the history starts.
    for refit in range(first - (first_minute + first) % _REFIT, len(demand), _REFIT):
        start, end = max(refit - _TRAINING, _DAY), refit + _REFIT
        span = slice(start, end)
        room = _room(demand[span], features[:, span], spread[span], rise[start : refit - lead + 1], confidence)
        wanted = max(refit, first)
        bounds[wanted:end] = demand[wanted:end] + room[wanted - start :]
    return bounds


def _features(demand: Numbers, rise: Numbers) -> tuple[Numbers, Numbers]:
    """Give the regression's inputs, one in each row, and the spread. All are in the unit of `demand`."""
    levels = [_rolling_mean(demand, width) - demand for width in _LEVEL_WINDOWS]
    steps = np.abs(demand - _lagged(demand, 1))
    short_swing, long_swing = _rolling_mean(steps, _SHORT_SWING), _rolling_mean(steps, _LONG_SWING)
    features = np.array([*levels, short_swing, long_swing, _mean_of_earlier_days(rise)])
    return features, long_swing + np.sqrt(_mean_of_earlier_days(np.maximum(rise, 0) ** 2))


def _room(demand: Numbers, features: Numbers, spread: Numbers, known_rise: Numbers, confidence: float) -> Numbers:
    """Fit on the first minutes, whose rise is known, and give the room to keep above `demand` at every minute."""
    past = slice(len(known_rise))
    if known_rise.max() <= 0 or not spread[past].any():
        return np.zeros(len(demand))
    expected = demand + _ridge(features[:, past], known_rise) @ features
    spread = spread + _SPREAD_FLOOR * spread[past].mean()
    margin = _margin(demand[past], known_rise, expected[past], spread[past], confidence)
    # A bound lasts for two minutes, since one that jitters makes the planner lend and reclaim the same node.
    bound = _rolling(np.maximum, expected + margin * spread, 2)
    # Just after a burst, the swings would ask for more room than any rise has needed.
    room = np.clip(bound - demand, 0, known_rise.max())
    # The last bits differ between machines, and could turn a whole number of nodes into one more.
    grain = np.ldexp(1.0, np.frexp(demand[past].max())[1] - _PRECISION_BITS)
    rounded: Numbers = np.round(room / grain) * grain
    return rounded


def _ridge(features: Numbers, target: Numbers) -> Numbers:
    gram = features @ features.T
    # The target's part in the penalty limits the weights when the features have hardly moved.
    penalty = _RIDGE * (gram.diagonal().mean() + target @ target)
    return np.asarray(np.linalg.solve(gram + penalty * np.eye(len(gram)), features @ target), dtype=np.float64)


def _margin(demand: Numbers, rise: Numbers, expected: Numbers, spread: Numbers, confidence: float) -> float:
    """Find how many spreads above `expected` would have covered the share `confidence` of the past peaks."""
    peak = demand + rise
    # Either this minute's bound or the one before may cover a peak. The present demand covers one that is no rise.
    errors = np.minimum((peak - expected) / spread, (peak - _lagged(expected, 1)) / _lagged(spread, 1))
    # The margin is never negative, so a daily step is foreseen even if it is too brief to move the quantile.
    return max(float(np.quantile(np.where(rise > 0, errors, 0), confidence, method="higher")), 0)


def _mean_of_earlier_days(values: Numbers) -> Numbers:
    """Average the values at the same time of day over the days before. The first day has none, and gets zero."""
    total = np.zeros(len(values))
    for day in range(1, _SEASON_DAYS + 1):
        total[day * _DAY :] += values[: -day * _DAY]
    return total / np.clip(np.arange(len(values)) // _DAY, 1, _SEASON_DAYS)


def _rolling_mean(values: Numbers, width: int) -> Numbers:
    return _rolling(np.add, values, width) / width


def _rolling(combine: np.ufunc, values: Numbers, width: int) -> Numbers:
    """Combine the last `width` values by doubling. For a sum, `width` must be a power of two.

    A running total would be as fast, but its rounding would depend on where the history starts.
    """
    covered = 1
    while covered < width:
        step = min(covered, width - covered)
        values = combine(values, _lagged(values, step))
        covered += step
    return values


def _lagged(values: Numbers, minutes: int) -> Numbers:
    """Give the value of so many minutes before, or after if negative. The first and last values repeat outward."""
    return values.take(np.arange(len(values)) - minutes, mode="clip")
