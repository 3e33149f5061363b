"""The base of all typed views of Kubernetes objects.

A view names only the fields that Slackwater reads. Decoding skips the rest, which makes reading fast and keeps anything
secret out of snapshots.
"""

from dataclasses import dataclass
from datetime import datetime
from typing import Annotated, Any, Generic, TypeVar
from urllib.parse import quote

import msgspec

from slackwater.value import Value

FIELD_MANAGER = "slackwater"
PREFIX = "slackwater.dev/"
"""Starts every annotation, label and taint key that is Slackwater's own."""

_ID_LENGTH = 8

Time = Annotated[datetime, msgspec.Meta(tz=True)]


class View(Value, omit_defaults=True, gc=False):
    """Part of a Kubernetes object."""


class Owner(View):
    api_version: str = ""
    kind: str = ""
    name: str = ""
    uid: str = ""
    controller: bool = False
    block_owner_deletion: bool = False


class Metadata(View):
    name: str
    namespace: str = ""
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    deletion_timestamp: Time | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    finalizers: tuple[str, ...] = ()
    owner_references: tuple[Owner, ...] = ()

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}" if self.namespace else self.name

    @property
    def controller(self) -> Owner | None:
        # Planners ask this of every workload many times, and a loop takes a third as long as a generator.
        for owner in self.owner_references:
            if owner.controller:
                return owner
        return None


class ManagedFields(View):
    manager: str = ""
    operation: str = ""
    subresource: str = ""
    time: Time | None = None
    fields_v1: msgspec.Raw = msgspec.Raw(b"{}")
    """Left undecoded: it is large and seldom needed."""

    def fields(self) -> dict[str, Any]:
        return msgspec.json.decode(self.fields_v1, type=dict[str, Any])


class ManagedMetadata(Metadata):
    """Metadata with managedFields, for the kinds that Slackwater writes."""

    managed_fields: tuple[ManagedFields, ...] = ()

    def managers_of(self, *path: str) -> list[str]:
        """The field managers that own the field at `path`, such as `("metadata", "labels", "zone")`."""
        return [entry.manager for entry in self.managed_fields if _has_path(entry.fields(), path)]

    def editor_of(self, *path: str) -> str | None:
        """Return another manager of the field. A deleted field has no manager, so its editor is unknown."""
        return next((manager for manager in self.managers_of(*path) if manager != FIELD_MANAGER), None)


def _has_path(fields: dict[str, Any], path: tuple[str, ...]) -> bool:
    return not path or (f"f:{path[0]}" in fields and _has_path(fields[f"f:{path[0]}"], path[1:]))


class DatedMetadata(ManagedMetadata):
    creation_timestamp: str = ""
    """In UTC and in whole seconds, so two of these compare as text."""


class Condition(View):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: Time | None = None


class Object(View):
    metadata: Metadata

    @property
    def name(self) -> str:
        return self.metadata.name

    @property
    def key(self) -> str:
        return self.metadata.key


class LiveObject(Object):
    """An object of any kind that a stack propagates."""

    metadata: DatedMetadata


ObjectT = TypeVar("ObjectT", bound=Object)


@dataclass(frozen=True, kw_only=True)
class Kind(Generic[ObjectT]):
    """Where the objects of one kind are served, and the view that they are read into."""

    api_version: str
    name: str
    plural: str
    view: type[ObjectT]
    custom: bool = False
    """Served by a CRD, so a cluster may lack it. For any other kind, a 404 is an error and never an empty list."""
    field_selector: str = ""
    label_selector: str = ""
    """The two selectors narrow a live read to the objects that matter."""
    annotations: tuple[str, ...] = ()
    """Foreign annotations that planners read. Snapshots keep only these and ours: others can hold secrets."""
    namespace: str = ""
    """Narrows a live read to one namespace, for credentials that may read no other."""
    metadata_only: bool = False
    """The API server sends nothing but each object's metadata."""

    @property
    def group(self) -> str:
        return self.api_version.rpartition("/")[0]

    def media_type(self, *, of_list: bool = False) -> str:
        partial = f";as=PartialObjectMetadata{'List' if of_list else ''};g=meta.k8s.io;v=v1,application/json"
        return f"application/json{partial if self.metadata_only else ''}"

    def path(self, name: str = "", *, namespace: str = "", subresource: str = "") -> str:
        root = f"/apis/{self.api_version}" if self.group else f"/api/{self.api_version}"
        namespace = namespace or self.namespace
        scope = f"namespaces/{namespace}" if namespace else ""
        # The name of a role or a binding may have a space, a question mark or the like.
        segment = quote(name, safe=":@")
        return "/".join(part for part in (root, scope, self.plural, segment, subresource) if part)


NAMESPACES = Kind(api_version="v1", name="Namespace", plural="namespaces", view=Object)


def cluster_id(kube_system: Object) -> str:
    return kube_system.metadata.uid[:_ID_LENGTH]


def without_nulls(data: Any) -> Any:
    """Drop keys whose value is null, which Kubernetes treats as absent."""
    if isinstance(data, dict):
        return {key: without_nulls(value) for key, value in data.items() if value is not None}
    return [without_nulls(item) for item in data] if isinstance(data, list) else data
