"""The view of a Pod, and its effective resource requests.

The view has what the scheduler and the Eviction API read, and never an environment, a command or an image.
"""

import re
from collections import Counter
from functools import lru_cache

import msgspec
from msgspec.structs import force_setattr, replace

from slackwater.kube.kinds import ClaimSpec
from slackwater.kube.objects import Condition, Kind, Object, Time, View
from slackwater.kube.quantity import Amounts, Quantities, from_milli, milli
from slackwater.kube.selectors import LabelSelector, NodeSelector
from slackwater.kube.taints import Toleration

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
SAFE_VOLUMES = f"{SAFE_TO_EVICT}-local-volumes"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
MIRROR = "kubernetes.io/config.mirror"
GROUP_SIZE = "leaderworkerset.sigs.k8s.io/size"

KATALYST_CONTROLLER = "katalyst-controller"
_CONTROLLERS_FLAG = re.compile(r"""--controllers[= ]["']?([a-z*,-]*)""")


class Resources(View):
    requests: Quantities = {}
    limits: Quantities = {}


class Port(View):
    container_port: int = 0
    host_port: int = 0
    host_i_p: str = ""
    protocol: str = "TCP"


class Container(View):
    name: str = ""
    resources: Resources = Resources()
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""
    command: tuple[str, ...] = ()
    args: tuple[str, ...] = ()
    """A command line can hold secrets. Decoding keeps only that it runs Katalyst's controller, with `--controllers`."""

    def __post_init__(self) -> None:
        if self.command or self.args:
            line = " ".join(self.command + self.args)
            program = self.command[0] if self.command else ""
            shell = program.endswith("sh")
            is_katalyst = KATALYST_CONTROLLER in self.name or KATALYST_CONTROLLER in (line if shell else program)
            flags = _CONTROLLERS_FLAG.findall(line) if is_katalyst else ()
            force_setattr(self, "command", (KATALYST_CONTROLLER,) if is_katalyst else ())
            force_setattr(self, "args", tuple(f"--controllers={names}" for names in flags))


class PodAffinityTerm(View):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class PodAffinity(View):
    required_during_scheduling_ignored_during_execution: tuple[PodAffinityTerm, ...] = ()


class NodeAffinity(View):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None


class Affinity(View):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(View):
    topology_key: str
    max_skew: int = 1
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: int | None = None
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class EmptyDir(View):
    medium: str = ""


class ClaimReference(View):
    claim_name: str


class ClaimTemplate(View):
    spec: ClaimSpec = ClaimSpec()


class Ephemeral(View):
    volume_claim_template: ClaimTemplate = ClaimTemplate()


class Volume(View):
    name: str = ""
    """Kept only for local and ephemeral volumes. A service account token's differs from pod to pod."""
    empty_dir: EmptyDir | None = None
    host_path: View | None = None
    persistent_volume_claim: ClaimReference | None = None
    ephemeral: Ephemeral | None = None

    def __post_init__(self) -> None:
        if self.empty_dir is None and self.host_path is None and self.ephemeral is None:
            force_setattr(self, "name", "")


class PodSpec(View):
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    priority: int | None = None
    preemption_policy: str = "PreemptLowerPriority"
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    overhead: Quantities = {}
    resources: Resources | None = None
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    volumes: tuple[Volume, ...] = ()
    resource_claims: tuple[View, ...] = ()
    host_network: bool = False
    restart_policy: str = "Always"
    termination_grace_period_seconds: int = 30
    scheduling_gates: tuple[View, ...] = ()

    @property
    def required_nodes(self) -> NodeSelector | None:
        affinity = self.affinity and self.affinity.node_affinity
        return affinity.required_during_scheduling_ignored_during_execution if affinity else None

    @property
    def attracting_terms(self) -> tuple[PodAffinityTerm, ...]:
        return _required(self.affinity.pod_affinity if self.affinity else None)

    @property
    def repelling_terms(self) -> tuple[PodAffinityTerm, ...]:
        return _required(self.affinity.pod_anti_affinity if self.affinity else None)

    @property
    def claim_names(self) -> list[str]:
        return [claim.claim_name for volume in self.volumes if (claim := volume.persistent_volume_claim)]


def _required(affinity: PodAffinity | None) -> tuple[PodAffinityTerm, ...]:
    return affinity.required_during_scheduling_ignored_during_execution if affinity else ()


class ActualResources(View):
    requests: Quantities = {}


class ContainerStatus(View):
    """What a running container has been given, which differs from its spec during an in-place resize."""

    name: str = ""
    allocated_resources: Quantities | None = None
    resources: ActualResources | None = None


class PodStatus(View):
    phase: str = ""
    qos_class: str = ""
    conditions: tuple[Condition, ...] = ()
    start_time: Time | None = None
    nominated_node_name: str = ""
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    allocated_resources: Quantities | None = None
    resources: ActualResources | None = None
    """What the pod as a whole has been given, overhead included. It counts only where the spec has such requests."""


class Pod(Object):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")

    @property
    def ready(self) -> bool:
        for condition in self.status.conditions:
            if condition.type == "Ready":
                return condition.status == "True"
        return False

    def replica(self) -> "Pod":
        """Return a further pod of the same workload. It has no node, and is not tied to this pod's volumes."""
        volumes = tuple(each for each in self.spec.volumes if not (each.persistent_volume_claim or each.ephemeral))
        metadata = replace(self.metadata, deletion_timestamp=None)
        return Pod(metadata=metadata, spec=replace(self.spec, node_name="", volumes=volumes))

    @property
    def refusal(self) -> Condition | None:
        """The condition by which the scheduler says that it found no node for the pod."""
        for each in () if self.spec.node_name else self.status.conditions:
            if (each.type, each.status, each.reason) == ("PodScheduled", "False", "Unschedulable"):
                return each
        return None


PODS = Kind(
    api_version="v1",
    name="Pod",
    plural="pods",
    view=Pod,
    annotations=(SAFE_TO_EVICT, SAFE_VOLUMES, DO_NOT_DISRUPT, MIRROR, GROUP_SIZE),
)


def effective_requests(spec: PodSpec) -> Amounts:
    """Return what the scheduler counts: containers and sidecars, or the peak during start-up, plus overhead.

    A limit without a request is the request, as the API server would default it, so a template gives the same figure as
    its pods. Resources that come to zero are left out.
    """
    size = PodSpec(
        containers=spec.containers,
        init_containers=spec.init_containers,
        overhead=spec.overhead,
        resources=spec.resources,
    )
    return _add_up_requests(msgspec.msgpack.encode(size))


@lru_cache(maxsize=4096)
def _add_up_requests(encoded: bytes) -> Amounts:
    """Take the spec as bytes so that it can be cached: most pods have the same size as many others."""
    spec = msgspec.msgpack.decode(encoded, type=PodSpec)
    running: dict[str, int] = {}
    start_up_peak: Counter[str] = Counter()
    for container in spec.init_containers:
        if container.restart_policy == "Always":
            _add(running, container.resources.limits | container.resources.requests)
        else:
            start_up_peak |= Counter(running) + _requests_or_limits(container.resources)
    for container in spec.containers:
        _add(running, container.resources.limits | container.resources.requests)
    total = Counter(running) | start_up_peak if start_up_peak else running
    if spec.resources:
        for resource, thousandths in _requests_or_limits(spec.resources).items():
            # A pod-level limit stands in for the request only where no container asks for the resource.
            if resource in spec.resources.requests or resource not in total:
                total[resource] = thousandths
    _add(total, spec.overhead)
    return {resource: from_milli(resource, thousandths) for resource, thousandths in total.items() if thousandths > 0}


def _add(thousandths: dict[str, int], quantities: Quantities) -> None:
    """Like adding to a `Counter`, which takes several times as long."""
    for resource, quantity in quantities.items():
        if (total := thousandths.get(resource, 0) + milli(quantity)) > 0:
            thousandths[resource] = total
        else:
            thousandths.pop(resource, None)


def resized(spec: PodSpec, pod: Pod) -> PodSpec:
    """Return `spec` with the requests that count during an in-place resize: the larger of old and new.

    A size that the kubelet has found infeasible does not count.
    """
    status = pod.status
    if spec.resources and (status.resources or status.allocated_resources):
        spec = replace(spec, resources=_resized_pod_level(spec.resources, pod))
    running = {actual.name: actual for actual in (*status.container_statuses, *status.init_container_statuses)}
    if not any(actual.resources for actual in running.values()):
        return spec
    infeasible = _is_resize_infeasible(pod)

    def sized(container: Container) -> Container:
        if (actual := running.get(container.name)) is None or actual.resources is None:
            return container
        asked = _requests_or_limits(container.resources)
        held = _held(actual)
        if (counted := held if infeasible else held | asked) == +asked:
            return container
        return replace(container, resources=Resources(requests=_quantities(counted)))

    init_containers = (sized(init) if init.restart_policy == "Always" else init for init in spec.init_containers)
    return replace(spec, containers=tuple(map(sized, spec.containers)), init_containers=tuple(init_containers))


def _resized_pod_level(resources: Resources, pod: Pod) -> Resources:
    asked = _thousandths(resources.requests)
    held = _held(pod.status) - _thousandths(pod.spec.overhead)
    counted = held if _is_resize_infeasible(pod) else held | asked
    changed = Counter({name: counted[name] for name in asked if counted[name] not in (0, asked[name])})
    return replace(resources, requests=resources.requests | _quantities(changed))


def _held(status: ContainerStatus | PodStatus) -> Counter[str]:
    """The larger of what the kubelet has set aside and what it has put into effect."""
    in_effect = status.resources.requests if status.resources else {}
    return _thousandths(in_effect) | _thousandths(status.allocated_resources or {})


def _is_resize_infeasible(pod: Pod) -> bool:
    conditions = pod.status.conditions
    return any((condition.type, condition.reason) == ("PodResizePending", "Infeasible") for condition in conditions)


def _quantities(thousandths: Counter[str]) -> Quantities:
    return {name: f"{amount}m" for name, amount in thousandths.items()}


def _requests_or_limits(resources: Resources) -> Counter[str]:
    return _thousandths(resources.limits | resources.requests)


def _thousandths(quantities: Quantities) -> Counter[str]:
    return Counter({resource: milli(quantity) for resource, quantity in quantities.items()})
