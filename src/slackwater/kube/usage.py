"""What a cluster's nodes and pods use now, and each workload's hourly peaks of the last week."""

import re
from functools import lru_cache
from typing import Annotated, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from slackwater.kube.objects import Time
from slackwater.kube.pods import Pod
from slackwater.kube.surges import controller_of
from slackwater.value import Value

HOUR = 3600
HOURS = 7 * 24 + 1
"""A week, and the running hour."""
LEAST_HOURS = 12
"""A workload that was measured in fewer hours has no history."""
WHOLE_NODE = ""
"""In place of a pod's key, for a node's root cgroup."""

CPU_SERIES, MEMORY_SERIES = "container_cpu_usage_seconds_total", "container_memory_working_set_bytes"
OWNER_SERIES = "kube_pod_owner"

WORKLOAD_PATTERN = "(ReplicaSet/.+)-[^-]+/.*|(Job/.+)-[0-9]{8,}/.*|(?:|<none>|Node)/.*(/.*)|(.*)/.*"
"""Matches `OWNER_KIND/OWNER/POD`. The groups, joined, outlast a rollout, a CronJob's run and a pod's replacement.

Prometheus and `history_key` both apply it, so they cannot disagree about a pod's workload.
"""

Hourly = NDArray[np.float32]
"""Two rows of `HOURS`, the running hour last: millicores and bytes. An hour that was not measured is NaN."""
_Seconds = Annotated[float, msgspec.Meta(ge=0, le=2**35)]
_Amount = Annotated[int, msgspec.Meta(ge=0, le=2**62)]


class Sample(NamedTuple):
    time: _Seconds
    cpu: _Amount
    """Millicores."""
    memory: _Amount
    """Bytes."""


class Peaks(Value):
    end: _Seconds
    """The time up to which they were read."""
    workloads: dict[str, Hourly]
    """By `history_key`, the most that any one of its pods used."""


class Usage(Value, omit_defaults=True):
    samples: dict[str, dict[str, Sample]] | None = None
    """The newest of each pod, by node and by `namespace/name`. `None` until Prometheus has answered."""
    owners_at: _Seconds = 0
    """When kube-state-metrics last reported."""
    missing: tuple[str, ...] = ()
    """The metrics of which Prometheus had no series at all."""
    peaks: Peaks | None = None
    fault: str = ""
    """Why the last read failed. What was known before is kept."""
    reading_since: Time | None = None
    """Set in the watcher, which knows at first hand for how long Prometheus has not answered."""
    watched_at: Time | None = None
    """When a watcher last renewed its Lease in the cluster."""


def history_key(pod: Pod) -> str:
    owner = controller_of(pod)
    # The pod's name counts only if it has no owner of its own, and would defeat the cache.
    joined = f"{owner.kind}/{owner.name}/" if owner and owner.kind != "Node" else f"//{pod.name}"
    return f"{pod.metadata.namespace}/{_workload(joined)}"


def moved_on(hourly: Hourly, *, since: float, until: float) -> Hourly:
    """Shift the columns, so that the running hour is that of `until`, and no longer that of `since`."""
    hours = min(int(until // HOUR - since // HOUR), HOURS)
    if hours <= 0:
        return hourly
    return np.concatenate([hourly[:, hours:], np.full((2, hours), np.nan, np.float32)], axis=1)


@lru_cache(maxsize=2**14)
def _workload(joined: str) -> str:
    match = re.fullmatch(WORKLOAD_PATTERN, joined, re.DOTALL)
    return "".join(match.groups("")) if match else joined
