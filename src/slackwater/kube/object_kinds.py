"""The table of kinds: all that planners and writers know of a kind that a stack propagates."""

from collections.abc import Callable, Mapping
from functools import cache
from operator import attrgetter
from typing import Any, NamedTuple

from slackwater.kube.objects import Kind
from slackwater.kube.workloads import DEPLOYMENTS, LiveWorkload

CLAIM, CRD = "PersistentVolumeClaim", "CustomResourceDefinition"

_TEMPLATE = ("spec", "template")
_SELECTOR = ("spec.selector",)
_BUILT_IN_GROUPS = (
    *("admissionregistration", "apiextensions", "apiregistration", "certificates", "coordination", "discovery"),
    *("flowcontrol.apiserver", "networking", "node", "rbac.authorization", "resource", "scheduling", "storage"),
)


class Counts(NamedTuple):
    """Where a live controller says how many pods it wants, and how many are available."""

    wanted: Callable[[LiveWorkload], int] = attrgetter("spec.replicas")
    available: Callable[[LiveWorkload], int] = attrgetter("status.available_replicas")


class ObjectKind(NamedTuple):
    """The defaults are for a kind that is not in the table."""

    template: tuple[str, ...] | None = None
    """Where its pod template is."""
    version: str = "apps/v1"
    """The API version in which to look for what a pod template refers to."""
    pods: str | int = "replicas"
    """How many pods it starts at once, or the key of its spec that says so."""
    counts: Counts | None = None
    """Set if it keeps pods running. Only such an object is read beyond its metadata, and waited for."""
    is_divided: bool = False
    """A policy may divide its `spec.replicas` between members."""
    runs_once: bool = False
    is_kept: bool = False
    """Deleting it would delete data, or the other objects in it or of it. So it is only ever released."""
    acts_alone: bool = False
    """Copies in several members do not cooperate: each has its own data, or its own schedule."""
    immutable: tuple[str, ...] = ()
    routes: tuple[str, ...] = ()
    """The fields that say which pods get its traffic or its permissions."""
    read_as: Kind[Any] | None = None
    """Every plan reads this kind from the whole cluster, so it needs no listing."""


KINDS = {
    DEPLOYMENTS.name: ObjectKind(_TEMPLATE, counts=Counts(), is_divided=True, immutable=_SELECTOR, read_as=DEPLOYMENTS),
    "Rollout.argoproj.io": ObjectKind(_TEMPLATE, "argoproj.io/v1alpha1", counts=Counts(), is_divided=True),
    "StatefulSet": ObjectKind(
        _TEMPLATE,
        counts=Counts(),
        acts_alone=True,
        immutable=(*_SELECTOR, "spec.serviceName", "spec.podManagementPolicy", "spec.volumeClaimTemplates"),
    ),
    "DaemonSet": ObjectKind(
        _TEMPLATE,
        pods=0,
        counts=Counts(attrgetter("status.desired_number_scheduled"), attrgetter("status.number_available")),
        immutable=_SELECTOR,
    ),
    "ReplicaSet": ObjectKind(_TEMPLATE, counts=Counts(), immutable=_SELECTOR),
    "ReplicationController": ObjectKind(_TEMPLATE, "v1", counts=Counts()),
    "Job": ObjectKind(_TEMPLATE, "batch/v1", pods="parallelism", runs_once=True),
    "CronJob": ObjectKind(("spec", "jobTemplate", *_TEMPLATE), "batch/v1", pods=0, acts_alone=True),
    "Pod": ObjectKind((), "v1", pods=1, runs_once=True),
    CLAIM: ObjectKind(is_kept=True, immutable=("spec.storageClassName", "spec.accessModes", "spec.volumeMode")),
    CRD: ObjectKind(is_kept=True),
    "Namespace": ObjectKind(is_kept=True),
    "PersistentVolume": ObjectKind(is_kept=True),
    "RoleBinding": ObjectKind(immutable=("roleRef.kind", "roleRef.name"), routes=("subjects",)),
    "ClusterRoleBinding": ObjectKind(immutable=("roleRef.kind", "roleRef.name"), routes=("subjects",)),
    "Secret": ObjectKind(immutable=("type",)),
    "Service": ObjectKind(immutable=("spec.clusterIP",), routes=("spec.selector", "spec.ports")),
    "Ingress": ObjectKind(routes=("spec.rules", "spec.defaultBackend")),
    "HTTPRoute": ObjectKind(routes=("spec.rules",)),
    "GRPCRoute": ObjectKind(routes=("spec.rules",)),
    "APIService": ObjectKind(routes=("spec.service",)),
    "MutatingWebhookConfiguration": ObjectKind(routes=("webhooks",)),
    "ValidatingWebhookConfiguration": ObjectKind(routes=("webhooks",)),
    "StorageClass": ObjectKind(immutable=("provisioner", "parameters", "reclaimPolicy", "volumeBindingMode")),
    "PriorityClass": ObjectKind(immutable=("value", "preemptionPolicy")),
}
PLAIN = ObjectKind()

ASSUMED_KIND = DEPLOYMENTS.name
"""A workload that is named without a kind is of this one."""


def kind_named(kind: str) -> ObjectKind:
    return KINDS.get(kind, PLAIN)


@cache
def kind_name(api_version: str, kind: str) -> str:
    """Qualify a custom kind with its group, as in `Certificate.cert-manager.io`, since groups may share a kind."""
    group = api_version.rpartition("/")[0]
    return kind if "." not in group or group.endswith(".k8s.io") else f"{kind}.{group}"


@cache
def is_custom(api_version: str) -> bool:
    group = api_version.rpartition("/")[0]
    return "." in group and not (group.endswith(".k8s.io") and group.removesuffix(".k8s.io") in _BUILT_IN_GROUPS)


def kind_of(manifest: Mapping[str, Any]) -> str:
    return kind_name(manifest["apiVersion"], manifest["kind"])


def row_of(manifest: Mapping[str, Any]) -> ObjectKind:
    """A custom controller may take its template from another object. It is then a custom resource like any other."""
    kind = kind_of(manifest)
    row = KINDS.get(kind, PLAIN)
    if row.template and "." in kind and not (isinstance(spec := manifest.get("spec"), dict) and "template" in spec):
        return PLAIN
    return row


def object_key(kind: str, namespace: str, name: str) -> str:
    return f"{kind} {namespace}/{name}" if namespace else f"{kind} {name}"


def short_key(key: str) -> str:
    """Name a workload as reports do."""
    return key.removeprefix(f"{ASSUMED_KIND} ")
