"""The sizes of each pool's online pods, and how much of a node's free room such pods can use.

Sizes are summed up in a few figures, so that the work does not grow with the number of shapes. The estimate is exact
for pods of one size, and otherwise never leaves out room that they could fill.
"""

import math
from collections.abc import Mapping
from typing import TypeVar

import numpy as np

from slackwater.scheduling.arrays import Codes, Numbers

Size = tuple[tuple[str, int], ...]
"""The items of a pod's requests."""

_Item = TypeVar("_Item")
_LARGEST_INTEGER = 2**62


class PodSizes:
    """Each array has a row for each resource. A resource that no pod of a pool asks for counts in full there."""

    def __init__(self, requests: Numbers, pools: Codes, pool_of_node: Codes) -> None:
        """`requests` has a column for each size of pod, and `pools` gives the code of that pod's pool."""
        # A column of zeros for each pool changes no figure, and leaves no pool without a column.
        codes = np.arange(max(pool_of_node.max(initial=0), pools.max(initial=0)) + 1)
        pools = np.concatenate([codes, pools])
        order = pools.argsort(kind="stable")
        starts = pools[order].searchsorted(codes)
        requests = np.hstack([np.zeros((len(requests), len(codes))), requests])[:, order]

        least = np.minimum.reduceat(np.where(requests[:, None] > 0, requests, np.inf), starts, axis=2)
        largest = np.maximum.reduceat(requests, starts, axis=1)
        step = np.gcd.reduceat(requests.clip(max=_LARGEST_INTEGER).astype(np.int64), starts, axis=1)
        least[least == np.inf] = 0
        self._is_asked = (least > 0).take(pool_of_node, axis=2)
        self._least = np.maximum(least, 1).take(pool_of_node, axis=2)
        """By resource, the least of every resource that a pod needs which asks for that one."""
        self._largest = np.maximum(largest, 1).take(pool_of_node, axis=1)
        self._is_unused = (largest == 0).take(pool_of_node, axis=1)
        self._step = np.maximum(step, 1).astype(np.float64).take(pool_of_node, axis=1)
        """Every request is a multiple of this."""

    def in_whole_requests(self, free: Numbers) -> Numbers:
        """Leave out what no sum of requests can fill. Moving pods within their pool does not change that part."""
        whole: Numbers = np.floor(np.maximum(free, 0) / self._step) * self._step
        return whole

    def usable(self, free: Numbers, free_pods: Numbers) -> Numbers:
        """The part of each node's `free` resources that more pods could take, if it has `free_pods` places."""
        whole = self.in_whole_requests(free)
        seats = np.where(self._is_asked, free / self._least, np.inf).min(axis=1)
        seats = np.floor(np.minimum(seats, free_pods)).clip(min=0)
        return np.where(self._is_unused, whole, np.minimum(whole, seats * self._largest))


def size_examples(pods: Mapping[Size, _Item]) -> dict[Size, _Item]:
    """Keep a few of the pods, whose `PodSizes` are those of all."""
    examples = {}
    least: dict[str, dict[str, int]] = {}
    largest: dict[str, int] = {}
    step: dict[str, int] = {}
    for size, pod in pods.items():
        requests = dict(size)
        for resource, amount in size:
            known = least.get(resource)
            smaller = requests if known is None else {name: min(known[name], requests.get(name, 0)) for name in known}
            figures = smaller, max(largest.get(resource, 0), amount), math.gcd(step.get(resource, 0), amount)
            if amount and figures != (known, largest.get(resource), step.get(resource)):
                least[resource], largest[resource], step[resource] = figures
                examples[size] = pod
    return examples
