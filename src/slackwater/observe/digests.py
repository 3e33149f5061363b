"""Keeps the digests of secret values out of saved snapshots, where anyone could test a guess against them.

A saved mark has the digest of its manifest without those values instead. Loading puts back that of the declaration,
so a change to secret values alone shows only against a base.
"""

from collections.abc import Callable, Iterator, Mapping
from functools import cache
from typing import Any

from msgspec.structs import replace

from slackwater.changes import digest
from slackwater.declaration.model import Declaration
from slackwater.federation.members.member import Member
from slackwater.federation.model.kinds import FEDERATED_CLUSTERS
from slackwater.federation.model.marks import OBJECT_MARK, WORKLOAD_MARK, ObjectMark, object_mark, read_mark
from slackwater.federation.model.outline import OUTLINE, without_hashes
from slackwater.federation.model.rendering import Rendering, Renderings
from slackwater.kube.listings import LISTINGS
from slackwater.kube.manifests import HIDDEN, conceal, pod_template
from slackwater.kube.object_kinds import KINDS, is_custom, kind_named
from slackwater.kube.objects import Kind, LiveObject, Metadata, Object
from slackwater.kube.pods import PODS
from slackwater.kube.state import ClusterState, Snapshot, Unreachable

_PUBLIC = "~"
_UNKNOWN = "unknown"

_Edit = Callable[[str, str, Any], Any]
"""Takes an object's API version, its kind and the object."""


def with_public_digests(snapshot: Snapshot, declaration: Declaration) -> Snapshot:
    public = {
        private: shown for rendering in _renderings(declaration, snapshot) for private, shown in _digests(rendering)
    }

    def edit(version: str, kind: str, live: LiveObject) -> LiveObject:
        annotations = dict(live.metadata.annotations)
        if OUTLINE in annotations:
            annotations[OUTLINE] = without_hashes(annotations[OUTLINE])
        if _may_hold_secrets(version, kind) and (mark := read_mark(live)):
            annotations[mark.ANNOTATION] = _translated(mark, lambda private: public.get(private, _UNKNOWN))
        return replace(live, metadata=replace(live.metadata, annotations=annotations))

    return _edited(snapshot, edit)


def with_declared_digests(snapshot: Snapshot, *declarations: Declaration) -> Snapshot:
    """Where manifests differ only in secret values, the last declaration's are taken to have been applied."""
    renderings = (rendering for declaration in declarations for rendering in _renderings(declaration, snapshot))
    if not (private := {shown: digest for each in renderings for digest, shown in _digests(each) if shown != digest}):
        return snapshot

    # An object's copies mostly have the same mark.
    @cache
    def restored(name: str, text: str) -> str:
        mark = read_mark(Object(metadata=Metadata(name="", annotations={name: text})))
        return _translated(mark, lambda shown: private.get(shown, shown)) if mark else text

    def edit(_version: str, _kind: str, live: LiveObject) -> LiveObject:
        annotations = live.metadata.annotations
        name = WORKLOAD_MARK if WORKLOAD_MARK in annotations else OBJECT_MARK
        if f'"{_PUBLIC}' not in (text := annotations.get(name, "")):
            return live
        return replace(live, metadata=replace(live.metadata, annotations=annotations | {name: restored(name, text)}))

    return _edited(snapshot, edit, is_wanted=_may_hold_secrets)


def _may_hold_secrets(version: str, kind: str) -> bool:
    return kind == "Secret" or kind_named(kind).template is not None or is_custom(version)


def _renderings(declaration: Declaration, snapshot: Snapshot) -> Iterator[Rendering]:
    federated = snapshot.reachable_host.by_key(FEDERATED_CLUSTERS) if snapshot.reachable_host else {}
    members = (
        Member(
            cluster=cluster,
            state=ClusterState({}),
            unreachable=None,
            summary=None,
            federated=federated.get(cluster.name),
        )
        for cluster in declaration.clusters
    )
    labels = {member.name: member.labels for member in members}
    for declared in declaration.objects:
        if _may_hold_secrets(declared.manifest["apiVersion"], declared.kind):
            yield from Renderings(declared, labels, stack=declaration.stack).all


def _digests(rendering: Rendering) -> Iterator[tuple[str, str]]:
    """Yield each digest of the object's mark, with the one that may be shown for it."""
    mark = object_mark(rendering.declared.key, rendering.manifest, rendering.digest, stack=rendering.stack)
    concealed = _concealed(rendering.manifest)
    has_secrets = concealed != rendering.manifest
    yield mark.digest, _PUBLIC + digest(concealed) if has_secrets else mark.digest
    if mark.template:
        yield mark.template, _PUBLIC + digest([pod_template(concealed)]) if has_secrets else mark.template


def _concealed(manifest: Mapping[str, Any]) -> Any:
    return conceal(manifest, lambda _: HIDDEN)


def _translated(mark: ObjectMark, translate: Callable[[str], str]) -> str:
    return replace(mark, digest=translate(mark.digest), template=mark.template and translate(mark.template)).encode()


def _edited(snapshot: Snapshot, edit: _Edit, *, is_wanted: Callable[[str, str], bool] = lambda *_: True) -> Snapshot:
    def edited(state: ClusterState | Unreachable) -> ClusterState | Unreachable:
        if isinstance(state, Unreachable):
            return state
        objects: dict[Kind[Any], list[Any]] = {
            kind: [edit(kind.api_version, kind.name, live) for live in found]
            for kind, found in state.objects.items()
            if kind.name in KINDS and kind is not PODS
        }
        # There may be millions of pods, and only one that is declared by itself has a mark.
        if any(OBJECT_MARK in pod.metadata.annotations for pod in state.all(PODS)):
            objects[PODS] = [edit(PODS.api_version, PODS.name, pod) for pod in state.all(PODS)]
        objects[LISTINGS] = [
            replace(
                listing,
                objects=tuple(edit(listing.version, listing.name, live) for live in listing.objects),
                workloads=tuple(edit(listing.version, listing.name, live) for live in listing.workloads),
            )
            if is_wanted(listing.version, listing.name)
            else listing
            for listing in state.all(LISTINGS)
        ]
        return state.replacing(objects)

    return Snapshot(
        clusters={name: edited(state) for name, state in snapshot.clusters.items()},
        departed={name: edited(state) for name, state in snapshot.departed.items()},
        host=snapshot.host,
        taken_at=snapshot.taken_at,
    )
