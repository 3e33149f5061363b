"""Finds each workload's pods in every member, in one pass over the crowds."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from slackwater.federation.crowds import Crowd
from slackwater.federation.members import Member
from slackwater.federation.replica import Replica
from slackwater.kube.selectors import LabelSelector

_Label = tuple[str, str] | None


def find_own_pods(replicas: Mapping[str, Replica], members: Iterable[Member]) -> dict[str, dict[str, list[Crowd]]]:
    """By workload and member. Pods are known by the selector, since a snapshot need not list their owners."""
    sharing: Counter[_Label] = Counter(
        label for each in replicas.values() for label in each.selector.match_labels.items()
    )
    # Each selector is filed under its rarest label, so that a pod is tried against few of them.
    filed: dict[str, dict[_Label, list[tuple[str, LabelSelector]]]] = defaultdict(lambda: defaultdict(list))
    for key, replica in replicas.items():
        rarest = min(replica.selector.match_labels.items(), key=sharing.__getitem__, default=None)
        filed[replica.workload.namespace][rarest].append((key, replica.selector))

    found: dict[str, dict[str, list[Crowd]]] = {key: {} for key in replicas}
    for member in members:
        for crowd in member.summary.crowds if member.summary else ():
            if by_label := filed.get(crowd.namespace):
                for each in (None, *crowd.labels.items()):
                    for key, selector in by_label.get(each, ()):
                        if selector.matches(crowd.labels):
                            found[key].setdefault(member.name, []).append(crowd)
    return found
