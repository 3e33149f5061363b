"""Reads Deployment manifests, and joins each to the propagation policy that its label names."""

import difflib
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import msgspec

from slackwater.declaration.propagation import Policy, read_policy
from slackwater.declaration.yaml.documents import Document, KeyPath
from slackwater.declaration.yaml.validation import suggestion, validate
from slackwater.kube.objects import PREFIX
from slackwater.kube.pods import PodSpec
from slackwater.kube.quantity import QuantityError, milli
from slackwater.kube.selectors import LabelSelector
from slackwater.kube.workloads import KUBEADMIRAL, TRACKING_KEYS
from slackwater.value import Value

_POLICY_LABELS = {
    "PropagationPolicy": f"{KUBEADMIRAL}propagation-policy-name",
    "ClusterPropagationPolicy": f"{KUBEADMIRAL}cluster-propagation-policy-name",
}
_BOOKKEEPING = (PREFIX, "kubectl.kubernetes.io/last-applied-configuration", "deployment.kubernetes.io/", "pulumi.com/")
# With these keys, KubeAdmiral would override the Deployment's policy.
_UNSUPPORTED = {
    KUBEADMIRAL + name
    for name in (
        *("scheduling-mode", "sticky-cluster", "tolerations", "placements", "clusterSelector", "affinity"),
        *("maxClusters", "no-scheduling", "no-federated-resource", "dry-run", "follows-object", "followers"),
        *("migration-configuration", "override-policy-name", "cluster-override-policy-name"),
    )
}
_POD = ("spec", "template", "spec")
# Most Kubernetes releases add pod fields, so only likely typos of the fields that affect a split are rejected.
_POD_KEYS = ("initContainers", "nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "schedulerName")
_CONTAINER_KEYS = ("resources", "image", "ports", "restartPolicy")


_Identity = tuple[str, str, str]
"""Kind, namespace and name."""


class Workload(Value):
    namespace: str
    name: str
    replicas: int | None
    """None if the manifest gives no count. The live count is then kept."""
    policy: Policy
    manifest: dict[str, Any]
    """The Deployment to apply. It has no `spec.replicas`, which differs from member to member."""
    adopt: bool = False
    """Take over a Deployment of this name that already exists in a member."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


def read_workloads(
    documents: Sequence[Document], *, members: Collection[str] | None, adopt: Collection[str]
) -> tuple[Workload, ...]:
    """Return the workloads sorted by key. With `members=None`, a placement may name any member."""
    declared: dict[_Identity, Document] = {}
    policies: dict[_Identity, Policy] = {}
    deployments: list[tuple[Document, dict[str, Any]]] = []
    for document in documents:
        if document.kind == "Deployment":
            deployments.append((document, _read_deployment(document)))
        elif document.kind in _POLICY_LABELS:
            policy = read_policy(document, members=members)
            policies[_identity(document)] = policy
        else:
            raise document.wrong_kind("a workload file holds Deployments and their policies")
        if (identity := _identity(document)) in declared:
            message = f"the {document.kind} {identity[2]!r} is already declared at {declared[identity].location()}"
            raise document.error(["metadata", "name"], message)
        declared[identity] = document
    workloads = (_workload(document, manifest, policies, adopt) for document, manifest in deployments)
    return tuple(sorted(workloads, key=lambda workload: workload.key))


def _identity(document: Document) -> _Identity:
    kind, metadata = document.data["kind"], document.data["metadata"]
    return kind, _scope(kind, metadata.get("namespace") or "default"), metadata["name"]


def _scope(kind: str, namespace: str) -> str:
    return "" if kind == "ClusterPropagationPolicy" else namespace


def _workload(
    document: Document, manifest: dict[str, Any], policies: Mapping[_Identity, Policy], adopt: Collection[str]
) -> Workload:
    namespace, name = manifest["metadata"]["namespace"], manifest["metadata"]["name"]
    return Workload(
        namespace=namespace,
        name=name,
        replicas=int(manifest["spec"]["replicas"]) if "replicas" in manifest["spec"] else None,
        policy=_policy_of(document, manifest["metadata"], policies),
        manifest=manifest | {"spec": {key: value for key, value in manifest["spec"].items() if key != "replicas"}},
        adopt=f"{namespace}/{name}" in adopt,
    )


def _policy_of(document: Document, metadata: Mapping[str, Any], policies: Mapping[_Identity, Policy]) -> Policy:
    # As in KubeAdmiral, the namespaced policy wins where both labels are set.
    for kind, label in _POLICY_LABELS.items():
        if (name := metadata.get("labels", {}).get(label)) is None:
            continue
        scope = _scope(kind, metadata["namespace"])
        if (kind, scope, name) in policies:
            return policies[kind, scope, name]
        known = [identity[2] for identity in policies if identity[:2] == (kind, scope)]
        where = f" in the namespace {scope!r}" if scope else ""
        message = f"no {kind} {name!r} is declared{where}; {suggestion(name, known)}"
        raise document.error(["metadata", "labels", label], message)
    message = f"the Deployment {metadata['name']!r} has no policy; name one in the label "
    raise document.error(["metadata", "labels"], message + " or ".join(_POLICY_LABELS.values()))


def _read_deployment(document: Document) -> dict[str, Any]:
    """Return the manifest with an explicit namespace, and without status or server-set metadata."""
    document = document.without_nulls()
    validate(document, "deployment")
    manifest = document.data
    pod = manifest["spec"]["template"]["spec"]
    for path, message in (*_metadata_faults(manifest["metadata"]), *_pod_faults(pod), *_selector_faults(manifest)):
        raise document.error(path, message)
    _write_quantities_as_text(document, pod)
    try:
        msgspec.convert(pod, PodSpec)
    except msgspec.ValidationError as error:
        raise document.error(_POD, str(error)) from error
    metadata = {"name": manifest["metadata"]["name"], "namespace": manifest["metadata"].get("namespace") or "default"}
    metadata |= document.metadata_to_apply(ignore=_BOOKKEEPING)
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": manifest["spec"]}


def _metadata_faults(metadata: Mapping[str, Any]) -> Iterator[tuple[KeyPath, str]]:
    for field in ("labels", "annotations"):
        for key, value in metadata.get(field, {}).items():
            if key in _UNSUPPORTED:
                yield ["metadata", field, key], "is not supported; only the propagation policy decides the split"
            if key in TRACKING_KEYS and value != "false":
                yield ["metadata", field, key], f"says that {TRACKING_KEYS[key]} manages this Deployment; remove it"


def _selector_faults(manifest: Mapping[str, Any]) -> Iterator[tuple[KeyPath, str]]:
    selector = msgspec.convert(manifest["spec"]["selector"], LabelSelector)
    if selector == LabelSelector():
        yield ["spec", "selector"], "is empty, so it would select every pod of the namespace"
    if not selector.matches(manifest["spec"]["template"].get("metadata", {}).get("labels", {})):
        yield ["spec", "selector"], "does not match the labels of the pod template"


def _pod_faults(pod: Mapping[str, Any]) -> Iterator[tuple[KeyPath, str]]:
    yield from _typos(_POD, pod, _POD_KEYS)
    for path, container in _containers(pod):
        yield from _typos(path, container, _CONTAINER_KEYS)
        # A schema error would show the value, which may be a secret.
        for index, variable in enumerate(container.get("env", ())):
            if not isinstance(variable.get("value", ""), str):
                yield [*path, "env", index, "value"], "must be text (put it in quotes)"


def _typos(path: KeyPath, written: Mapping[str, Any], known: tuple[str, ...]) -> Iterator[tuple[KeyPath, str]]:
    for key in written:
        if key not in known and (close := difflib.get_close_matches(key, known, n=1, cutoff=0.85)):
            yield [*path, key], f"unknown key; did you mean {close[0]!r}?"


def _containers(pod: Mapping[str, Any]) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    for field in ("initContainers", "containers"):
        yield from (([*_POD, field, index], container) for index, container in enumerate(pod.get(field, ())))


def _write_quantities_as_text(document: Document, pod: dict[str, Any]) -> None:
    resource_lists: list[tuple[KeyPath, dict[str, Any]]] = [([*_POD, "overhead"], pod.get("overhead", {}))]
    for path, owner in ((_POD, pod), *_containers(pod)):
        for field in ("requests", "limits"):
            resource_lists.append(([*path, "resources", field], owner.get("resources", {}).get(field, {})))
    for path, quantities in resource_lists:
        for resource, quantity in quantities.items():
            try:
                if milli(quantity) < 0:
                    raise document.error([*path, resource], "must not be negative")
            except QuantityError as error:
                raise document.error([*path, resource], str(error)) from error
            quantities[resource] = str(quantity)
