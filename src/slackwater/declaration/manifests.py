"""Checks one manifest of a workload file, and returns it in the form that is applied.

No message here shows a value of an environment variable, a ConfigMap or a Secret.
"""

import base64
import difflib
import re
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import lru_cache
from typing import Any

import msgspec

from slackwater.declaration.yaml.documents import Document, Fault, KeyPath
from slackwater.declaration.yaml.parse import Node
from slackwater.declaration.yaml.validation import find_faults, suggestion
from slackwater.kube.manifests import Manifest, PodReferences, Reference, containers_of, pod_template
from slackwater.kube.object_kinds import CLAIM, CRD, kind_name, kind_named, kind_of, row_of
from slackwater.kube.objects import PREFIX, without_nulls
from slackwater.kube.pods import PodSpec
from slackwater.kube.quantity import QuantityError, milli
from slackwater.kube.selectors import LabelSelector
from slackwater.kube.workloads import KUBEADMIRAL, TRACKING_KEYS

FOLLOWERS = f"{KUBEADMIRAL}followers"

_BOOKKEEPING = (
    *(PREFIX, "kubectl.kubernetes.io/last-applied-configuration", "deployment.kubernetes.io/", "pulumi.com/"),
    *("pv.kubernetes.io/", "volume.kubernetes.io/selected-node", "deprecated.daemonset.template.generation"),
)
# With these keys, KubeAdmiral would override the object's policy.
_UNSUPPORTED = {
    KUBEADMIRAL + name
    for name in (
        *("scheduling-mode", "sticky-cluster", "tolerations", "placements", "clusterSelector", "affinity"),
        *("maxClusters", "no-scheduling", "no-federated-resource", "dry-run", "follows-object"),
        *("migration-configuration", "centralized-hpa-enabled"),
    )
}
# Most Kubernetes releases add pod fields, so only likely typos of the fields that affect a split are rejected.
_POD_KEYS = ("initContainers", "nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "schedulerName")
_CONTAINER_KEYS = ("resources", "image", "ports", "restartPolicy")
_DNS_NAME = r"[a-z0-9]([-a-z0-9.]{0,251}[a-z0-9])?"
# These go into the paths of requests. A Role's name may have a colon, and a Secret's may not.
_FORMATS: dict[tuple[str, ...], tuple[re.Pattern[str], str]] = {
    ("apiVersion",): (re.compile(rf"({_DNS_NAME}/)?[a-z0-9]+"), "an API version, such as v1 or batch/v1"),
    ("kind",): (re.compile("[A-Z][A-Za-z0-9]*"), "a kind, such as ConfigMap"),
    ("metadata", "name"): (re.compile(r"(?!\.+$)[-\w.:@]{1,253}", re.ASCII), "a name of letters, digits and -_.:@"),
}
# Kubernetes asks of these kinds' names only that they can be a part of a path.
_FREELY_NAMED = (
    *("Role", "RoleBinding", "ClusterRole", "ClusterRoleBinding"),
    *("PodDisruptionBudget", "CertificateSigningRequest"),
)
_FREE_FORMATS = _FORMATS | {
    ("metadata", "name"): (re.compile(r"(?!\.\.?\Z)[^/%\x00-\x1f\x7f]+"), "a name without / or %"),
}
_DATA_FIELDS = {"Secret": ("data", "stringData"), "ConfigMap": ("data", "binaryData")}
_OTHER_FIELDS = {"Secret": ("type", "immutable"), "ConfigMap": ("immutable",)}
_CHART_VALUES = ("values", "valuesObject")
_TOKEN_TYPE = "kubernetes.io/service-account-token"
_ACCOUNT_UID = "kubernetes.io/service-account.uid"
_TOKEN_LABELS = ("kubernetes.io/legacy-token-last-used", "kubernetes.io/legacy-token-invalid-since")
# `$$` stands for a dollar sign, so `$$(NAME)` is no reference.
_VARIABLE_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
_NAMESPACE = re.compile("([a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?)?")
_SCOPES = ("Namespaced", "Cluster")
_TEXT = "must be text (put it in quotes)"
_JOB_LABELS = ("controller-uid", "batch.kubernetes.io/controller-uid", "job-name", "batch.kubernetes.io/job-name")


class _Follower(msgspec.Struct):
    kind: str
    name: str
    group: str = ""


def read_manifest(document: Document, *, namespace: str) -> Manifest:
    """Return the manifest with a namespace, and without status or what an API server has set."""
    document = replace(document, data=_with_nulls_read(document))
    written = document.data
    document.refuse(find_faults(written, "deployment") if _is_deployment(written) else _header_faults(written))
    document.refuse(content_faults(written))
    if "uid" in written["metadata"]:
        _drop_allocated_fields(written)
    if kind_of(written) == "Secret" and written.get("type") == _TOKEN_TYPE:
        _drop_issued_token(written)
    metadata = {"name": written["metadata"]["name"], "namespace": written["metadata"].get("namespace") or namespace}
    metadata |= document.metadata_to_apply(ignore=_BOOKKEEPING)
    # Those of an export were added by its own cluster's controllers.
    if "uid" not in written["metadata"] and (finalizers := written["metadata"].get("finalizers")):
        metadata["finalizers"] = finalizers
    return {key: value for key, value in written.items() if key != "status"} | {"metadata": metadata}


def content_faults(manifest: Manifest) -> Iterator[Fault]:
    """Also lists a pod's variables and ports once each, and writes its quantities as text.

    Server-side apply refuses an entry that is listed twice, and Pulumi would pass a number on as a float.
    """
    kind = kind_of(manifest)
    yield from _metadata_faults(manifest)
    if kind in _DATA_FIELDS:
        yield from _unknown_key_faults(manifest, kind)
        yield from _data_faults(manifest, encoded="data" if kind == "Secret" else "binaryData")
    if (template := row_of(manifest).template) is not None:
        yield from _pod_faults(manifest, (*template, "spec"))
    if kind == CRD and (not isinstance(spec := manifest.get("spec"), dict) or spec.get("scope") not in _SCOPES):
        yield ["spec", "scope"], f"must be {' or '.join(_SCOPES)}"
    if kind == "Deployment":
        yield from _selector_faults(manifest)


def references_of(manifest: Manifest) -> tuple[Reference, ...]:
    """Return what the manifest's pods need, and the followers that its annotation names."""
    if (template := pod_template(manifest)) is None:
        return ()
    needed = msgspec.convert(template["spec"], PodReferences).references()
    named = (Reference(kind=kind_name(f"{each.group}/", each.kind), name=each.name) for each in _followers(manifest))
    return tuple(dict.fromkeys([*needed, *named]))


def with_string_data_encoded(manifest: Manifest) -> Manifest:
    """The API server would move a Secret's `stringData` into `data`, where no edit or removal could be told."""
    if manifest["kind"] != "Secret" or "stringData" not in manifest:
        return manifest
    encoded = {key: base64.b64encode(value.encode()).decode() for key, value in manifest["stringData"].items()}
    rest = {key: value for key, value in manifest.items() if key != "stringData"}
    return rest | {"data": manifest.get("data", {}) | encoded}


def is_installed_by_helm(document: Document) -> bool:
    """`helm template` also prints a chart's tests, and the hooks that run when it is deleted or rolled back."""
    match document.data:
        case {"metadata": {"annotations": {"helm.sh/hook": str(events)}}}:
            return "install" in events.lower() or "upgrade" in events.lower()
    return True


def _with_nulls_read(document: Document) -> Any:
    """Return a copy without the keys whose value is null, but for those that mean something to Kubernetes."""
    written = document.data
    manifest = without_nulls(written)
    match manifest:
        case {"apiVersion": str(), "kind": str()}:
            kind = kind_of(manifest)
        case _:
            return manifest
    for field in _DATA_FIELDS.get(kind, ()):
        if isinstance(values := written.get(field), dict):
            manifest[field] = {key: "" if value is None else value for key, value in values.items()}
    if "." in kind:
        for field in manifest.keys() - {"metadata"}:
            part = document.part(field)
            manifest[field] = _with_intended_nulls(part.data, part.tree, in_values=False)
    return manifest


def _with_intended_nulls(data: Any, tree: Node | None, *, in_values: bool) -> Any:
    """A null may mean something in a custom object: in a chart's values, it removes a default.

    But server-side apply refuses one that the schema does not allow. So those that tools leave behind are dropped: a
    key with nothing after it, except among a chart's values, and Go's `creationTimestamp: null`.
    """
    nodes = {key: node for key, (_, node) in tree.children.items()} if tree else {}
    if isinstance(data, list):
        return [_with_intended_nulls(item, nodes.get(index), in_values=in_values) for index, item in enumerate(data)]
    if not isinstance(data, dict):
        return data
    kept = {}
    for key, value in data.items():
        node = nodes.get(key)
        if value is not None:
            kept[key] = _with_intended_nulls(value, node, in_values=in_values or key in _CHART_VALUES)
            continue
        is_blank = node is not None and not node.event.value
        if in_values or not (is_blank or key == "creationTimestamp"):
            kept[key] = None
    return kept


def _is_deployment(written: Any) -> bool:
    """Other groups have kinds of that name too. A missing or retired version is a fault of a Deployment."""
    return (
        isinstance(written, dict) and written.get("kind") == "Deployment" and "." not in str(written.get("apiVersion"))
    )


def _header_faults(written: Any) -> Iterator[Fault]:
    """No JSON Schema is used here: it would take longer than planning the object."""
    if not isinstance(written, dict) or "kind" not in written:
        yield (), "a workload file holds Kubernetes manifests, and this document has no kind"
        return
    if written["kind"] == "Kustomization" and "kustomize.config" in str(written.get("apiVersion")):
        yield ["kind"], "Slackwater does not run Kustomize; list a file with the output of `kubectl kustomize`"
        return
    metadata = written["metadata"] if isinstance(written.get("metadata"), dict) else {}
    formats = _FREE_FORMATS if written["kind"] in _FREELY_NAMED else _FORMATS
    for path, (pattern, expected) in formats.items():
        if (value := (metadata if len(path) > 1 else written).get(path[-1])) is None:
            yield path[:-1], f"the key {path[-1]!r} is missing"
        elif not (isinstance(value, str) and pattern.fullmatch(value)):
            yield path, f"must be {expected}, not {value!r}"
    if not (isinstance(namespace := metadata.get("namespace", ""), str) and _NAMESPACE.fullmatch(namespace)):
        yield ["metadata", "namespace"], "must be a name of up to 63 lower-case letters, digits and '-'"
    for field in ("labels", "annotations"):
        yield from _text_faults(metadata, ["metadata", field])


def _text_faults(parent: Mapping[str, Any], path: KeyPath) -> Iterator[Fault]:
    if not isinstance(mapping := parent.get(str(path[-1]), {}), dict):
        yield path, "must be a mapping"
    else:
        yield from (([*path, key], _TEXT) for key, value in mapping.items() if not isinstance(value, str))


def _metadata_faults(manifest: Manifest) -> Iterator[Fault]:
    for field in ("labels", "annotations"):
        for key, value in manifest["metadata"].get(field, {}).items():
            if key in _UNSUPPORTED:
                yield ["metadata", field, key], "is not supported; only the propagation policy decides where it goes"
            if key in TRACKING_KEYS and value != "false":
                yield (
                    ["metadata", field, key],
                    f"says that {TRACKING_KEYS[key]} manages this {manifest['kind']}; remove it",
                )
    try:
        if _followers(manifest) and row_of(manifest).template is None:
            yield ["metadata", "annotations", FOLLOWERS], "is not supported on a kind that runs no pod"
        if any(kind_named(each.kind).template is not None for each in _followers(manifest)):
            yield ["metadata", "annotations", FOLLOWERS], "a follower that runs pods is not supported"
    except msgspec.DecodeError:
        example = '[{"group": "networking.k8s.io", "kind": "Ingress", "name": "web"}]'
        yield ["metadata", "annotations", FOLLOWERS], f"must be a JSON list, such as {example}"


def _followers(manifest: Manifest) -> list[_Follower]:
    text = manifest["metadata"].get("annotations", {}).get(FOLLOWERS)
    return msgspec.json.decode(text, type=list[_Follower]) if text else []


def _unknown_key_faults(manifest: Manifest, kind: str) -> Iterator[Fault]:
    """The values under a key such as `stringdata` would not be known for secrets, and so not be hidden."""
    known = ("apiVersion", "kind", "metadata", *_DATA_FIELDS[kind], *_OTHER_FIELDS[kind])
    for key in manifest:
        if key not in known:
            yield [key], f"unknown key; {suggestion(key, known)}"


def _data_faults(manifest: Manifest, *, encoded: str) -> Iterator[Fault]:
    faults = [fault for field in ("data", "stringData", "binaryData") for fault in _text_faults(manifest, [field])]
    yield from faults
    for key, value in () if faults else manifest.get(encoded, {}).items():
        try:
            base64.b64decode(value.replace("\n", "").replace("\r", ""), validate=True)
        except ValueError:
            yield [encoded, key], "must be base64" + ("; plain text goes under stringData" if encoded == "data" else "")


def _selector_faults(manifest: Manifest) -> Iterator[Fault]:
    selector = msgspec.convert(manifest["spec"]["selector"], LabelSelector)
    if selector == LabelSelector():
        yield ["spec", "selector"], "is empty, so it would select every pod of the namespace"
    if not selector.matches(manifest["spec"]["template"].get("metadata", {}).get("labels", {})):
        yield ["spec", "selector"], "does not match the labels of the pod template"


def _pod_faults(manifest: Manifest, path: tuple[str, ...]) -> Iterator[Fault]:
    pod: Any = manifest
    for depth, step in enumerate(path):
        if not isinstance(pod := pod.get(step), dict):
            yield path[:depth], f"the key {step!r} is missing, or is not a mapping"
            return
    try:
        msgspec.convert(pod, PodReferences)
        msgspec.convert(pod, PodSpec)
    except msgspec.ValidationError as error:
        yield path, str(error)
        return
    yield from _typos(path, pod, _POD_KEYS)
    yield from _quantity_faults([*path, "overhead"], pod.get("overhead", {}))
    for where, owner in (((), pod), *containers_of(pod)):
        yield from _typos([*path, *where], owner, _CONTAINER_KEYS if where else ())
        for field in ("requests", "limits"):
            yield from _quantity_faults([*path, *where, "resources", field], owner.get("resources", {}).get(field, {}))
        for index, variable in enumerate(owner.get("env", ())):
            if not isinstance(variable.get("value", ""), str):
                yield [*path, *where, "env", index, "value"], _TEXT
    for where, container in containers_of(pod):
        yield from _merge_variables([*path, *where, "env"], container)
        yield from _merge_ports([*path, *where, "ports"], container)
    _merge_pod_lists(pod)


def _merge_variables(path: KeyPath, container: dict[str, Any]) -> Iterator[Fault]:
    """Keep the last definition of each variable, and let each `$(NAME)` mean what it did."""
    variables = container.get("env", ())
    if not all(isinstance(variable.get(key, ""), str) for variable in variables for key in ("name", "value")):
        return
    remaining = Counter(variable.get("name") for variable in variables)
    if len(remaining) == len(variables):
        return
    merged = []
    previous: dict[str, dict[str, Any]] = {}
    # What to write for a reference to a definition that a later one replaces.
    substitutes: dict[str, str] = {}
    renamed: set[str] = set()
    for index, written in enumerate(variables):
        name = written.get("name", "")
        if _is_optional(written) and previous.get(name, written) != written:
            message = "is listed twice, and its value depends on whether an optional key exists; list it once"
            yield [*path, index, "name"], message
        previous[name] = written
        variable = _with_references_replaced(written, substitutes)
        remaining[written.get("name")] -= 1
        if not remaining[written.get("name")]:
            substitutes.pop(name, None)
            merged.append(variable)
        elif "valueFrom" not in variable and "$" not in variable.get("value", ""):
            substitutes[name] = variable.get("value", "")
        else:
            # Only the kubelet knows this value, so it stays under another name.
            other_name = f"SLACKWATER_{index}_{name}"
            renamed.add(other_name)
            substitutes[name] = f"$({other_name})"
            merged.append(variable | {"name": other_name})
    container["env"] = _without_unused(merged, renamed)


def _is_optional(variable: Mapping[str, Any]) -> bool:
    sources = variable.get("valueFrom", {}).values()
    return any(isinstance(source, dict) and source.get("optional") for source in sources)


def _with_references_replaced(variable: dict[str, Any], substitutes: Mapping[str, str]) -> dict[str, Any]:
    if "value" not in variable:
        return variable
    value = _VARIABLE_REFERENCE.sub(lambda match: substitutes.get(match[1], match[0]), variable["value"])
    return variable | {"value": value}


def _without_unused(variables: list[dict[str, Any]], names: set[str]) -> list[dict[str, Any]]:
    """Drop those of `names` that no later variable refers to."""
    unused = set(names)
    kept = []
    for variable in reversed(variables):
        if variable.get("name") not in unused:
            unused.difference_update(_VARIABLE_REFERENCE.findall(variable.get("value", "")))
            kept.append(variable)
    return kept[::-1]


def _merge_ports(path: KeyPath, container: dict[str, Any]) -> Iterator[Fault]:
    merged: dict[str, dict[str, Any]] = {}
    for index, port in enumerate(container.get("ports", ())):
        number = f"{port.get('containerPort')}/{port.get('protocol') or 'TCP'}"
        first = merged.setdefault(number, dict(port))
        for field, value in port.items():
            if not first.get(field):
                first[field] = value
            elif value and value != first[field]:
                # A Service may refer to either name, so neither can be dropped.
                remedy = "server-side apply takes only one, so keep one, and refer to the port by that or by its number"
                yield [*path, index, field], f"the port {number} is listed with another {field} too; {remedy}"
    if merged:
        container["ports"] = list(merged.values())


def _merge_pod_lists(pod: dict[str, Any]) -> None:
    if secrets := pod.get("imagePullSecrets"):
        pod["imagePullSecrets"] = list({secret.get("name"): secret for secret in secrets}.values())
    if not isinstance(aliases := pod.get("hostAliases"), list):
        return
    hostnames: dict[str, list[Any]] = {}
    for alias in aliases:
        match alias:
            case {"ip": str(address), "hostnames": list(names), **rest} if not rest:
                hostnames.setdefault(address, []).extend(names)
            case _:
                return  # the API server judges it
    pod["hostAliases"] = [{"ip": address, "hostnames": names} for address, names in hostnames.items()]


def _typos(path: KeyPath, written: Mapping[str, Any], known: tuple[str, ...]) -> Iterator[Fault]:
    for key in written:
        if key not in known and (meant := _close_match(key, known)):
            yield [*path, key], f"unknown key; did you mean {meant!r}?"


@lru_cache(maxsize=1024)
def _close_match(key: str, known: tuple[str, ...]) -> str | None:
    return next(iter(difflib.get_close_matches(key, known, n=1, cutoff=0.85)), None)


def _quantity_faults(path: KeyPath, quantities: dict[str, Any]) -> Iterator[Fault]:
    for resource, quantity in quantities.items():
        try:
            if milli(quantity) < 0:
                yield [*path, resource], "must not be negative"
        except QuantityError as error:
            yield [*path, resource], str(error)
        quantities[resource] = str(quantity)


def _drop_issued_token(secret: Manifest) -> None:
    """Each member issues its own token, and deletes a Secret that has the uid of another cluster's account."""
    metadata = secret["metadata"]
    account_uid = metadata.get("annotations", {}).pop(_ACCOUNT_UID, None)
    if account_uid is None and "uid" not in metadata:
        return
    for label in _TOKEN_LABELS:
        metadata.get("labels", {}).pop(label, None)
    for field in _DATA_FIELDS["Secret"]:
        values = secret.pop(field, {})
        if kept := {key: value for key, value in values.items() if key not in ("token", "ca.crt", "namespace")}:
            secret[field] = kept


def _drop_allocated_fields(exported: Manifest) -> None:
    """Drop what the cluster that an object was exported from has allocated to it. No other cluster would take it."""
    kind, spec = kind_of(exported), exported.get("spec", {})
    if kind == "Service" and spec.get("clusterIP") != "None":
        for field in ("clusterIP", "clusterIPs", "healthCheckNodePort"):
            spec.pop(field, None)
    elif kind == CLAIM:
        spec.pop("volumeName", None)
    elif kind == "Job" and not spec.get("manualSelector"):
        spec.pop("selector", None)
        for label in _JOB_LABELS:
            spec["template"].get("metadata", {}).get("labels", {}).pop(label, None)
