"""One replica of a workload, as its template would make it."""

from dataclasses import dataclass
from functools import cached_property

import msgspec

from slackwater.declaration.workloads import Workload
from slackwater.kube.objects import Metadata
from slackwater.kube.pods import Pod, PodAffinityTerm, PodSpec
from slackwater.kube.quantity import Amounts
from slackwater.kube.requests import effective_requests
from slackwater.kube.selectors import LabelSelector
from slackwater.scheduling import Shape
from slackwater.scheduling.shapes import hard_spreads


@dataclass(frozen=True)
class Replica:
    workload: Workload

    @cached_property
    def pod(self) -> Pod:
        template = self.workload.manifest["spec"]["template"]
        labels = template.get("metadata", {}).get("labels", {})
        metadata = Metadata(name=self.workload.name, namespace=self.workload.namespace, labels=labels)
        return Pod(metadata=metadata, spec=msgspec.convert(template["spec"] | {"nodeName": ""}, PodSpec))

    @cached_property
    def requests(self) -> Amounts:
        return dict(sorted(effective_requests(self.pod.spec).items()))

    @cached_property
    def shape(self) -> Shape:
        """Of no census, so good only for the tests that look at a node alone."""
        metadata = self.pod.metadata
        return Shape(
            index=-1,
            namespace=metadata.namespace,
            labels=metadata.labels,
            spec=self.pod.spec,
            terminating=False,
            requests=self.requests | {"pods": 1},
            volume_nodes=(),
        )

    @cached_property
    def selector(self) -> LabelSelector:
        return msgspec.convert(self.workload.manifest["spec"]["selector"], LabelSelector)

    @cached_property
    def size(self) -> bytes:
        """Equal for replicas that ask for the same of the same nodes."""
        return self.shape.node_rules + msgspec.json.encode(self.requests)

    @cached_property
    def one_per(self) -> str | None:
        """The topology key, where its only anti-affinity is the common one: against its own workload."""
        terms = self.pod.spec.repelling_terms
        key = terms[0].topology_key if terms else ""
        return key if terms == (PodAffinityTerm(topology_key=key, label_selector=self.selector),) else None

    @cached_property
    def entangled(self) -> bool:
        """Where it may go depends on other pods or on a volume, in a way that takes a simulation to tell."""
        spec = self.pod.spec
        repels = spec.repelling_terms and not self.one_per
        return any((repels, spec.attracting_terms, hard_spreads(spec), self.shape.host_ports, spec.claim_names))

    def may_go_to(self, member: str) -> bool:
        placement = self.workload.policy.placement
        return not placement or member in placement
