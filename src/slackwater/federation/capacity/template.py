"""A workload's pod template as the scheduler would see it, and the live pods that belong to the workload."""

import copy
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import cache, cached_property, partial
from typing import Any

import msgspec

from slackwater.kube.manifests import Manifest, pod_template
from slackwater.kube.object_kinds import ASSUMED_KIND, row_of, short_key
from slackwater.kube.objects import Metadata
from slackwater.kube.owners import Owners
from slackwater.kube.pod_groups import PodGroup
from slackwater.kube.pods import (
    PODS,
    Pod,
    PodAffinityTerm,
    PodSpec,
    SpreadConstraint,
    effective_requests,
)
from slackwater.kube.quantity import Amounts
from slackwater.kube.quotas import quota_usage
from slackwater.kube.selectors import LabelSelector
from slackwater.kube.state import ClusterState
from slackwater.kube.workloads import REPLICA_SETS, workload_of
from slackwater.scheduling.shapes import Shape, hard_spreads

OwnPods = dict[str, dict[str, list[PodGroup]]]  # By workload, then by member.
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_Label = tuple[str, str] | None


@dataclass(frozen=True, eq=False)
class Replica:
    key: str
    manifest: Manifest
    """Of any kind that runs pods."""
    placement: Collection[str] = ()
    """The only members that it may go to, if its policy lists any."""

    @cached_property
    def namespace(self) -> str:
        return str(self.manifest["metadata"]["namespace"])

    @cached_property
    def template(self) -> Manifest:
        return pod_template(self.manifest) or {}

    @cached_property
    def pod(self) -> Pod:
        """The pod as the API server would store it."""
        labels, written = self.template.get("metadata", {}).get("labels", {}), self.template["spec"]
        if "affinity" in written or written.get("nodeName"):
            written = written | {"affinity": _admitted_affinity(written, labels), "nodeName": ""}
        metadata = Metadata(name=self.manifest["metadata"]["name"], namespace=self.namespace, labels=labels)
        return Pod(metadata=metadata, spec=msgspec.convert(written, PodSpec))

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
    def selector(self) -> LabelSelector | None:
        """Only the pods of a workload that can be divided are looked for, since no other is measured once it runs."""
        if not row_of(self.manifest).is_divided:
            return None
        labels = self.template.get("metadata", {}).get("labels", {})
        return msgspec.convert(self.manifest["spec"].get("selector", {"matchLabels": labels}), LabelSelector)

    @cached_property
    def quota_usage(self) -> dict[str, int]:
        return quota_usage(self.pod.spec)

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
        return bool(self.selector and self._constraint_count) and not (self.one_per or self.spread)

    @cached_property
    def _constraint_count(self) -> int:
        spec = self.pod.spec
        terms = spec.repelling_terms, spec.attracting_terms, hard_spreads(spec)
        return sum(map(len, (*terms, self.shape.host_ports, spec.claim_names)))

    def may_go_to(self, member: str) -> bool:
        return not self.placement or member in self.placement


def _admitted_affinity(pod: Mapping[str, Any], labels: Mapping[str, str]) -> dict[str, Any]:
    """Merge `matchLabelKeys` and `mismatchLabelKeys` into the selectors, and let `nodeName` select its node."""
    affinity: dict[str, Any] = copy.deepcopy(pod.get("affinity", {}))
    terms = (term for side in ("podAffinity", "podAntiAffinity") for term in affinity.get(side, {}).get(_REQUIRED, ()))
    for term in (each for each in terms if "labelSelector" in each):
        for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")):
            for key in (key for key in term.get(field) or () if isinstance(key, str) and key in labels):
                requirement = {"key": key, "operator": operator, "values": [labels[key]]}
                term["labelSelector"].setdefault("matchExpressions", []).append(requirement)
    if name := pod.get("nodeName"):
        only = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [name]}]}
        affinity["nodeAffinity"] = {_REQUIRED: {"nodeSelectorTerms": [only]}}
    return affinity


def find_own_pods(replicas: Iterable[Replica], states: Mapping[str, ClusterState]) -> OwnPods:
    """A workload's selector finds the pods that may be its own, and the index of owners says which of them are."""
    selectors = {(each.key, each.namespace): each.selector for each in replicas if each.selector}
    uses = Counter[_Label](label for each in selectors.values() for label in each.match_labels.items())
    # Index each selector by its rarest label, so that a pod is matched against few selectors.
    index: dict[str, dict[_Label, list[tuple[str, LabelSelector]]]] = defaultdict(lambda: defaultdict(list))
    for (key, namespace), selector in selectors.items():
        rarest = min(selector.match_labels.items(), key=uses.__getitem__, default=None)
        index[namespace][rarest].append((key, selector))

    found: OwnPods = {key: {} for key, _ in selectors}
    for member, state in states.items():
        owners = cache(partial(Owners, state))
        for group in state.pod_groups:
            metadata = group.example.metadata
            if by_label := index.get(metadata.namespace):
                for label in (None, *metadata.labels.items()):
                    for key, selector in by_label.get(label, ()):
                        if selector.matches(metadata.labels) and _may_be_of(key, group.example, owners):
                            found[key].setdefault(member, []).append(group)
    return found


def _may_be_of(key: str, pod: Pod, owners: Callable[[], Owners]) -> bool:
    """Whether the pod has no top owner other than the workload."""
    # Nearly every pod names its workload, which saves indexing each member of a large fleet.
    name = workload_of(pod)
    if short_key(str(name)) == key:
        return True
    name = owners().name_of(pod)
    # A workload adopts a ReplicaSet that has no owner, and a snapshot need not list a pod's owners.
    if name.kind in (REPLICA_SETS.name, PODS.name):
        return True
    kind, _, namespaced = key.rpartition(" ")
    return name.key == namespaced and name.kind == (kind.partition(".")[0] or ASSUMED_KIND)
