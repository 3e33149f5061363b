"""What a pod takes from a node."""

from collections import Counter

from slackwater.kube.pods import PodSpec, Resources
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


def _asked(resources: Resources) -> Counter[str]:
    return _thousandths(resources.limits | resources.requests)


def _thousandths(quantities: Quantities) -> Counter[str]:
    return Counter({resource: milli(quantity) for resource, quantity in quantities.items()})
