"""Finds each workload's pods in every member, in one pass over the pods."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from slackwater.federation.members import Member
from slackwater.federation.replica import Replica
from slackwater.kube.pods import Pod
from slackwater.kube.selectors import LabelSelector
from slackwater.kube.state import ClusterState

_Label = tuple[str, str] | None


def find_own_pods(replicas: Mapping[str, Replica], members: Iterable[Member]) -> dict[str, dict[str, list[Pod]]]:
    """By workload and member. Pods are known by the selector, since a snapshot need not list their owners."""
    sharing: Counter[_Label] = Counter(
        label for each in replicas.values() for label in each.selector.match_labels.items()
    )
    # Each selector is filed under its rarest label, so that a pod is tried against few of them.
    filed: dict[str, dict[_Label, list[tuple[str, LabelSelector]]]] = defaultdict(lambda: defaultdict(list))
    for key, replica in replicas.items():
        rarest = min(replica.selector.match_labels.items(), key=sharing.__getitem__, default=None)
        filed[replica.workload.namespace][rarest].append((key, replica.selector))

    found: dict[str, dict[str, list[Pod]]] = {key: {} for key in replicas}
    for member in members:
        for pod in member.state.pods if isinstance(member.state, ClusterState) else ():
            if by_label := filed.get(pod.metadata.namespace):
                labels = pod.metadata.labels
                for each in (None, *labels.items()):
                    for key, selector in by_label.get(each, ()):
                        if selector.matches(labels):
                            found[key].setdefault(member.name, []).append(pod)
    return found
