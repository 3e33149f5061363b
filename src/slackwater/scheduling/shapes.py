"""A shape is the part of a pod that affects scheduling. Pods of one shape are interchangeable."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property

import msgspec

from slackwater.kube.pods import Pod, PodSpec, SpreadConstraint
from slackwater.kube.quantity import Amounts
from slackwater.kube.selectors import NodeSelector

ZONE = "topology.kubernetes.io/zone"


@dataclass(frozen=True)
class HostPort:
    port: int
    protocol: str
    address: str  # Empty for every address of the node.

    def clashes_with(self, other: "HostPort") -> bool:
        same_address = self.address == other.address or not (self.address and other.address)
        return (self.port, self.protocol) == (other.port, other.protocol) and same_address


@dataclass(frozen=True, kw_only=True, eq=False)
class Shape:
    """Compared by identity, since a `PodIndex` makes each distinct shape once."""

    index: int
    namespace: str
    labels: Mapping[str, str]  # Only those that some selector in the cluster uses.
    spec: PodSpec
    terminating: bool
    requests: Amounts
    volume_nodes: tuple[NodeSelector, ...]  # Where each of its volumes can be reached or provisioned.

    @cached_property
    def node_rules(self) -> bytes:
        """A cache key, equal for shapes that pass the same node filters."""
        spec = self.spec
        return msgspec.json.encode((spec.node_selector, spec.required_nodes, spec.tolerations, self.volume_nodes))

    @cached_property
    def host_ports(self) -> tuple[HostPort, ...]:
        return host_ports(self.spec)


ShapedPod = tuple[Shape, Pod]


def host_ports(spec: PodSpec) -> tuple[HostPort, ...]:
    sidecars = (container for container in spec.init_containers if container.restart_policy == "Always")
    return tuple(
        HostPort(number, port.protocol, "" if port.host_i_p == "0.0.0.0" else port.host_i_p)
        for container in (*spec.containers, *sidecars)
        for port in container.ports
        if (number := port.host_port or (port.container_port if spec.host_network else 0))
    )


def hard_spreads(spec: PodSpec) -> list[SpreadConstraint]:
    return [spread for spread in spec.topology_spread_constraints if spread.when_unsatisfiable == "DoNotSchedule"]


def watched_label_keys(spec: PodSpec) -> Iterator[str]:
    """Yield the label keys, of other pods and its own, that decide where this pod may go."""
    spreads = hard_spreads(spec)
    selectors = [term.label_selector for term in (*spec.attracting_terms, *spec.repelling_terms)]
    for selector in (*selectors, *(spread.label_selector for spread in spreads)):
        if selector:
            yield from selector.match_labels
            yield from (requirement.key for requirement in selector.match_expressions)
    for spread in spreads:
        yield from spread.match_label_keys
