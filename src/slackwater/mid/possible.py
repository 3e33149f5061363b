"""Sets aside the figures that a node cannot have produced, since one of them would be enough to evict Mid pods."""

from collections.abc import Collection, Mapping

import numpy as np

from slackwater.kube.quantity import Amounts
from slackwater.kube.usage import Hourly, Sample

# A rate is extrapolated, and a node's pods are not all measured at the same moment.
_TOLERANCE = 1.1


def possible_samples(
    samples: Mapping[str, Sample], capacity: Amounts, *, together: Collection[str], since: float
) -> dict[str, Sample]:
    """Drop a sample whose memory is impossible. One whose CPU is impossible keeps its memory, which guards the node.

    The samples of `together` that were taken `since` must also fit the node in sum. If they do not, the largest go.
    """
    most_cpu = capacity["cpu"] * _TOLERANCE
    kept = {
        key: sample if sample.cpu <= most_cpu else sample._replace(cpu=0)
        for key, sample in samples.items()
        if sample.memory <= capacity["memory"]
    }
    recent = [key for key, sample in kept.items() if key in together and sample.time >= since]
    for key in _beyond({key: kept[key].cpu for key in recent}, most_cpu):
        kept[key] = kept[key]._replace(cpu=0)
    for key in _beyond({key: kept[key].memory for key in recent}, capacity["memory"] * _TOLERANCE):
        del kept[key]
    return kept


def possible_hours(hourly: Hourly, capacity: Amounts) -> Hourly:
    """An hour in which a pod used more than this node has counts as not measured."""
    most = np.array([[capacity["cpu"] * _TOLERANCE], [capacity["memory"]]], np.float32)
    return np.where(hourly > most, np.float32(np.nan), hourly)


def _beyond(amounts: Mapping[str, int], most: float) -> list[str]:
    """Return the keys of the largest amounts, without which the rest add up to no more than `most`."""
    excess = sum(amounts.values()) - most
    if excess <= 0:
        return []
    largest = []
    for key in sorted(amounts, key=lambda key: (-amounts[key], key)):
        if excess > 0:
            largest.append(key)
            excess -= amounts[key]
    return largest
