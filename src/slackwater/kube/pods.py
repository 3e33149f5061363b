"""Pods: what the scheduler and the Eviction API look at, and never an environment, a command or an image."""

from slackwater.kube.objects import Condition, Kind, Object, View
from slackwater.kube.quantity import Quantities
from slackwater.kube.selectors import LabelSelector, NodeSelector
from slackwater.kube.taints import Toleration

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
MIRROR = "kubernetes.io/config.mirror"


class Resources(View, frozen=True, kw_only=True):
    requests: Quantities = {}
    limits: Quantities = {}


class Port(View, frozen=True, kw_only=True):
    container_port: int = 0
    host_port: int = 0
    host_i_p: str = ""
    protocol: str = "TCP"


class Container(View, frozen=True, kw_only=True):
    name: str = ""
    resources: Resources = Resources()
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""


class PodAffinityTerm(View, frozen=True, kw_only=True):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None


class PodAffinity(View, frozen=True, kw_only=True):
    required_during_scheduling_ignored_during_execution: tuple[PodAffinityTerm, ...] = ()


class NodeAffinity(View, frozen=True, kw_only=True):
    required_during_scheduling_ignored_during_execution: NodeSelector | None = None


class Affinity(View, frozen=True, kw_only=True):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class PodSpec(View, frozen=True, kw_only=True):
    node_name: str = ""
    scheduler_name: str = "default-scheduler"
    priority: int | None = None
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    overhead: Quantities = {}
    resources: Resources | None = None
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()


class PodStatus(View, frozen=True, kw_only=True):
    phase: str = ""
    qos_class: str = ""
    conditions: tuple[Condition, ...] = ()


class Pod(Object, frozen=True, kw_only=True):
    spec: PodSpec = PodSpec()
    status: PodStatus = PodStatus()

    @property
    def finished(self) -> bool:
        return self.status.phase in ("Succeeded", "Failed")


PODS = Kind(api_version="v1", name="Pod", plural="pods", view=Pod, annotations=(SAFE_TO_EVICT, DO_NOT_DISRUPT, MIRROR))
