"""Counts the pods that a namespace's ResourceQuotas still admit."""

import math
from collections.abc import Iterable, Mapping
from contextlib import suppress

from slackwater.federation.capacity.template import Replica
from slackwater.kube.quantity import QuantityError
from slackwater.kube.quotas import Quota, ScopeRequirement
from slackwater.kube.selectors import Requirement


class Quotas:
    def __init__(self, quotas: Mapping[str, Iterable[Quota]]) -> None:
        """`quotas` has those of each member."""
        self._left: dict[tuple[str, str], list[tuple[Quota, dict[str, int]]]] = {}
        for member, quota in ((member, quota) for member, each in quotas.items() for quota in each):
            with suppress(QuantityError):  # no API server would have stored it
                self._left.setdefault((member, quota.metadata.namespace), []).append((quota, quota.left()))

    def spare(self, member: str, replica: Replica) -> float:
        """Return how many more such pods may be created, which is infinite without a quota."""
        if (member, replica.namespace) not in self._left:
            return math.inf
        counts = (
            max(left[name] // amount, 0)
            for left in self._covering(member, replica)
            for name, amount in replica.quota_usage.items()
            if name in left
        )
        return min(counts, default=math.inf)

    def take(self, replica: Replica, counts: Mapping[str, int]) -> None:
        for member, count in counts.items() if self._left else ():
            for left in self._covering(member, replica):
                for name in left.keys() & replica.quota_usage.keys():
                    left[name] -= count * replica.quota_usage[name]

    def _covering(self, member: str, replica: Replica) -> Iterable[dict[str, int]]:
        for quota, left in self._left.get((member, replica.namespace), ()):
            named = (ScopeRequirement(scope_name=name) for name in quota.spec.scopes)
            if all(_is_in_scope(replica, each) for each in (*named, *quota.spec.scope_selector.match_expressions)):
                yield left


def _is_in_scope(replica: Replica, scope: ScopeRequirement) -> bool:
    written, spec = replica.template["spec"], replica.pod.spec
    if scope.scope_name == "PriorityClass":
        requirement = Requirement(key="", operator=scope.operator, values=scope.values)
        return requirement.accepts(written.get("priorityClassName") or None)
    is_best_effort = not replica.requests.keys() & {"cpu", "memory"}
    terms = (*spec.attracting_terms, *spec.repelling_terms)
    return {
        "Terminating": "activeDeadlineSeconds" in written,
        "NotTerminating": "activeDeadlineSeconds" not in written,
        "BestEffort": is_best_effort,
        "NotBestEffort": not is_best_effort,
        "CrossNamespacePodAffinity": any(each.namespaces or each.namespace_selector for each in terms),
    }.get(scope.scope_name, False)
