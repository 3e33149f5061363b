"""Deployment manifests, made ready to apply."""

import difflib
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec

from slackwater.declaration.documents import Document, KeyPath
from slackwater.declaration.validation import validate
from slackwater.kube.objects import PREFIX
from slackwater.kube.pods import PodSpec
from slackwater.kube.quantity import QuantityError, milli
from slackwater.kube.selectors import LabelSelector
from slackwater.kube.workloads import KUBEADMIRAL, TRACKING_KEYS

_BOOKKEEPING = (PREFIX, "kubectl.kubernetes.io/last-applied-configuration", "deployment.kubernetes.io/", "pulumi.com/")
# With these, KubeAdmiral would place or change the Deployment otherwise than its policy says.
_UNSUPPORTED = {
    KUBEADMIRAL + name
    for name in (
        *("scheduling-mode", "sticky-cluster", "tolerations", "placements", "clusterSelector", "affinity"),
        *("maxClusters", "no-scheduling", "no-federated-resource", "dry-run", "follows-object", "followers"),
        *("migration-configuration", "override-policy-name", "cluster-override-policy-name"),
    )
}
_POD = ("spec", "template", "spec")
# Kubernetes adds keys to pods in most releases, so only a near miss of one that decides a split is refused.
_POD_KEYS = ("initContainers", "nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "schedulerName")
_CONTAINER_KEYS = ("resources", "image", "ports", "restartPolicy")


def read_deployment(document: Document) -> dict[str, Any]:
    """The manifest with its namespace, and without status or anything else that the server keeps."""
    document = document.without_nulls()
    validate(document, "deployment")
    manifest = document.data
    for path, message in (*_metadata_faults(manifest["metadata"]), *_pod_faults(document), *_selector_faults(manifest)):
        raise document.error(path, message)
    _write_quantities_as_text(document)
    try:
        msgspec.convert(document.part(*_POD).data, PodSpec)
    except msgspec.ValidationError as error:
        raise document.error(_POD, str(error)) from error
    metadata = {"name": manifest["metadata"]["name"], "namespace": manifest["metadata"].get("namespace") or "default"}
    for field in ("labels", "annotations"):
        written = manifest["metadata"].get(field, {})
        if kept := {key: value for key, value in written.items() if not key.startswith(_BOOKKEEPING)}:
            metadata[field] = kept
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


def _pod_faults(document: Document) -> Iterator[tuple[KeyPath, str]]:
    yield from _near_misses(_POD, document.part(*_POD).data, _POD_KEYS)
    for path, container in _containers(document):
        yield from _near_misses(path, container, _CONTAINER_KEYS)
        # Not left to the schema, whose message would show the value.
        for index, variable in enumerate(container.get("env", ())):
            if not isinstance(variable.get("value", ""), str):
                yield [*path, "env", index, "value"], "must be text (put it in quotes)"


def _near_misses(path: KeyPath, written: Mapping[str, Any], known: tuple[str, ...]) -> Iterator[tuple[KeyPath, str]]:
    for key in written:
        if key not in known and (close := difflib.get_close_matches(key, known, n=1, cutoff=0.85)):
            yield [*path, key], f"unknown key; did you mean {close[0]!r}?"


def _containers(document: Document) -> Iterator[tuple[KeyPath, dict[str, Any]]]:
    pod = document.part(*_POD).data
    for field in ("initContainers", "containers"):
        yield from (([*_POD, field, index], container) for index, container in enumerate(pod.get(field, ())))


def _write_quantities_as_text(document: Document) -> None:
    pod = document.part(*_POD).data
    lists: list[tuple[KeyPath, dict[str, Any]]] = [([*_POD, "overhead"], pod.get("overhead", {}))]
    for path, holder in ((_POD, pod), *_containers(document)):
        lists += [
            ([*path, "resources", field], holder.get("resources", {}).get(field, {}))
            for field in ("requests", "limits")
        ]
    for path, quantities in lists:
        for resource, quantity in quantities.items():
            try:
                if milli(quantity) < 0:
                    raise document.error([*path, resource], "must not be negative")
            except QuantityError as error:
                raise document.error([*path, resource], str(error)) from error
            quantities[resource] = str(quantity)
