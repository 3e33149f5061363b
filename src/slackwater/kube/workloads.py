"""Views of the controllers that create pods. None holds an environment value, a command or an argument."""

from collections.abc import Mapping
from typing import NamedTuple, Self

import msgspec
from msgspec.structs import replace

from slackwater.kube.objects import Kind, LiveObject, Metadata, Object, Owner, View
from slackwater.kube.pods import Affinity, Pod, PodSpec, Resources, SpreadConstraint, effective_requests
from slackwater.kube.surges import DETACHED, controller_of
from slackwater.kube.taints import Toleration

TEMPLATE_HASH = "pod-template-hash"
"""The label by which each of a Deployment's ReplicaSets selects its own pods."""

PROGRESS_DEADLINE = 600
"""Kubernetes' default for a Deployment, in seconds."""

KUBEADMIRAL = "kubeadmiral.io/"
RETAIN_REPLICAS = f"{KUBEADMIRAL}retain-replicas"
TRACKING_KEYS = {
    f"{KUBEADMIRAL}managed": "KubeAdmiral",
    "argocd.argoproj.io/tracking-id": "Argo CD",
    "argocd.argoproj.io/instance": "Argo CD",
    "kustomize.toolkit.fluxcd.io/name": "Flux",
    "helm.toolkit.fluxcd.io/name": "Flux",
}
"""The labels and annotations by which other reconcilers claim an object."""
KEEP_KEYS = {"helm.sh/resource-policy": "keep", f"{KUBEADMIRAL}orphan": "all"}


def retains_replicas(annotations: Mapping[str, str]) -> bool:
    """Whether an object says that something else sets its replica count."""
    return annotations.get(RETAIN_REPLICAS) == "true"


def asks_to_be_kept(annotations: Mapping[str, str]) -> bool:
    """Whether an object is to outlast its manifest."""
    return any(annotations.get(key) == value for key, value in KEEP_KEYS.items())


class TemplateContainer(View):
    name: str = ""
    image: str = ""
    resources: Resources = Resources()


class TemplateSpec(View):
    node_name: str = ""
    containers: tuple[TemplateContainer, ...] = ()
    init_containers: tuple[TemplateContainer, ...] = ()
    resources: Resources | None = None
    node_selector: dict[str, str] = {}
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()

    def as_pod_spec(self) -> PodSpec:
        return msgspec.convert(self, PodSpec, from_attributes=True)

    def needs_the_same_as(self, other: "TemplateSpec") -> bool:
        """Whether both have the same requests and scheduling rules."""
        rules, other_rules = (replace(each, containers=(), init_containers=()) for each in (self, other))
        return rules == other_rules and effective_requests(self.as_pod_spec()) == effective_requests(
            other.as_pod_spec()
        )


class Template(View):
    spec: TemplateSpec = TemplateSpec()


class RollingUpdate(View):
    max_surge: int | str = "25%"
    max_unavailable: int | str = "25%"


class Strategy(View):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate()


class WorkloadSpec(View):
    replicas: int = 1
    template: Template = Template()
    strategy: Strategy = Strategy()
    min_ready_seconds: int = 0
    progress_deadline_seconds: int = PROGRESS_DEADLINE
    volume_claim_templates: tuple[View, ...] = ()


class WorkloadCondition(View):
    type: str
    status: str = ""
    reason: str = ""


class WorkloadStatus(View):
    observed_generation: int | str | None = None
    """Argo Rollouts writes it as text."""
    replicas: int = 0
    updated_replicas: int = 0
    available_replicas: int = 0
    desired_number_scheduled: int = 0
    number_available: int = 0
    conditions: tuple[WorkloadCondition, ...] = ()


class LiveWorkload(LiveObject):
    """A controller of any kind that keeps pods running. The table of kinds says which counts are its own."""

    spec: WorkloadSpec = WorkloadSpec()
    status: WorkloadStatus = WorkloadStatus()

    @property
    def has_missed_its_deadline(self) -> bool:
        return any(condition.reason == "ProgressDeadlineExceeded" for condition in self.status.conditions)


class Deployment(LiveWorkload):
    def pod(self) -> Pod:
        """Return a pod with the template's requests and node selector. The view lacks the labels that rules need."""
        spec = replace(
            self.spec.template.spec.as_pod_spec(), affinity=None, tolerations=(), topology_spread_constraints=()
        )
        owner = Owner(kind="ReplicaSet", name=f"{self.name}-new", controller=True)
        metadata = Metadata(
            name=self.name, namespace=self.metadata.namespace, labels={TEMPLATE_HASH: "new"}, owner_references=(owner,)
        )
        return Pod(metadata=metadata, spec=spec)


class OrderedUpdate(View):
    max_unavailable: int | str = 1
    partition: int = 0


class UpdateStrategy(View):
    type: str = "RollingUpdate"
    rolling_update: OrderedUpdate = OrderedUpdate()


class ReplicatedSpec(View):
    replicas: int = 1
    template: Template = Template()
    update_strategy: UpdateStrategy = UpdateStrategy()
    min_ready_seconds: int = 0


class ReplicatedStatus(View):
    observed_generation: int | None = None
    update_revision: str = ""


class Replicated(Object):
    """A ReplicaSet or a StatefulSet. Only the latter has an update strategy and revisions."""

    spec: ReplicatedSpec = ReplicatedSpec()
    status: ReplicatedStatus = ReplicatedStatus()


class _PodMetadata(View):
    labels: dict[str, str] = {}


class _PodTemplate(View):
    metadata: _PodMetadata = _PodMetadata()
    spec: PodSpec = PodSpec()


class _DaemonSetSpec(View):
    template: _PodTemplate = _PodTemplate()


class DaemonSet(Object):
    spec: _DaemonSetSpec = _DaemonSetSpec()

    def pod(self) -> Pod:
        """Return the pod that it would start on a node."""
        template = self.spec.template
        metadata = Metadata(name=self.name, namespace=self.metadata.namespace, labels=template.metadata.labels)
        return Pod(metadata=metadata, spec=template.spec)


DEPLOYMENTS = Kind(
    api_version="apps/v1",
    name="Deployment",
    plural="deployments",
    view=Deployment,
    annotations=(RETAIN_REPLICAS, *TRACKING_KEYS, *KEEP_KEYS),
)
REPLICA_SETS = Kind(
    api_version="apps/v1",
    name="ReplicaSet",
    plural="replicasets",
    view=Replicated,
    # Skip those of Deployments, which keep ten each and give the same information.
    label_selector=f"!{TEMPLATE_HASH}",
)
STATEFUL_SETS = Kind(api_version="apps/v1", name="StatefulSet", plural="statefulsets", view=Replicated)
DAEMON_SETS = Kind(api_version="apps/v1", name="DaemonSet", plural="daemonsets", view=DaemonSet)


class WorkloadName(NamedTuple):
    kind: str
    namespace: str
    name: str

    @classmethod
    def parse(cls, identifier: str) -> Self:
        """Read the `Kind namespace/name` form that plans and marks store."""
        kind, _, key = identifier.partition(" ")
        namespace, _, name = key.partition("/")
        return cls(kind, namespace, name)

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def __str__(self) -> str:
        return f"{self.kind} {self.key}"


def workload_of(pod: Pod) -> WorkloadName:
    """Return the object that makes the pod, as far as the pod itself shows. `Owners` knows what owns that."""
    metadata = pod.metadata
    controller = controller_of(pod)
    if controller is None:
        return WorkloadName("Pod", metadata.namespace, metadata.name)
    template_hash = metadata.labels.get(TEMPLATE_HASH) or metadata.labels.get(DETACHED)
    deployment = controller.name.removesuffix(f"-{template_hash}")
    if deployment != controller.name:
        return WorkloadName(DEPLOYMENTS.name, metadata.namespace, deployment)
    return WorkloadName(controller.kind, metadata.namespace, controller.name)
