"""ResourceQuotas, and what a pod counts for in them."""

from msgspec.structs import replace

from slackwater.kube.objects import Kind, Object, View
from slackwater.kube.pods import Container, PodSpec, Resources, effective_requests
from slackwater.kube.quantity import Quantities, milli


class ScopeRequirement(View):
    scope_name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class ScopeSelector(View):
    match_expressions: tuple[ScopeRequirement, ...] = ()


class QuotaSpec(View):
    hard: Quantities = {}
    scopes: tuple[str, ...] = ()
    scope_selector: ScopeSelector = ScopeSelector()


class QuotaStatus(View):
    used: Quantities = {}


class Quota(Object):
    spec: QuotaSpec = QuotaSpec()
    status: QuotaStatus = QuotaStatus()

    def left(self) -> dict[str, int]:
        """In thousandths."""
        return {name: milli(hard) - milli(self.status.used.get(name, 0)) for name, hard in self.spec.hard.items()}


QUOTAS = Kind(api_version="v1", name="ResourceQuota", plural="resourcequotas", view=Quota)


def quota_usage(spec: PodSpec) -> dict[str, int]:
    """Return what one pod counts for, in thousandths."""

    def by_limits(containers: tuple[Container, ...]) -> tuple[Container, ...]:
        return tuple(replace(each, resources=Resources(limits=each.resources.limits)) for each in containers)

    capped = replace(spec, containers=by_limits(spec.containers), init_containers=by_limits(spec.init_containers))
    usage = {"pods": 1000, "count/pods": 1000}
    for prefixes, sized in ((("", "requests."), spec), (("limits.",), capped)):
        for name, amount in effective_requests(sized).items():
            usage |= {prefix + name: amount if name == "cpu" else 1000 * amount for prefix in prefixes}
    return usage
