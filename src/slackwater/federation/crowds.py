"""A member's pods in groups that federation cannot tell apart, so that nothing later works pod by pod."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from itertools import groupby
from operator import attrgetter

import msgspec

from slackwater.kube.pods import Pod
from slackwater.kube.quantity import Amounts
from slackwater.kube.requests import effective_requests

_IDENTITY = (
    "metadata.namespace",
    "metadata.labels",
    "metadata.deletion_timestamp",
    "spec.tolerations",
    "spec.node_selector",
)
_SIZE = ("spec.containers", "spec.init_containers", "spec.overhead", "spec.resources")
_traits = attrgetter(*_IDENTITY, *_SIZE)
_node = attrgetter("spec.node_name")


@dataclass(frozen=True, slots=True)
class Crowd:
    namespace: str
    labels: Mapping[str, str]
    terminating: bool
    example: Pod
    requests: Amounts
    nodes: list[str] = field(default_factory=list)
    """Each pod's node, or "" for one that is unbound."""

    def on(self, nodes: Collection[str]) -> list[str]:
        return list(filter(nodes.__contains__, self.nodes))


def gather_crowds(pods: Iterable[Pod]) -> list[Crowd]:
    encode = msgspec.msgpack.Encoder().encode
    crowds: dict[bytes, Crowd] = {}
    sizes: dict[bytes, Amounts] = {}
    # In order of name, a workload's pods are neighbours and share their parts, so comparing them costs little.
    for traits, neighbours in groupby(pods, _traits):
        run, key = list(neighbours), encode(traits)
        if key not in crowds:
            namespace, labels, deleted, _, _, *parts = traits
            if (size := encode(parts)) not in sizes:
                sizes[size] = effective_requests(run[0].spec)
            crowds[key] = Crowd(namespace, labels, deleted is not None, run[0], sizes[size])
        crowds[key].nodes.extend(map(_node, run))
    return list(crowds.values())


def requested(crowds: Iterable[Crowd], nodes: Collection[str]) -> Amounts:
    """What the pods on these nodes ask for together."""
    total: Amounts = {}
    for crowd in crowds:
        count = len(crowd.on(nodes))
        for resource, amount in crowd.requests.items():
            total[resource] = total.get(resource, 0) + amount * count
    return total
