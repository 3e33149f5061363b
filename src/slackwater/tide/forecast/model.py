"""Bound the highest demand of the next few minutes, with a ridge regression and a quantile of its past errors."""

import numpy as np

from slackwater.scheduling.arrays import Numbers

_DAY = 1440
_SEASON_DAYS = 7
_TRAINING = 7 * _DAY
_REFIT = 120
_RIDGE = 0.01

MINUTES_NEEDED = 2 * _DAY
MINUTES_USED = _TRAINING + _SEASON_DAYS * _DAY + _REFIT + 64


def peak_bounds(demand: Numbers, *, first_minute: int, lead: int, confidence: float, since: int = 0) -> Numbers:
    """For each minute t, bound `max(demand[t + 1 : t + lead + 1])` from `demand[: t + 1]`, or give NaN."""
    bounds = np.full(len(demand), np.nan)
    first = max(since, MINUTES_NEEDED - 1)
    if first >= len(demand):
        return bounds
    rise = _lagged(_rolling(np.maximum, demand, lead), -lead) - demand
    features = _features(demand, rise)
    for refit in range(first - (first_minute + first) % _REFIT, len(demand), _REFIT):
        past = slice(max(refit - _TRAINING, _DAY), refit - lead + 1)
        now = slice(max(refit, first), refit + _REFIT)
        known = features[:, past].copy()
        gram = known @ known.T
        penalty = np.diag(np.where(gram.diagonal() > 0, _RIDGE * gram.diagonal(), 1))
        weights = np.linalg.solve(gram + penalty, known @ rise[past])
        margin = np.quantile(rise[past] - weights @ known, confidence, method="higher")
        expected = sum(weight * row for weight, row in zip(weights, features[:, now], strict=True))
        bounds[now] = demand[now] + np.maximum(expected + margin, 0)
    return bounds


def _features(demand: Numbers, rise: Numbers) -> Numbers:
    steps = np.abs(demand - _lagged(demand, 1))
    days = np.clip(np.arange(len(demand)) // _DAY, 1, _SEASON_DAYS)
    usual = np.zeros(len(demand))
    for day in range(1, _SEASON_DAYS + 1):
        usual[day * _DAY :] += rise[: -day * _DAY]
    levels = [_rolling(np.add, demand, width) / width - demand for width in (4, 16, 64)]
    swings = [_rolling(np.add, steps, width) / width for width in (16, 64)]
    return np.array([*levels, *swings, usual / days])


def _lagged(values: Numbers, minutes: int) -> Numbers:
    return values[np.clip(np.arange(len(values)) - minutes, 0, len(values) - 1)]


def _rolling(combine: np.ufunc, values: Numbers, width: int) -> Numbers:
    covered = 1
    while covered < width:
        step = min(covered, width - covered)
        values = combine(values, _lagged(values, step))
        covered += step
    return values
