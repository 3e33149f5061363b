"""Refuse a pool that Katalyst's tide controller or another stack manages. Two writers would fight."""

from datetime import datetime
from weakref import WeakKeyDictionary

from slackwater.changes import Conflict, Refusal
from slackwater.declaration.pools import TIDE
from slackwater.kube.kinds import LEASES
from slackwater.kube.pods import KATALYST_CONTROLLER, Container, Pod
from slackwater.kube.state import ClusterState
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.tide.model.marks import NodeRoleMark, recorded_owner
from slackwater.tide.model.pool_object import PoolMark

FINALIZER = f"{TIDE}finalizer"

# Every pool asks for Katalyst's controllers, and finding them takes a pass over the pods.
_FOUND: WeakKeyDictionary[ClusterState, list[tuple[Pod, Container]]] = WeakKeyDictionary()


def pool_refusal(pool: str, state: ClusterState, *, stack: str, now: datetime) -> Refusal | None:
    return katalyst_refusal(pool, state, now=now) or _other_stacks_claim(pool, state, stack=stack)


def katalyst_refusal(pool: str, state: ClusterState, *, now: datetime) -> Refusal | None:
    """Refuse a pool that Katalyst's tide controller runs, or would claim."""
    live = state.by_key(TIDE_POOLS)
    claimed = [name for name, item in live.items() if FINALIZER in item.metadata.finalizers]
    if state not in _FOUND:
        _FOUND[state] = [found for group in state.pod_groups for found in _controllers(group.example)]
    controllers = _FOUND[state]
    running = [(pod, container) for pod, container in controllers if _runs_tide(container)]
    signs = [(Conflict.KATALYST_RUNS_POOL, "")] if pool in claimed else []
    signs += [(Conflict.KATALYST_POD, pod.key) for pod, _ in running]
    # It claims a pool at once, so it cannot be running if this one exists unclaimed, or if its flags say so.
    if pool not in live and not controllers:
        signs += [(Conflict.KATALYST_FINALIZER, name) for name in claimed]
        # The lease does not say which controllers are on, but any unclaimed pool shows that tide is off.
        leases = () if live else state.all(LEASES)
        held = (lease for lease in leases if lease.name == KATALYST_CONTROLLER and lease.is_held(now))
        signs += [(Conflict.KATALYST_LEASE, lease.key) for lease in held]
    switches = tuple(_switches(running[0][1])) if running else ()
    return next((Refusal(conflict=conflict, other=other, controllers=switches) for conflict, other in signs), None)


def _other_stacks_claim(pool: str, state: ClusterState, *, stack: str) -> Refusal | None:
    """A stack that has nodes in the pool is never refused, since it must be able to reclaim them."""
    live = state.by_key(TIDE_POOLS).get(pool)
    mark = PoolMark.read(live) if live else None
    if mark is None or mark.stack == stack:
        return None
    if any(recorded_owner(node, NodeRoleMark.read(node)) == (stack, pool) for node in state.nodes):
        return None
    return Refusal(conflict=Conflict.POOL_STACK, other=mark.stack)


def _switches(container: Container) -> list[str]:
    return [name for flag in container.args for name in flag.partition("=")[2].split(",")] or ["*"]


def runs_katalyst(pod: Pod) -> bool:
    return bool(_controllers(pod))


def _controllers(pod: Pod) -> list[tuple[Pod, Container]]:
    return [(pod, each) for each in pod.spec.containers if KATALYST_CONTROLLER in (each.name, *each.command)]


def _runs_tide(container: Container) -> bool:
    """The first mention by name decides. Without one, `*` does, which is also the default."""
    names = _switches(container)
    return next((name == "tide" for name in names if name in ("tide", "-tide")), "*" in names)
