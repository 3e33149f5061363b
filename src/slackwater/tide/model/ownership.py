"""Whether a pool is someone else's to run.

Whether Katalyst's own controller runs a pool, or would claim it. Two writers would fight.
"""

from datetime import datetime

from slackwater.declaration.pools import TIDE
from slackwater.kube.kinds import LEASES
from slackwater.kube.pods import KATALYST_CONTROLLER, Container, Pod
from slackwater.kube.state import ClusterState
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.scheduling.pod_index import PodIndex
from slackwater.tide.model.marks import read_mark, recorded_owner
from slackwater.tide.model.pool_object import MARK, read_pool_mark


def pool_refusal(pool: str, state: ClusterState, pod_index: PodIndex, *, stack: str, now: datetime) -> str | None:
    return refusal(pool, state, pod_index, now=now) or _other_stacks_claim(pool, state, stack=stack)


def _other_stacks_claim(pool: str, state: ClusterState, *, stack: str) -> str | None:
    """A stack that has nodes in the pool is never refused, since it must be able to reclaim them."""
    live = state.by_key(TIDE_POOLS).get(pool)
    mark = read_pool_mark(live.metadata) if live else None
    if mark is None or mark.stack == stack:
        return None
    if any(recorded_owner(node, read_mark(node)) == (stack, pool) for node in state.nodes):
        return None
    return (
        f"this pool belongs to the stack {mark.stack!r} (annotation {MARK}): "
        "remove it from that stack and apply that first, or give this one another name"
    )


FINALIZER = f"{TIDE}finalizer"


def refusal(pool: str, state: ClusterState, pod_index: PodIndex, *, now: datetime) -> str | None:
    live = state.by_key(TIDE_POOLS)
    claimed = [name for name, item in live.items() if FINALIZER in item.metadata.finalizers]
    controllers = [found for group in pod_index.groups for found in _controllers(group.pods[0])]
    running = [(pod, container) for pod, container in controllers if _runs_tide(container)]
    hand_over = f"{_switch_off(running[0][1] if running else None)}, then remove the finalizer {FINALIZER}"
    if pool in claimed:
        return f"Katalyst's tide controller runs this pool, which has its finalizer: {hand_over}"
    signs = [f"it runs in the pod {pod.key}" for pod, _ in running]
    # It claims a pool at once, so it cannot be running if this one exists unclaimed, or if its flags say so.
    if pool not in live and not controllers:
        signs += [f"the pool {name} has its finalizer" for name in claimed]
        # The lease does not say which controllers are on, but any unclaimed pool shows that tide is off.
        leases = () if live else state.all(LEASES)
        held = (lease for lease in leases if lease.name == KATALYST_CONTROLLER and lease.is_held(now))
        signs += [f"it holds the lease {lease.key}" for lease in held]
    return f"Katalyst's tide controller would claim this pool ({signs[0]}): {hand_over}" if signs else None


def _switch_off(container: Container | None) -> str:
    """Katalyst's charts list the controllers by name, so a `*` would start all the others."""
    if container is None:
        return "take tide out of katalyst-controller's --controllers (if it has none, pass --controllers=*,-tide)"
    others = [name for name in _switches(container) if name != "tide"]
    if all(name.startswith("-") for name in others):
        return "scale katalyst-controller to 0, since it runs nothing but tide"
    return f"start katalyst-controller with --controllers={','.join([*others, '-tide'] if '*' in others else others)}"


def _switches(container: Container) -> list[str]:
    return [name for flag in container.args for name in flag.partition("=")[2].split(",")] or ["*"]


def _controllers(pod: Pod) -> list[tuple[Pod, Container]]:
    return [(pod, each) for each in pod.spec.containers if KATALYST_CONTROLLER in (each.name, *each.command)]


def _runs_tide(container: Container) -> bool:
    """The first mention by name decides. Without one, `*` does, which is also the default."""
    names = _switches(container)
    return next((name == "tide" for name in names if name in ("tide", "-tide")), "*" in names)
