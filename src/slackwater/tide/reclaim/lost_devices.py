"""Reclaim a lent node that has lost an extended resource, such as its GPUs.

A DaemonSet's rollout deletes its pod on a lent node, and starts no new one unless it tolerates the taint. If that was a
device plugin, no pod that needs the device would ever fit the node, and so none would reclaim it.
"""

from functools import cached_property

import numpy as np

from slackwater.declaration.pools import is_daemon
from slackwater.kube.quantity import milli
from slackwater.text import grouped, listed
from slackwater.tide.model.roles import Role
from slackwater.tide.state.context import PlanningContext
from slackwater.tide.state.pools import PoolNode

_INSTANCE_TYPE = "node.kubernetes.io/instance-type"


def find_lost_devices(context: PlanningContext) -> None:
    """Set `lost` on each lent node. The offline reserve is never reclaimed, so it only gets a warning."""
    finder = _Finder(context)
    for pool_node in context.pool_nodes.values():
        if not (pool_node.was_offline and (lost := finder.lost_on(pool_node))):
            continue
        if pool_node.role is not Role.RESERVE_OFFLINE:
            pool_node.lost = lost
        else:
            pool_node.pool.warnings.append(
                f"{pool_node.name} of the offline reserve has lost its {listed(lost)}; "
                "see that its device plugin tolerates the taint of offline nodes"
            )


def reclaim_for_lost_devices(context: PlanningContext) -> None:
    """Taking the taint off is enough, so offline pods run on until a waiting pod needs their room."""
    spared = {}
    for pool_node in context.pool_nodes.values():
        if pool_node.lost and pool_node.role is Role.OFFLINE:
            reason = f"it has lost its {listed(pool_node.lost)}, and its taint may keep the device plugin away"
            pool_node.becomes(Role.ONLINE, reason)
            spared[pool_node] = [pod for pod in pool_node.pods.offline if not is_daemon(pod)]
    context.spare(spared)


class _Finder:
    def __init__(self, context: PlanningContext) -> None:
        self._context = context
        self._without_daemon: set[int] = set()
        """The nodes whose loan keeps a DaemonSet's pod away. One that tolerates the taint is only being replaced."""
        for shape, nodes in context.returning:
            if nodes:
                admitted = context.live.nodes.filter_result(shape).admitted
                self._without_daemon.update(node for node in nodes if not admitted[node])
        self._wanted = set(context.headroom_resources) - {"cpu", "memory"}
        empty = context.pod_index.allocatable[[context.pod_index.rows[name] for name in self._wanted]] == 0
        self._without_device = set(np.flatnonzero(empty.any(axis=0)).tolist())
        self._of_peers: dict[tuple[object, ...], set[str]] = {}

    def lost_on(self, pool_node: PoolNode) -> tuple[str, ...]:
        recorded = pool_node.mark.devices if pool_node.mark else None
        lacks_daemon = pool_node.index in self._without_daemon
        is_complete = not recorded or recorded.keys() <= pool_node.node.status.allocatable.keys()
        if is_complete and not lacks_daemon and pool_node.index not in self._without_device:
            return ()
        if not self._context.live.nodes.in_service[pool_node.index]:
            return ()
        devices = pool_node.node.devices
        at_zero = {name for name, has_any in devices.items() if not has_any}
        if recorded is not None:
            # One that it lists as 0 and did not list at the loan has come and gone since.
            expected = {name for name, had_any in recorded.items() if had_any} | (at_zero - recorded.keys())
        elif lacks_daemon:
            expected = at_zero & self._wanted
        elif at_zero and _INSTANCE_TYPE in pool_node.node.metadata.labels:
            expected = at_zero & self._devices_of_peers(pool_node)
        else:
            return ()
        if lacks_daemon:
            # It has been reclaimed for these before, and was lent again without them.
            written_off = {name for name, had_any in (recorded or {}).items() if not had_any} - devices.keys()
            expected |= self._devices_of_peers(pool_node) - written_off
            return tuple(sorted(name for name in expected if not devices.get(name)))
        # While a plugin restarts, or its devices are unhealthy, they still count in the capacity.
        capacity = pool_node.node.status.capacity
        gone = (name for name in expected if not (devices.get(name) or milli(capacity.get(name, 0))))
        return tuple(sorted(name for name in gone if name in self._wanted or name.endswith("/gpu")))

    def _devices_of_peers(self, pool_node: PoolNode) -> set[str]:
        """What all of the pool's online nodes of the same type have. A node may be lent before it ever lists that."""
        key = _type_of(pool_node)
        if key not in self._of_peers:
            peers = self._online_by_type.get(key, ())
            had = [{name for name, has_any in peer.node.devices.items() if has_any} for peer in peers]
            self._of_peers[key] = set.intersection(*had) if had else set()
        return self._of_peers[key]

    @cached_property
    def _online_by_type(self) -> dict[tuple[object, ...], list[PoolNode]]:
        online = (pool_node for pool_node in self._context.pool_nodes.values() if not pool_node.was_offline)
        return grouped((_type_of(pool_node), pool_node) for pool_node in online)


def _type_of(pool_node: PoolNode) -> tuple[object, ...]:
    node = pool_node.node
    return pool_node.pool.name, node.metadata.labels.get(_INSTANCE_TYPE), node.status.capacity.get("cpu")
