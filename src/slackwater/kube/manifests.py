"""What Slackwater knows of a manifest of any kind: its pods, its secrets, and what its pods refer to."""

import base64
import codecs
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from slackwater.kube.object_kinds import CLAIM, CRD, row_of
from slackwater.kube.objects import View
from slackwater.kube.pods import ClaimReference
from slackwater.value import Value

Manifest = dict[str, Any]

HIDDEN = "[secret]"
_SHORTEST_BARE_SECRET = 6
_NESTED = (dict, list, tuple)
_BACKSLASH_ESCAPE = re.compile(
    rb"\\u[dD][89abAB][0-9a-fA-F]{2}\\u[dD][c-fC-F][0-9a-fA-F]{2}"
    rb"|\\(u[0-9a-fA-F]{4}|U000[0-9a-fA-F]{5}|x[0-9a-fA-F]{2}|[abfnrtv\\/\"'])"
)
# As in a URL's path, in its query, and in Go's `[]byte{0x68, 0x69}`.
_BYTE_ESCAPES = (
    re.compile(rb"%([0-9a-fA-F]{2})"),
    re.compile(rb"%([0-9a-fA-F]{2})|\+"),
    re.compile(rb"0x([0-9a-f]{1,2})(?:, )?"),
)
# A server may quote a webhook's message, which quotes JSON.
_MOST_QUOTINGS = 3

FOLLOWER_VERSIONS = {
    **dict.fromkeys(("ConfigMap", "Secret", "ServiceAccount", CLAIM, "Service"), "v1"),
    "Ingress": "networking.k8s.io/v1",
}
"""The kinds that KubeAdmiral lets follow a workload."""
CLUSTER_SCOPED = frozenset(
    {
        *("APIService", "CSIDriver", "CSINode", "CertificateSigningRequest", "ClusterRole", "ClusterRoleBinding"),
        *("ClusterTrustBundle", CRD, "DeviceClass", "FlowSchema", "GatewayClass", "IPAddress", "IngressClass"),
        *("MutatingAdmissionPolicy", "MutatingAdmissionPolicyBinding", "MutatingWebhookConfiguration", "Namespace"),
        *("Node", "PersistentVolume", "PriorityClass", "PriorityLevelConfiguration", "ResourceSlice", "RuntimeClass"),
        *("ServiceCIDR", "StorageClass", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"),
        *("ValidatingWebhookConfiguration", "VolumeAttachment", "VolumeAttributesClass"),
    }
)
_CHECKSUM = re.compile(r"^[^=]*(checksum|hash|digest)[^=]*=|[0-9a-f]{32}", re.IGNORECASE)
# Kubernetes puts these in every namespace.
_EVERYWHERE = {("ServiceAccount", "default"), ("ConfigMap", "kube-root-ca.crt")}


def pod_template(manifest: Manifest) -> Manifest | None:
    if (path := row_of(manifest).template) is None:
        return None
    for step in path:
        manifest = manifest[step]
    return manifest


def containers_of(pod: Mapping[str, Any]) -> Iterator[tuple[tuple[str, int], dict[str, Any]]]:
    """Yield each container of a pod spec, with its path in the spec."""
    for field in ("initContainers", "containers"):
        yield from (((field, index), container) for index, container in enumerate(pod.get(field, ())))


def conceal(data: Any, secret: Callable[[Any], object]) -> Any:
    """Return `data` with each environment value, value of a Secret and checksum passed through `secret`."""
    if isinstance(data, list | tuple):
        return [conceal(item, secret) for item in data]
    if not isinstance(data, dict):
        return data
    concealed = {key: conceal(value, secret) if isinstance(value, _NESTED) else value for key, value in data.items()}
    if isinstance(variables := concealed.get("env"), list):
        concealed["env"] = [
            each | {"value": secret(each["value"])} if isinstance(each, dict) and "value" in each else each
            for each in variables
        ]
    # Charts put the hash of a Secret on their pods, and a guess can be tested against it.
    if isinstance(annotations := concealed.get("annotations"), dict):
        concealed["annotations"] = {
            key: secret(value) if value == HIDDEN or _CHECKSUM.search(f"{key}={value}") else value
            for key, value in annotations.items()
        }
    if data.get("kind") == "Secret" and isinstance(data.get("data"), dict):
        concealed["data"] = {key: secret(value) for key, value in data["data"].items()}
    return concealed


def without_secrets(message: str, holders: Iterable[object]) -> str:
    """Hide the concealed values of `holders` in a message. API servers and webhooks quote what they reject."""
    values: list[object] = []
    conceal(msgspec.to_builtins(list(holders)), values.append)
    forms = {form for value in values if isinstance(value, str) for form in _forms_of(value)}
    encoded = message.encode(errors="replace")
    spans = sorted(span for reading in _readings(encoded) for form in forms for span in reading.spans_of(form))
    parts: list[bytes] = []
    position = 0
    for start, end in spans:
        if start >= position:
            parts += [encoded[position:start], HIDDEN.encode()]
        position = max(position, end)
    return b"".join([*parts, encoded[position:]]).decode(errors="replace")


def _forms_of(value: str) -> set[bytes]:
    """Return the value as text and as base64, whole and line by line."""
    texts = {value.encode(errors="replace")}
    with suppress(ValueError):
        texts.add(base64.b64decode(value))
    forms = set(texts)
    for text in texts:
        for encoded in (base64.b64encode(text), base64.urlsafe_b64encode(text)):
            forms |= {encoded, encoded.rstrip(b"=")}
        forms.add(text.strip())
        lines = (line.strip() for line in text.splitlines())
        forms.update(line for line in lines if len(line) >= _SHORTEST_BARE_SECRET)
    return forms - {b""}


class _Reading(NamedTuple):
    """A message with some escapes undone. Servers differ in what they escape, but not in what an escape means."""

    text: bytes
    offsets: list[int]
    """Where in the message each byte of `text` starts, and then where the last one ends."""

    def unescaped(self, escape: re.Pattern[bytes], meaning: Callable[[re.Match[bytes]], bytes]) -> "_Reading":
        offsets: list[int] = []
        position = 0
        for match in escape.finditer(self.text):
            offsets += self.offsets[position : match.start()]
            offsets += [self.offsets[match.start()]] * len(meaning(match))
            position = match.end()
        return _Reading(escape.sub(meaning, self.text), offsets + self.offsets[position:])

    def spans_of(self, secret: bytes) -> Iterator[tuple[int, int]]:
        # A short value is more likely a common word than a secret, unless it is in quotes.
        quote = b'"' if len(secret) < _SHORTEST_BARE_SECRET else b""
        sought = quote + secret + quote
        found = self.text.find(sought)
        while found >= 0:
            start = found + len(quote)
            yield self.offsets[start], self.offsets[start + len(secret)]
            found = self.text.find(sought, start + len(secret))


def _readings(message: bytes) -> Iterable[_Reading]:
    unquoted = [_Reading(message, list(range(len(message) + 1)))]
    for _ in range(_MOST_QUOTINGS):
        unquoted.append(unquoted[-1].unescaped(_BACKSLASH_ESCAPE, _backslash_meaning))
    decoded = [reading.unescaped(escape, _byte_meaning) for reading in unquoted for escape in _BYTE_ESCAPES]
    return {reading.text: reading for reading in (*unquoted, *decoded)}.values()


def _backslash_meaning(match: re.Match[bytes]) -> bytes:
    if match[0] == rb"\/":
        return b"/"
    text = codecs.decode(match[0], "unicode_escape")
    if match[0].startswith(rb"\x"):
        return text.encode("latin-1")
    # JSON writes some characters as two halves.
    return text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").encode()


def _byte_meaning(match: re.Match[bytes]) -> bytes:
    return bytes([int(match[1], 16)]) if match[1] else b" "


class Reference(Value, order=True):
    """An object in the pod's own namespace."""

    kind: str
    name: str
    optional: bool = False


class _Named(View):
    name: str = ""
    optional: bool = False


class _VariableSource(View):
    config_map_key_ref: _Named | None = None
    secret_key_ref: _Named | None = None


class _Variable(View):
    value_from: _VariableSource | None = None


class _Variables(View):
    config_map_ref: _Named | None = None
    secret_ref: _Named | None = None


class _Container(View):
    env: tuple[_Variable, ...] = ()
    env_from: tuple[_Variables, ...] = ()


class _Projection(View):
    config_map: _Named | None = None
    secret: _Named | None = None


class _VolumeSource(View):
    """Each field is how some type of volume names what it needs."""

    secret_name: str = ""
    optional: bool = False
    secret_ref: _Named | None = None
    node_publish_secret_ref: _Named | None = None
    sources: tuple[_Projection, ...] = ()


class _Volume(View):
    config_map: _Named | None = None
    persistent_volume_claim: ClaimReference | None = None
    secret: _VolumeSource | None = None
    projected: _VolumeSource | None = None
    csi: _VolumeSource | None = None
    azure_file: _VolumeSource | None = None
    cephfs: _VolumeSource | None = None
    cinder: _VolumeSource | None = None
    flex_volume: _VolumeSource | None = None
    iscsi: _VolumeSource | None = None
    rbd: _VolumeSource | None = None


class PodReferences(View):
    """The fields of a pod spec that name other objects."""

    service_account_name: str = ""
    service_account: str = ""
    image_pull_secrets: tuple[_Named, ...] = ()
    containers: tuple[_Container, ...] = ()
    init_containers: tuple[_Container, ...] = ()
    volumes: tuple[_Volume, ...] = ()

    def references(self) -> tuple[Reference, ...]:
        optional: dict[tuple[str, str], bool] = {}
        for kind, named in self._named():
            if named and named.name:
                is_optional = named.optional or (kind, named.name) in _EVERYWHERE
                optional[kind, named.name] = is_optional and optional.get((kind, named.name), True)
        return tuple(Reference(kind=kind, name=name, optional=optional[kind, name]) for kind, name in sorted(optional))

    def _named(self) -> Iterator[tuple[str, _Named | None]]:
        yield "ServiceAccount", _Named(name=self.service_account_name or self.service_account)
        # A kubelet tries the pull without one that is missing, and charts name them just in case.
        yield from (("Secret", _Named(name=secret.name, optional=True)) for secret in self.image_pull_secrets)
        for container in (*self.init_containers, *self.containers):
            for variables in container.env_from:
                yield from (("ConfigMap", variables.config_map_ref), ("Secret", variables.secret_ref))
            for source in (each.value_from for each in container.env if each.value_from):
                yield from (("ConfigMap", source.config_map_key_ref), ("Secret", source.secret_key_ref))
        for volume in self.volumes:
            yield "ConfigMap", volume.config_map
            if claim := volume.persistent_volume_claim:
                yield CLAIM, _Named(name=claim.claim_name)
            for each in (getattr(volume, field) for field in volume.__struct_fields__):
                if isinstance(each, _VolumeSource):
                    yield "Secret", _Named(name=each.secret_name, optional=each.optional)
                    yield "Secret", each.secret_ref or each.node_publish_secret_ref
                    for projection in each.sources:
                        yield from (("ConfigMap", projection.config_map), ("Secret", projection.secret))
