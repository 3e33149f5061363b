"""What the writers are to bring about. Goals are kept in Pulumi's state, so they hold no pods, times or reasons."""

from typing import Any

import msgspec


class Value(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """Part of a plan, which survives a round trip through JSON."""


class Resources(Value, frozen=True, kw_only=True):
    """A FederatedCluster's `status.resources`."""

    schedulable_nodes: int
    allocatable: dict[str, str]
    available: dict[str, str]


class MemberGoal(Value, frozen=True, kw_only=True):
    stack: str
    host: str
    """The host's kubeconfig context."""
    member: str
    labels: tuple[str, ...] = ()
    """The keys of the labels that are ours."""
    found: dict[str, str] = {}
    """What those labels and the plugins annotation held before we set them, to be put back."""
    ready: bool | None = None
    """`None` while KubeAdmiral's controller keeps the status up, which is then not ours to write."""
    resources: Resources | None = None
    pending: tuple[str, ...] = ()
    """The fields that need a write."""


class Split(Value, frozen=True, kw_only=True):
    """A decision on where a workload's replicas go. Members keep a copy, and the highest serial is the current one."""

    serial: int = 0
    total: int = 0
    basis: str = ""
    """A digest of the policy and the pod's requests."""
    shares: dict[str, int] = {}
    """For each member that is to have the Deployment."""
    receivers: dict[str, int] = {}
    """The members that grow while another shrinks, and what each had before."""
    adopted: tuple[str, ...] = ()
    """The members whose Deployment was there before us."""


class Step(Value, frozen=True, kw_only=True):
    """What needs a write in one member."""

    context: str
    deployment: bool = False
    note: bool = False
    """The copy of the split that a witness keeps."""


class WorkloadGoal(Value, frozen=True, kw_only=True):
    stack: str
    namespace: str
    name: str
    deployment: dict[str, Any] = {}
    """The manifest, without `spec.replicas`. Empty for a workload that has left git."""
    digest: str = ""
    adopt: bool = False
    replicas: dict[str, int] = {}
    """As a goal, the split's shares. As achieved, also what members still run for a receiver that is not ready."""
    split: Split = Split()
    witness: str | None = None
    """Where only one member has the Deployment, the other member that keeps a copy of the split."""
    contexts: dict[str, str] = {}
    pending: dict[str, Step] = {}

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"
