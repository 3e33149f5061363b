"""The live objects of the kinds that a stack propagates. Only their metadata is read, so never a Secret's values."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from slackwater.kube.manifests import kind_name
from slackwater.kube.objects import PREFIX, Kind, ManagedMetadata, Metadata, Object
from slackwater.kube.workloads import RETAIN_REPLICAS, TRACKING_KEYS

_READ_ANNOTATIONS = frozenset({RETAIN_REPLICAS, *TRACKING_KEYS})


class Scope(NamedTuple):
    """What one list request covers."""

    api_version: str
    kind: str
    namespace: str = ""
    """Empty for the whole cluster."""

    @property
    def kind_name(self) -> str:
        return kind_name(self.api_version, self.kind)


class LiveObject(Object):
    metadata: ManagedMetadata


class Listing(Object):
    """The answer for one `Scope`. It is named after the kind, and has the scope's namespace."""

    objects: tuple[LiveObject, ...] = ()
    is_served: bool = True
    fault: str = ""
    """Why it could not be read. Nothing is known of its objects then."""
    is_partial: bool = False
    """Taken from a snapshot that does not say what it lists, and that has no object of the kind."""


LISTINGS = Kind(api_version=f"{PREFIX}v1", name="Listing", plural="listings", view=Listing)
"""No API server has this kind. It gives listings a place in a cluster's state, and so in snapshots."""


def listing_of(scope: Scope, objects: Iterable[LiveObject] = ()) -> Listing:
    metadata = Metadata(name=scope.kind_name, namespace=scope.namespace)
    return Listing(metadata=metadata, objects=tuple(map(_without_other_annotations, objects)))


def _without_other_annotations(live: LiveObject) -> LiveObject:
    """kubectl's last-applied annotation repeats a Secret's values."""
    annotations = live.metadata.annotations
    read = {key: value for key, value in annotations.items() if key.startswith(PREFIX) or key in _READ_ANNOTATIONS}
    return live if len(read) == len(annotations) else LiveObject(metadata=replace(live.metadata, annotations=read))
