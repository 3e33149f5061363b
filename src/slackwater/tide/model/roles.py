"""The four roles, and the labels and taints that Katalyst uses for them."""

from collections.abc import Mapping
from enum import StrEnum

from slackwater.declaration.pools import TIDE, PoolKeys
from slackwater.kube.selectors import has_labels
from slackwater.kube.taints import Taint

POOL_LABEL = f"{TIDE}node-pool"
RESERVE_LABEL = f"{TIDE}reserve"


class Role(StrEnum):
    RESERVE_ONLINE = "reserve-online"
    RESERVE_OFFLINE = "reserve-offline"
    ONLINE = "online"
    OFFLINE = "offline"

    def __init__(self, name: str) -> None:
        self.serves_online, self.is_reserve = name.endswith("online"), name.startswith("reserve")


def role_labels(role: Role, *, pool: str, keys: PoolKeys) -> dict[str, str]:
    side = keys.online_label if role.serves_online else keys.offline_label
    labels = {POOL_LABEL: pool, side.key: side.value, RESERVE_LABEL: "true" if role.is_reserve else "false"}
    return labels if role.is_reserve else labels | {keys.tide_label.key: keys.tide_label.value}


def role_taints(role: Role, keys: PoolKeys) -> tuple[Taint, ...]:
    """The taint that repels the other side. Online nodes have one only where the pool's manifest names it."""
    taint = keys.evict_offline_taint if role.serves_online else keys.evict_online_taint
    return (taint,) if taint else ()


def label_keys(keys: PoolKeys) -> set[str]:
    """Every label that some role sets."""
    return {POOL_LABEL, RESERVE_LABEL, keys.online_label.key, keys.offline_label.key, keys.tide_label.key}


def labelled_role(labels: Mapping[str, str], *, pool: str, keys: PoolKeys) -> Role | None:
    """The role in this pool that a node's labels stand for, if any."""
    return next((role for role in Role if has_labels(labels, role_labels(role, pool=pool, keys=keys))), None)
