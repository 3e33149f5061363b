"""Predicts the peak of a node's production pods over the next hour, from their workloads' hourly peaks.

The pods' hours are added up first, as if they had shared this node all week. Workloads seldom peak together, so that
predicts far less than the sum of their own peaks. Each function takes arrays whose last axis is the hours.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slackwater.kube.usage import HOUR, HOURS, LEAST_HOURS

MARGIN_PERCENT = 5
"""Chosen by `benchmarks/mid_prediction.py`, as is the next."""
NEW_REVISION_PERCENT = 20
# This hour and the next, on each of the last seven days.
_SAME_HOURS = [day + hour for day in range(0, HOURS - 1, 24) for hour in (0, 1)]

Numbers = NDArray[np.floating]


class Prediction(NamedTuple):
    week: Numbers
    same_hours: Numbers
    recent: Numbers
    """The most of this hour and the last."""

    def peak(self, margin_percent: int = MARGIN_PERCENT) -> Numbers:
        likely = np.maximum(self.same_hours, self.recent)
        return np.asarray((3 * likely + self.week) * (100 + margin_percent) / 400)


def has_history(hourly: Numbers) -> bool:
    """Whether the workload has been seen through a day. An hour of it would not show its daily peak."""
    measured = ~np.isnan(hourly)
    return bool(measured[..., :-24].any(axis=-1).all() and measured.sum(axis=-1).min() >= LEAST_HOURS)


def filled(hourly: Numbers) -> Numbers:
    """Assume the workload's highest peak for each past hour that was not measured. So a short history offers less."""
    whole = np.where(np.isnan(hourly), np.nanmax(hourly, axis=-1, keepdims=True), hourly).astype(np.float64)
    whole[..., -1] = np.nan_to_num(hourly[..., -1])
    return whole


def doubt(age: Numbers, percent: int = NEW_REVISION_PERCENT) -> Numbers:
    """The share of its pods' room that a revision of this age, in seconds, does not offer yet.

    It may use more than the revisions that made the history. After a week, the history is all its own.
    """
    return np.asarray(percent / 100 * np.clip(1 - age // HOUR / (HOURS - 1), 0, 1))


def predict(hourly: Numbers, current: Numbers) -> Prediction:
    """Take the sum of the pods' `filled` hours, and the sum of what they use now."""
    recent = np.maximum(hourly[..., -2:].max(axis=-1), current)
    return Prediction(np.maximum(hourly.max(axis=-1), current), hourly[..., _SAME_HOURS].max(axis=-1), recent)
