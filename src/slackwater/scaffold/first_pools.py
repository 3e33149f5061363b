"""The pool manifests that `init --from-cluster` writes: a cluster's own, or starters made from its node groups."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from slackwater.declaration.pools import Pool, is_offline
from slackwater.kube.nodes import Node
from slackwater.kube.state import ClusterState
from slackwater.kube.taints import tolerates_forever
from slackwater.kube.tide_pools import TIDE_POOLS

# Labels that name node groups. Only one is used, so that no two pools select the same node.
_GROUP_LABELS = (
    "eks.amazonaws.com/nodegroup",
    "alpha.eksctl.io/nodegroup-name",
    "cloud.google.com/gke-nodepool",
    "kubernetes.azure.com/agentpool",
    "agentpool",
    "karpenter.sh/nodepool",
    "kops.k8s.io/instancegroup",
    "doks.digitalocean.com/node-pool",
    "worker.gardener.cloud/pool",
    "pool",
    "nodepool",
    "node-pool",
    "nodegroup",
    "node-group",
    "node-role.kubernetes.io/worker",
)
_FALLBACK_LABELS = ("node.kubernetes.io/instance-type", "kubernetes.io/os")
_CONTROL_PLANE = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")


def starter_pools(nodes: Sequence[Node]) -> list[dict[str, Any]]:
    """Return a manifest for each group of two or more nodes that has no control plane node."""
    workers = [node for node in nodes if node.metadata.labels.keys().isdisjoint(_CONTROL_PLANE)]
    most_common = max(_GROUP_LABELS, key=lambda key: sum(key in node.metadata.labels for node in workers))
    for key in (most_common, *_FALLBACK_LABELS):
        sizes = Counter(node.metadata.labels.get(key) for node in nodes)
        worker_counts = Counter(node.metadata.labels[key] for node in workers if key in node.metadata.labels)
        if groups := sorted(value for value, count in worker_counts.items() if 1 < count == sizes[value]):
            names: list[str] = []
            for value in groups:
                name = re.sub(r"[^a-z0-9]+", "-", value.lower()).strip("-")[:60].rstrip("-") or "workers"
                names.append(f"{name}-{len(names)}" if name in names else name)
            return [_manifest(name, {key: value}) for name, value in zip(names, groups, strict=True)]
    return []


def keeping_offline_work(pool: Pool, state: ClusterState) -> Pool | None:
    """Return the pool with an explicit NoExecute taint if an offline pod tolerates only that, or else None."""
    usual = pool.keys.evict_online_taint
    stricter = replace(usual, effect="NoExecute")
    offline = (pod.spec.tolerations for pod in state.pods if is_offline(pod, pool.keys))
    spec = pool.manifest["spec"]
    strategy = spec.get("evictStrategy", {"type": "watermark"})
    if "evictOnlinePodTaint" in (watermark := strategy.get("watermark", {})):
        return None
    if not any(tolerates_forever(stricter, each) and not tolerates_forever(usual, each) for each in offline):
        return None
    strategy = strategy | {"watermark": watermark | {"evictOnlinePodTaint": msgspec.to_builtins(stricter)}}
    manifest = pool.manifest | {"spec": spec | {"evictStrategy": strategy}}
    return replace(pool, keys=replace(pool.keys, evict_online_taint=stricter), manifest=manifest)


def _manifest(name: str, selector: Mapping[str, str]) -> dict[str, Any]:
    return {
        "apiVersion": TIDE_POOLS.api_version,
        "kind": TIDE_POOLS.name,
        "metadata": {"name": name},
        "spec": {"nodeConfigs": {"nodeSelector": dict(selector), "reserve": {"online": "10%", "offline": 0}}},
    }
