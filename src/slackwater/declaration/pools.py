"""TideNodePool manifests."""

from collections.abc import Sequence
from typing import Any

import msgspec

from slackwater.declaration.documents import Document
from slackwater.declaration.guard_rails import GuardRails
from slackwater.declaration.units import Share
from slackwater.declaration.validation import validate
from slackwater.kube.taints import Taint

TIDE = "tide.katalyst.kubewharf.io/"


class Label(msgspec.Struct, frozen=True):
    key: str
    value: str


class PoolKeys(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """The labels and taints that a manifest may replace."""

    online_label: Label = Label(f"{TIDE}node-type", "online")
    offline_label: Label = Label(f"{TIDE}node-type", "offline")
    tide_label: Label = Label(f"{TIDE}tide", "true")
    evict_online_taint: Taint = Taint(key=f"{TIDE}online-not-used", value="true", effect="NoExecute")
    """On a lent node."""
    evict_offline_taint: Taint = Taint(key=f"{TIDE}offline-not-used", value="true", effect="NoExecute")
    """On a reclaimed node."""


class Pool(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    name: str
    node_selector: dict[str, str]
    reserve_online: Share = Share(0)
    reserve_offline: Share = Share(0)
    keys: PoolKeys = PoolKeys()
    rails: GuardRails = GuardRails()
    manifest: dict[str, Any] = {}
    """The object to apply: the manifest without status, finalizers or anything else that the server keeps."""


def read_pool(document: Document, *, rails: GuardRails) -> Pool:
    validate(document, "tide-node-pool")
    metadata, spec = document.data["metadata"], document.data["spec"]
    configs = spec["nodeConfigs"]
    reserve = configs.get("reserve") or {}
    return Pool(
        name=metadata["name"],
        node_selector=configs["nodeSelector"],
        reserve_online=Share.parse(reserve.get("online", 0)),
        reserve_offline=Share.parse(reserve.get("offline", 0)),
        rails=rails,
        manifest={
            "apiVersion": document.data["apiVersion"],
            "kind": "TideNodePool",
            "metadata": {"name": metadata["name"]},
            "spec": spec,
        },
    )


def check_pools_together(pools: Sequence[tuple[Pool, Document]]) -> None:
    """Refuse what is wrong only in the company of a cluster's other pools."""
