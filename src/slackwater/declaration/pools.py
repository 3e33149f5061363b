"""Reads TideNodePool manifests, and decides which pods are offline work."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import combinations, product
from typing import Any

import msgspec

from slackwater.changes import digest
from slackwater.declaration.guard_rails import GuardRails
from slackwater.declaration.units import Share
from slackwater.declaration.yaml.documents import Document
from slackwater.declaration.yaml.validation import validate
from slackwater.kube.objects import PREFIX
from slackwater.kube.pods import Pod
from slackwater.kube.selectors import NodeSelectorTerm, has_labels
from slackwater.kube.taints import Taint
from slackwater.value import Value

TIDE = "tide.katalyst.kubewharf.io/"
POD_TYPE_LABEL = f"{TIDE}pod-type"

_FIXED_LABELS = (f"{TIDE}node-pool", f"{TIDE}reserve")
_BOOKKEEPING = (PREFIX, "kubectl.kubernetes.io/", "pulumi.com/")
_DEFAULT_EFFECT = {"effect": "NoExecute"}
"""For a taint in a manifest that gives no effect."""
HIGH_PRIORITY = 1_000_000
_HIGHEST_USER_PRIORITY = 1_000_000_000
"""Only `system-cluster-critical` and `system-node-critical` are above it."""
_SELECTOR = ("spec", "nodeConfigs", "nodeSelector")


class Label(msgspec.Struct, frozen=True):
    key: str
    value: str


class PoolKeys(Value, omit_defaults=True):
    """The labels and taints that a manifest may replace."""

    online_label: Label = Label(f"{TIDE}node-type", "online")
    offline_label: Label = Label(f"{TIDE}node-type", "offline")
    tide_label: Label = Label(f"{TIDE}tide", "true")
    evict_online_taint: Taint = Taint(key=f"{TIDE}online-not-used", value="true", effect="NoSchedule")
    """On a lent node, and on the offline reserve."""
    evict_offline_taint: Taint | None = None
    """On a reclaimed node. There is none unless the manifest names one, since ordinary pods would not tolerate it."""

    @property
    def online_taint_key(self) -> str:
        """Katalyst's controller always taints online nodes, so the pool owns that key even if it sets no such taint."""
        return self.evict_offline_taint.key if self.evict_offline_taint else f"{TIDE}offline-not-used"

    @property
    def taints(self) -> tuple[Taint, ...]:
        return tuple(filter(None, (self.evict_online_taint, self.evict_offline_taint)))

    @property
    def taint_keys(self) -> set[str]:
        return {self.evict_online_taint.key, self.online_taint_key}


class Pool(Value, omit_defaults=True, dict=True):
    name: str
    node_selector: dict[str, str]
    reserve_online: Share = Share(0)
    reserve_offline: Share = Share(0)
    keys: PoolKeys = PoolKeys()
    rails: GuardRails = GuardRails()
    manifest: dict[str, Any] = {}
    """The object to apply, without status, finalizers or other server-set fields."""
    formerly: tuple[str, ...] = ()
    """Set by the planner: pools removed from git whose nodes, with their roles, this pool takes over."""

    @cached_property
    def digest(self) -> str:
        return digest(self)

    def manifest_with_defaults(self) -> dict[str, Any]:
        """Add the reserves and taint effects that Katalyst needs. Omit empty maps, which cannot be applied."""
        configs, strategy = self.manifest["spec"]["nodeConfigs"], self.manifest["spec"].get("evictStrategy")
        spec = {"nodeConfigs": configs | {"reserve": {"online": 0, "offline": 0} | configs.get("reserve", {})}}
        if strategy:
            taints = {name: _DEFAULT_EFFECT | taint for name, taint in strategy.get("watermark", {}).items()}
            spec["evictStrategy"] = {"type": strategy["type"]} | ({"watermark": taints} if taints else {})
        return self.manifest | {"spec": spec}


def read_pool(document: Document, *, rails: GuardRails) -> Pool:
    document = document.without_nulls()
    validate(document, "tide-node-pool")
    spec = document.data["spec"]
    configs = spec["nodeConfigs"]
    reserve = configs.get("reserve", {})
    metadata = document.metadata_to_apply(ignore=_BOOKKEEPING)
    pool = Pool(
        name=document.data["metadata"]["name"],
        node_selector=configs["nodeSelector"],
        reserve_online=Share.parse(reserve.get("online", 0)),
        reserve_offline=Share.parse(reserve.get("offline", 0)),
        keys=_read_keys(spec),
        rails=rails,
        manifest={
            "apiVersion": document.data["apiVersion"],
            "kind": "TideNodePool",
            "metadata": metadata,
            "spec": spec,
        },
    )
    _check_keys(pool, document)
    return pool


def check_pools_together(pools: Sequence[tuple[Pool, Document]]) -> None:
    """Reject conflicts between one cluster's pools."""
    for (first, elsewhere), (second, document) in combinations(pools, 2):
        where = elsewhere.location()
        if first.name == second.name:
            raise document.error(["metadata", "name"], f"the pool {first.name!r} is already declared at {where}")
        selectors = first.node_selector, second.node_selector
        if has_labels(*selectors) or has_labels(*reversed(selectors)):
            message = f"the pools {second.name!r} and {first.name!r} ({where}) select the same nodes"
            raise document.error(_SELECTOR, message)
    for (selecting, document), (writing, _) in product(pools, repeat=2):
        _check_selector(selecting, document, against=writing)


def is_offline(pod: Pod, keys: PoolKeys) -> bool:
    """True if the pod opts in: by its label, by selecting lent nodes, or by tolerating their taint by key.

    The toleration is not enough for a DaemonSet pod, for one with a high priority, or for one that also tolerates or
    selects online nodes.
    """
    if (pod_type := pod.metadata.labels.get(POD_TYPE_LABEL)) in ("online", "offline"):
        return pod_type == "offline"
    if requires(pod, keys.offline_label):
        return True
    tolerated = {toleration.key for toleration in pod.spec.tolerations}
    if keys.evict_online_taint.key not in tolerated or keys.online_taint_key in tolerated:
        return False
    return not (is_daemon(pod) or requires(pod, keys.online_label) or (pod.spec.priority or 0) >= HIGH_PRIORITY)


def offline_rank(pod: Pod, keys: PoolKeys, *, is_lent: bool) -> float:
    """The lowest priority of a waiting pod for which this offline pod may be ended.

    A pod that calls itself offline, or runs only on lent nodes, has agreed to give way to any online pod: its priority
    only orders it among other batch work. A toleration makes no such promise, and nor can a system-critical pod.
    The label fails on a node that is not lent, since the pod's replacement would preempt its way back there.
    """
    priority = pod.spec.priority or 0
    if pod.metadata.deletion_timestamp or is_daemon(pod):
        return -math.inf
    stays_away = is_lent or pod.spec.preemption_policy == "Never"
    is_labelled = pod.metadata.labels.get(POD_TYPE_LABEL) == "offline"
    gives_way = (is_labelled and stays_away) or requires(pod, keys.offline_label)
    return -math.inf if gives_way and priority <= _HIGHEST_USER_PRIORITY else priority


def is_daemon(pod: Pod) -> bool:
    controller = pod.metadata.controller
    return controller is not None and controller.kind == "DaemonSet"


def requires(pod: Pod, label: Label) -> bool:
    """Whether the pod can run only on nodes that have the label."""

    def term_requires(term: NodeSelectorTerm) -> bool:
        wanted = label.key, "In", (label.value,)
        return any((each.key, each.operator, each.values) == wanted for each in term.match_expressions)

    terms = pod.spec.required_nodes.node_selector_terms if pod.spec.required_nodes else ()
    return pod.spec.node_selector.get(label.key) == label.value or (bool(terms) and all(map(term_requires, terms)))


def _read_keys(spec: Mapping[str, Any]) -> PoolKeys:
    watermark = spec.get("evictStrategy", {}).get("watermark", {})
    labels = {name: label for name, label in spec["nodeConfigs"].items() if name.endswith("Label")}
    taints = {name.replace("Pod", ""): _DEFAULT_EFFECT | taint for name, taint in watermark.items()}
    return msgspec.convert(labels | taints, PoolKeys)


def _check_keys(pool: Pool, document: Document) -> None:
    keys, configs = pool.keys, document.data["spec"]["nodeConfigs"]
    labels = {"onlineLabel": keys.online_label, "offlineLabel": keys.offline_label, "tideLabel": keys.tide_label}
    for name in (name for name in reversed(labels) if name in configs):
        path, label = ["spec", "nodeConfigs", name], labels[name]
        if label.key in _FIXED_LABELS:
            raise document.error(path, f"clashes with the label {label.key}, which every node of a pool carries")
        for other_name, other in labels.items():
            # A node is online or offline, so those two may share a key. It is a tide node as well as either.
            clash = label.key == other.key if "tideLabel" in (name, other_name) else label == other
            if other_name != name and clash:
                raise document.error(path, f"clashes with {other_name} ({other.key}={other.value})")
    if keys.evict_online_taint.key == keys.online_taint_key:
        message = f"evictOnlinePodTaint clashes with evictOfflinePodTaint: both use {keys.evict_online_taint.key}"
        raise document.error(["spec", "evictStrategy", "watermark"], message)


def _check_selector(pool: Pool, document: Document, *, against: Pool) -> None:
    for label in (against.keys.online_label, against.keys.offline_label, against.keys.tide_label):
        if label.key in pool.node_selector:
            message = f"clashes with a label that the pool {against.name!r} writes, so nodes would leave as they move"
            raise document.error([*_SELECTOR, label.key], message)
