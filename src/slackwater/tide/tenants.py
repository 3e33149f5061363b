"""The pods on each node of a pool, by what a loan or a reclaim would do to them."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import compress, repeat

import numpy as np

from slackwater.declaration.sides import is_daemon, is_offline, requires
from slackwater.kube.pods import Pod
from slackwater.kube.taints import outlasts
from slackwater.scheduling import Census, Shape
from slackwater.scheduling.layout import Batch
from slackwater.tide.drafts import Draft
from slackwater.tide.holds import Hold, Holds
from slackwater.tide.pod_types import (
    belongs_to_node,
    deleted_by,
    is_due,
    is_labelled_online,
    is_overdue,
    is_static,
    selects,
)

Tenant = tuple[Shape, Pod]


@dataclass(kw_only=True, slots=True)
class Tenants:
    movers: list[Tenant] = field(default_factory=list)
    """Online work: a loan must find each a place."""
    displaced: list[Tenant] = field(default_factory=list)
    """Offline pods that a lent node's taint would delete. A loan evicts them, and finds them no place."""
    offline: list[Tenant] = field(default_factory=list)
    """What a reclaim ends, or hastens if it is terminating already."""
    stopping: list[Tenant] = field(default_factory=list)
    """Other terminating pods that are due within `reclaimGrace`."""
    fixed: list[Tenant] = field(default_factory=list)
    """Takes room but is not online work, and outlasts a reclaim."""
    unshielded: list[Tenant] = field(default_factory=list)
    """Not offline work, yet a reclaimed node's taint would delete it."""
    holds: list[tuple[Pod, Hold]] = field(default_factory=list)

    @property
    def evictions(self) -> int:
        return len(self.movers) + len(self.displaced)

    @property
    def hold_lines(self) -> list[str]:
        return sorted(f"{pod.key} {hold.cause}" for pod, hold in self.holds)


def survey(
    drafts: Sequence[Draft], census: Census, holds: Holds, *, now: datetime
) -> tuple[dict[int, Tenants], dict[str, list[Batch]]]:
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
            if family.shape.terminating:
                for node, pod in zip(nodes, pods, strict=True):
                    batches[group := _judge_terminating(pod, draft, now)].append((family.shape, [node]))
                    getattr(tenants[node], group).append((family.shape, pod))
                continue
            groups, hold = _judge(pods[0], holds, draft, was_offline=was_offline, tainted=tainted)
            for group in groups:
                batches[group].append((family.shape, nodes))
                for node, tenant in zip(nodes, zip(repeat(family.shape), pods), strict=True):
                    getattr(tenants[node], group).append(tenant)
            if hold:
                for node, pod in zip(nodes, pods, strict=True):
                    tenants[node].holds.append((pod, hold))
    return tenants, batches


def _judge_terminating(pod: Pod, draft: Draft, now: datetime) -> str:
    if is_offline(pod, draft.pool.keys) and not (belongs_to_node(pod) or is_overdue(pod, now)):
        return "offline"
    return "stopping" if is_due(pod, now, within=draft.rails.reclaim_grace) else "fixed"


def _judge(pod: Pod, holds: Holds, draft: Draft, *, was_offline: bool, tainted: bool) -> tuple[list[str], Hold | None]:
    """The lists of `Tenants` that the pod is in, and why it holds its node."""
    keys, rails = draft.pool.keys, draft.rails
    if is_static(pod):
        return ["fixed"], None
    if is_daemon(pod) and was_offline and requires(pod, keys.offline_label):
        return ["offline"], None
    if is_offline(pod, keys) and not is_daemon(pod):
        if deleted_by(keys.evict_online_taint, pod) and not tainted:
            return ["offline", "displaced"], holds.of_evicted(pod, rails)
        return ["offline"], None
    groups = ["unshielded"] if keys.evict_offline_taint and deleted_by(keys.evict_offline_taint, pod) else []
    if is_daemon(pod):
        return [*groups, "fixed"], holds.of_daemon(pod, keys, rails)
    may_stay = outlasts(keys.evict_online_taint, pod.spec.tolerations)
    if not may_stay or is_labelled_online(pod) or selects(pod, keys.online_label):
        return [*groups, "movers"], holds.of_evicted(pod, rails)
    return [*groups, "fixed"], None
