"""One replica of a workload, as its template would make it.

Finds each workload's pods in every member, in one pass over the pod groups.
"""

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
    def one_per(self) -> str | None:
        """The topology key, where its only rule about other pods is the common anti-affinity: against its own."""
        terms = self.pod.spec.repelling_terms
        key = terms[0].topology_key if terms else ""
        is_common = terms == (PodAffinityTerm(topology_key=key, label_selector=self.selector),)
        return key if is_common and self._rules == 1 else None

    @cached_property
    def spread(self) -> SpreadConstraint | None:
        """Where its only rule about other pods is the common spread: of its own, with the default policies."""
        if self._rules != 1 or not (spreads := hard_spreads(self.pod.spec)):
            return None
        (spread,) = spreads
        is_common = (
            spread.label_selector == self.selector
            and self.pod.metadata.labels.keys().isdisjoint(spread.match_label_keys)
            and (spread.node_affinity_policy, spread.node_taints_policy) == ("Honor", "Ignore")
        )
        return spread if is_common else None

    @cached_property
    def entangled(self) -> bool:
        """Where it may go depends on other pods or on a volume, in a way that takes a simulation to tell."""
        return bool(self._rules) and not (self.one_per or self.spread)

    @cached_property
    def _rules(self) -> int:
        spec = self.pod.spec
        kinds = (
            spec.repelling_terms,
            spec.attracting_terms,
            hard_spreads(spec),
            self.shape.host_ports,
            spec.claim_names,
        )
        return sum(len(rules) for rules in kinds)

    def may_go_to(self, member: str) -> bool:
        placement = self.workload.policy.placement
        return not placement or member in placement


_Label = tuple[str, str] | None


def find_own_pods(
    replicas: Mapping[str, Replica], states: Mapping[str, ClusterState]
) -> dict[str, dict[str, list[PodGroup]]]:
    """By workload and member. Pods are known by the selector, since a snapshot need not list their owners."""
    sharing: Counter[_Label] = Counter(
        label for each in replicas.values() for label in each.selector.match_labels.items()
    )
    # Each selector is filed under its rarest label, so that a pod is tried against few of them.
    filed: dict[str, dict[_Label, list[tuple[str, LabelSelector]]]] = defaultdict(lambda: defaultdict(list))
    for key, replica in replicas.items():
        rarest = min(replica.selector.match_labels.items(), key=sharing.__getitem__, default=None)
        filed[replica.workload.namespace][rarest].append((key, replica.selector))

    found: dict[str, dict[str, list[PodGroup]]] = {key: {} for key in replicas}
    for member, state in states.items():
        for group in state.pod_groups:
            if by_label := filed.get(group.example.metadata.namespace):
                for each in (None, *group.example.metadata.labels.items()):
                    for key, selector in by_label.get(each, ()):
                        if selector.matches(group.example.metadata.labels):
                            found[key].setdefault(member, []).append(group)
    return found
