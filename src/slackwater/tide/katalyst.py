"""Whether Katalyst's own controller runs a pool, or would claim it. Two writers would fight."""

from datetime import datetime

from slackwater.declaration.pools import TIDE
from slackwater.kube.leases import LEASES
from slackwater.kube.pods import KATALYST_CONTROLLER, Container, Pod
from slackwater.kube.state import ClusterState
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.scheduling import Census

FINALIZER = f"{TIDE}finalizer"

_HAND_OVER = f"start katalyst-controller with --controllers=*,-tide, then remove the finalizer {FINALIZER}"


def refusal(pool: str, state: ClusterState, census: Census, *, now: datetime) -> str | None:
    live = state.by_key(TIDE_POOLS)
    claimed = [name for name, item in live.items() if FINALIZER in item.metadata.finalizers]
    if pool in claimed:
        return f"Katalyst's tide controller runs this pool, which has its finalizer: {_HAND_OVER}"
    controllers = [found for family in census.families for found in _controllers(family.pods[0])]
    signs = [f"it runs in the pod {pod.key}" for pod, container in controllers if _runs_tide(container)]
    # It claims a pool at once, so it cannot be running if this one exists unclaimed, or if its flags say so.
    if pool not in live and not controllers:
        signs += [f"the pool {name} has its finalizer" for name in claimed]
        # The lease does not say which controllers are on, but any unclaimed pool shows that tide is off.
        leases = () if live else state.all(LEASES)
        held = (lease for lease in leases if lease.name == KATALYST_CONTROLLER and lease.is_held(now))
        signs += [f"it holds the lease {lease.key}" for lease in held]
    return f"Katalyst's tide controller would claim this pool ({signs[0]}): {_HAND_OVER}" if signs else None


def _controllers(pod: Pod) -> list[tuple[Pod, Container]]:
    return [(pod, each) for each in pod.spec.containers if KATALYST_CONTROLLER in (each.name, *each.command)]


def _runs_tide(container: Container) -> bool:
    """The first mention by name decides. Without one, `*` does, which is also the default."""
    names = [name for flag in container.args for name in flag.partition("=")[2].split(",")] or ["*"]
    return next((name == "tide" for name in names if name in ("tide", "-tide")), "*" in names)
