"""Find the workloads whose tolerations or selectors do not suit a pool. Plans and `doctor` both report them."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat

from slackwater.declaration.pools import POD_TYPE_LABEL, Pool, PoolKeys, is_daemon, is_offline, requires
from slackwater.kube.pods import Pod
from slackwater.kube.taints import Taint, tolerates_forever
from slackwater.kube.workloads import WorkloadName, workload_of
from slackwater.text import listed
from slackwater.tide.model.pods import deleted_by, is_confined, is_evictable, is_expendable, is_mid_batch, is_static


@dataclass(frozen=True)
class Mismatch:
    problem: str
    remedy: str
    harmful: bool
    """Pods will wait, or nodes stay held, until it is fixed."""


def mismatches(pool: Pool, pods: Iterable[Pod], templates: Iterable[tuple[WorkloadName, Pod]] = ()) -> list[Mismatch]:
    """`pods` are examples of the workloads that run, or may run, on the pool's nodes. `templates` have no owner."""
    keys, lent, reclaimed = pool.keys, pool.keys.evict_online_taint, pool.keys.evict_offline_taint
    found: dict[str, set[str]] = {"deleted": set(), "missed": set(), "offline": set(), "online": set()}
    examples = [*zip(repeat(None), pods), *templates]
    for workload, pod in examples:
        if not is_static(pod) and (kind := _kind_of_mismatch(pod, pool)):
            found[kind].add(str(workload or workload_of(pod)))
    found["preempting"] = {str(workload_of(pod)) for pod in _preempting([pod for _, pod in examples], keys)}

    watermark = "evictStrategy.watermark in the pool's manifest"
    owners = {kind: listed(sorted(names), most=5) for kind, names in found.items()}
    kinds = {
        "deleted": Mismatch(
            f"the NoExecute taint of the pool {pool.name} would delete the pods of {owners['deleted']}, "
            "so they hold their nodes",
            f"take {watermark} out, or give them {toleration(*keys.taints)}",
            harmful=True,
        ),
        "online": Mismatch(
            f"a node that the pool {pool.name} reclaims gets the taint {reclaimed}, "
            f"and will not take the online pods of {owners['online']}",
            f"take evictOfflinePodTaint out of {watermark}, or give them {toleration(*keys.taints[1:])}",
            harmful=True,
        ),
        "offline": Mismatch(
            f"a node that the pool {pool.name} lends has the taint {lent}, "
            f"and will not take the offline pods of {owners['offline']}",
            f"give them {toleration(lent)}, or name a taint that they tolerate, such as the same with the effect "
            f"NoExecute, as evictOnlinePodTaint under {watermark}",
            harmful=True,
        ),
        "preempting": Mismatch(
            f"the offline pods of {owners['preempting']} can run on online nodes, "
            "where their priority lets the scheduler preempt online pods for them",
            f"give them the nodeSelector {keys.offline_label.key}: {keys.offline_label.value}",
            harmful=True,
        ),
        "missed": Mismatch(
            f"the pods of {owners['missed']} keep running on lent nodes, "
            "but a rollout deletes them there, and no new ones start until those nodes are reclaimed",
            f"if offline work needs them, give them {toleration(lent)}",
            harmful=False,
        ),
    }
    return [mismatch for kind, mismatch in kinds.items() if found[kind]]


def toleration(*taints: Taint) -> str:
    return "the toleration " + " and ".join(f"{{key: {taint.key}, operator: Exists}}" for taint in taints)


def _preempting(pods: Sequence[Pod], keys: PoolKeys) -> list[Pod]:
    """Find the pods that call themselves offline, and yet can take an online pod's place."""
    labelled = (pod for pod in pods if pod.metadata.labels.get(POD_TYPE_LABEL) == "offline")
    roaming = [pod for pod in labelled if pod.spec.preemption_policy != "Never" and not is_confined(pod, [keys])]
    if not roaming:
        return []
    services = (pod for pod in pods if not (is_offline(pod, keys) or is_expendable(pod) or is_mid_batch(pod)))
    lowest = min((pod.spec.priority or 0 for pod in services), default=math.inf)
    return [pod for pod in roaming if (pod.spec.priority or 0) > lowest and not is_daemon(pod)]


def _kind_of_mismatch(pod: Pod, pool: Pool) -> str | None:
    keys, tolerations = pool.keys, pod.spec.tolerations
    if is_offline(pod, keys):
        return None if tolerates_forever(keys.evict_online_taint, tolerations) else "offline"
    if is_daemon(pod) and any(deleted_by(taint, pod) for taint in keys.taints):
        return None if is_evictable(pod, pool.rails) else "deleted"
    if keys.evict_offline_taint and not tolerates_forever(keys.evict_offline_taint, tolerations):
        return "online"
    if is_daemon(pod) and not tolerates_forever(keys.evict_online_taint, tolerations):
        return None if requires(pod, keys.online_label) else "missed"
    return None
