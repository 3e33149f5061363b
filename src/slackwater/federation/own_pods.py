"""Finds each workload's pods in every member, in one pass over the pods."""

from collections import defaultdict
from collections.abc import Iterable

import msgspec

from slackwater.declaration.workloads import Workload
from slackwater.federation.members import Member
from slackwater.kube.pods import Pod
from slackwater.kube.selectors import LabelSelector
from slackwater.kube.state import ClusterState

_Label = tuple[str, str] | None


def find_own_pods(workloads: Iterable[Workload], members: Iterable[Member]) -> dict[str, dict[str, list[Pod]]]:
    """By workload and member. Pods are known by the selector, since a snapshot need not list their owners."""
    selectors = {
        each.key: (each, msgspec.convert(each.manifest["spec"]["selector"], LabelSelector)) for each in workloads
    }
    sharing: dict[_Label, int] = defaultdict(int)
    for _, selector in selectors.values():
        for label in selector.match_labels.items():
            sharing[label] += 1
    # Each selector is filed under its rarest label, so that a pod is tried against few of them.
    filed: dict[str, dict[_Label, list[tuple[str, LabelSelector]]]] = defaultdict(lambda: defaultdict(list))
    for key, (workload, selector) in selectors.items():
        rarest = min(selector.match_labels.items(), key=sharing.__getitem__, default=None)
        filed[workload.namespace][rarest].append((key, selector))

    found: dict[str, dict[str, list[Pod]]] = {key: {} for key in selectors}
    for member in members:
        for pod in member.state.pods if isinstance(member.state, ClusterState) else ():
            if by_label := filed.get(pod.metadata.namespace):
                labels = pod.metadata.labels
                for each in (None, *labels.items()):
                    for key, selector in by_label.get(each, ()):
                        if selector.matches(labels):
                            found[key].setdefault(member.name, []).append(pod)
    return found
