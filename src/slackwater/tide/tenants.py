"""The pods on each node of a pool, by what a loan or a reclaim would do to them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import compress, repeat

import numpy as np

from slackwater.kube.pods import Pod
from slackwater.kube.taints import outlasts
from slackwater.scheduling import Census, Shape
from slackwater.scheduling.layout import Batch
from slackwater.tide.drafts import Draft
from slackwater.tide.holds import Holds
from slackwater.tide.pod_types import belongs_to_node, deleted_by, is_daemon, is_offline, is_online, is_static, selects

Tenant = tuple[Shape, Pod]


@dataclass(kw_only=True, slots=True)
class Tenants:
    movers: list[Tenant] = field(default_factory=list)
    """Online work: a loan must find each a place."""
    displaced: list[Tenant] = field(default_factory=list)
    """Offline pods that a lent node's taint would delete. A loan evicts them, and finds them no place."""
    offline: list[Tenant] = field(default_factory=list)
    """What a reclaim ends."""
    fixed: list[Tenant] = field(default_factory=list)
    """Takes room but is not online work, and outlasts a reclaim."""
    unshielded: list[Tenant] = field(default_factory=list)
    """Not offline work, yet a reclaimed node's taint would delete it."""
    holds: list[str] = field(default_factory=list)

    @property
    def evictions(self) -> int:
        return len(self.movers) + len(self.displaced)


def survey(drafts: Sequence[Draft], census: Census, holds: Holds) -> tuple[dict[int, Tenants], dict[str, list[Batch]]]:
    """Each member's tenants, by the node's index; and all the members' together, by the name of their list.

    A family is judged once for all its pods on like nodes.
    """
    tenants = {member.index: Tenants() for draft in drafts for member in draft.members}
    settings: dict[tuple[Draft, bool, bool], int] = {}
    setting_of = np.full(len(census.node_names) + 1, -1)  # the last is for UNBOUND
    for draft in drafts:
        for member in draft.members:
            was_offline = member.was is not None and not member.was.serves_online
            setting = draft, was_offline, draft.pool.keys.evict_online_taint in member.node.spec.taints
            setting_of[member.index] = settings.setdefault(setting, len(settings))
    by_code, batches = list(settings), defaultdict[str, list[Batch]](list)
    for family in census.families:
        codes = setting_of[family.nodes].tolist()
        for code in sorted(set(codes) - {-1}):
            there = list(map(code.__eq__, codes))
            pods, nodes = list(compress(family.pods, there)), list(compress(family.nodes, there))
            draft, was_offline, tainted = by_code[code]
            groups, hold = _judge(pods[0], holds, draft, was_offline=was_offline, tainted=tainted)
            for group in groups:
                batches[group].append((family.shape, nodes))
                for node, tenant in zip(nodes, zip(repeat(family.shape), pods), strict=True):
                    getattr(tenants[node], group).append(tenant)
            for node, pod in zip(nodes, pods, strict=True) if hold else ():
                tenants[node].holds.append(f"{pod.key} {hold}")
    return tenants, batches


def _judge(pod: Pod, holds: Holds, draft: Draft, *, was_offline: bool, tainted: bool) -> tuple[list[str], str | None]:
    """The lists of `Tenants` that the pod is in, and why it holds its node."""
    keys, tolerations = draft.pool.keys, pod.spec.tolerations
    lost_to_loan = not outlasts(keys.evict_online_taint, tolerations)
    # Whatever a lent node's taint is deleting already is nothing to protect.
    offline = is_offline(pod, keys) or (tainted and lost_to_loan and not (is_online(pod) or belongs_to_node(pod)))
    if is_static(pod):
        return ["fixed"], None
    if pod.metadata.deletion_timestamp:
        return ["offline" if offline else "fixed"], None
    if offline:
        groups = ["fixed" if outlasts(keys.evict_offline_taint, tolerations) else "offline"]
        if is_daemon(pod):
            return groups, None if was_offline else holds.of_daemon(pod, keys)
        if lost_to_loan and not tainted:
            return [*groups, "displaced"], holds.of_evicted(pod, draft.rails)
        return groups, None
    groups = ["unshielded"] if deleted_by(keys.evict_offline_taint, pod) else []
    if is_daemon(pod):
        return [*groups, "fixed"], holds.of_daemon(pod, keys)
    if lost_to_loan or is_online(pod) or selects(pod, keys.online_label):
        return [*groups, "movers"], holds.of_evicted(pod, draft.rails)
    return [*groups, "fixed"], None
