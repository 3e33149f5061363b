"""A workload's pod template as the scheduler would see it, and the live pods that belong to the workload."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import msgspec

from slackwater.declaration.workloads import Workload
from slackwater.kube.objects import Metadata
from slackwater.kube.pod_groups import PodGroup
from slackwater.kube.pods import Pod, PodAffinityTerm, PodSpec, SpreadConstraint, effective_requests
from slackwater.kube.quantity import Amounts
from slackwater.kube.selectors import LabelSelector
from slackwater.kube.state import ClusterState
from slackwater.scheduling.shapes import Shape, hard_spreads

OwnPods = dict[str, dict[str, list[PodGroup]]]  # By workload, then by member.
_Label = tuple[str, str] | None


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
        """A shape outside any `PodIndex`, so it cannot be used with an `Allocation`."""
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
    def one_per(self) -> str | None:
        """The topology key, if its only pod constraint is a plain anti-affinity to its own pods."""
        terms = self.pod.spec.repelling_terms
        key = terms[0].topology_key if terms else ""
        is_plain = terms == (PodAffinityTerm(topology_key=key, label_selector=self.selector),)
        return key if is_plain and self._constraint_count == 1 else None

    @cached_property
    def spread(self) -> SpreadConstraint | None:
        """Its only pod constraint, if that is a spread of its own pods with the default node policies."""
        if self._constraint_count != 1 or not (spreads := hard_spreads(self.pod.spec)):
            return None
        (spread,) = spreads
        is_plain = (
            spread.label_selector == self.selector
            and self.pod.metadata.labels.keys().isdisjoint(spread.match_label_keys)
            and (spread.node_affinity_policy, spread.node_taints_policy) == ("Honor", "Ignore")
        )
        return spread if is_plain else None

    @cached_property
    def needs_simulation(self) -> bool:
        return bool(self._constraint_count) and not (self.one_per or self.spread)

    @cached_property
    def _constraint_count(self) -> int:
        spec = self.pod.spec
        terms = spec.repelling_terms, spec.attracting_terms, hard_spreads(spec)
        return sum(map(len, (*terms, self.shape.host_ports, spec.claim_names)))

    def may_go_to(self, member: str) -> bool:
        placement = self.workload.policy.placement
        return not placement or member in placement


def find_own_pods(replicas: Mapping[str, Replica], states: Mapping[str, ClusterState]) -> OwnPods:
    """Match pods by selector, since a snapshot need not list their owners."""
    uses = Counter[_Label](label for each in replicas.values() for label in each.selector.match_labels.items())
    # Index each selector by its rarest label, so that a pod is matched against few selectors.
    index: dict[str, dict[_Label, list[tuple[str, LabelSelector]]]] = defaultdict(lambda: defaultdict(list))
    for key, replica in replicas.items():
        rarest = min(replica.selector.match_labels.items(), key=uses.__getitem__, default=None)
        index[replica.workload.namespace][rarest].append((key, replica.selector))

    found: OwnPods = {key: {} for key in replicas}
    for member, state in states.items():
        for group in state.pod_groups:
            metadata = group.example.metadata
            if by_label := index.get(metadata.namespace):
                for each in (None, *metadata.labels.items()):
                    for key, selector in by_label.get(each, ()):
                        if selector.matches(metadata.labels):
                            found[key].setdefault(member, []).append(group)
    return found
