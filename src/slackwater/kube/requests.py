"""What a pod takes from a node."""

from collections import Counter

from msgspec.structs import replace

from slackwater.kube.pods import Container, Pod, PodSpec, Resources
from slackwater.kube.quantity import Amounts, Quantities, from_milli, milli


def effective_requests(spec: PodSpec) -> Amounts:
    """The scheduler's figure: containers and sidecars, or the peak during start-up, plus overhead.

    A limit without a request is the request, as the API server would default it, so a template gives the same figure
    as its pods. Resources that come to zero are left out.
    """
    running: Counter[str] = Counter()
    start_up_peak: Counter[str] = Counter()
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            running += _asked(container.resources)
        else:
            start_up_peak |= running + _asked(container.resources)
    for container in spec.containers:
        running += _asked(container.resources)
    total = running | start_up_peak
    if spec.resources:
        for resource, thousandths in _asked(spec.resources).items():
            # A pod-level limit stands in for the request only where no container asks for the resource.
            if resource in spec.resources.requests or resource not in total:
                total[resource] = thousandths
    total += _thousandths(spec.overhead)
    return {resource: from_milli(resource, thousandths) for resource, thousandths in total.items()}


def resized(spec: PodSpec, pod: Pod) -> PodSpec:
    """`spec` with the requests that the scheduler counts during an in-place resize: the larger of old and new.

    A size that the kubelet has found infeasible does not count.
    """
    status = pod.status
    running = {each.name: each for each in (*status.container_statuses, *status.init_container_statuses)}
    if not any(each.resources for each in running.values()):
        return spec
    infeasible = any((each.type, each.reason) == ("PodResizePending", "Infeasible") for each in status.conditions)

    def sized(container: Container) -> Container:
        if (actual := running.get(container.name)) is None or actual.resources is None:
            return container
        asked = _asked(container.resources)
        held = _thousandths(actual.resources.requests) | _thousandths(actual.allocated_resources or {})
        if (counted := held if infeasible else held | asked) == +asked:
            return container
        return replace(container, resources=Resources(requests={name: f"{each}m" for name, each in counted.items()}))

    starters = (sized(each) if each.restart_policy == "Always" else each for each in spec.init_containers)
    return replace(spec, containers=tuple(map(sized, spec.containers)), init_containers=tuple(starters))


def _asked(resources: Resources) -> Counter[str]:
    return _thousandths(resources.limits | resources.requests)


def _thousandths(quantities: Quantities) -> Counter[str]:
    return Counter({resource: milli(quantity) for resource, quantity in quantities.items()})
