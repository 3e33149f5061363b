"""The live objects of the kinds that a stack propagates. No Secret's values are read, and no environment value."""

from collections.abc import Iterable
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from slackwater.kube.object_kinds import kind_name, kind_named
from slackwater.kube.objects import PREFIX, Kind, LiveObject, Metadata, Object
from slackwater.kube.workloads import KEEP_KEYS, RETAIN_REPLICAS, TRACKING_KEYS, LiveWorkload

_READ_ANNOTATIONS = frozenset({RETAIN_REPLICAS, *TRACKING_KEYS, *KEEP_KEYS})
_LiveT = TypeVar("_LiveT", bound=LiveObject)


class Scope(NamedTuple):
    """What one list request covers."""

    api_version: str
    kind: str
    namespace: str = ""
    """Empty for the whole cluster."""

    @property
    def kind_name(self) -> str:
        return kind_name(self.api_version, self.kind)

    @property
    def view(self) -> type[LiveObject]:
        return LiveWorkload if kind_named(self.kind_name).counts else LiveObject


class Listing(Object):
    """The answer for one `Scope`. It is named after the kind, and has the scope's namespace."""

    version: str = ""
    """The API version that was asked for."""
    objects: tuple[LiveObject, ...] = ()
    workloads: tuple[LiveWorkload, ...] = ()
    """In place of `objects`, for a kind that keeps pods running."""
    is_served: bool = True
    fault: str = ""
    """Why it could not be read. Nothing is known of its objects then."""
    is_forbidden: bool = False
    """The fault is that the credentials may not list the kind."""
    is_partial: bool = False
    """Taken from a snapshot that does not say what it lists, and that has no object of the kind."""


LISTINGS = Kind(api_version=f"{PREFIX}v1", name="Listing", plural="listings", view=Listing)
"""No API server has this kind. It gives listings a place in a cluster's state, and so in snapshots."""


def listing_of(scope: Scope, objects: Iterable[LiveObject] = ()) -> Listing:
    metadata = Metadata(name=scope.kind_name, namespace=scope.namespace)
    read = list(map(_without_other_annotations, objects))
    return Listing(
        metadata=metadata,
        version=scope.api_version,
        objects=tuple(live for live in read if not isinstance(live, LiveWorkload)),
        workloads=tuple(live for live in read if isinstance(live, LiveWorkload)),
    )


def _without_other_annotations(live: _LiveT) -> _LiveT:
    """kubectl's last-applied annotation repeats a Secret's values."""
    annotations = live.metadata.annotations
    read = {key: value for key, value in annotations.items() if key.startswith(PREFIX) or key in _READ_ANNOTATIONS}
    return live if len(read) == len(annotations) else replace(live, metadata=replace(live.metadata, annotations=read))
