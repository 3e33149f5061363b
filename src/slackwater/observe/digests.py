"""Keeps the digests of secret values out of saved snapshots, where anyone could test a guess against them.

A saved mark has the digest of its manifest without those values instead. Loading puts back that of the declaration,
so a change to secret values alone shows only against a base.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from slackwater.changes import digest
from slackwater.declaration.model import Declaration
from slackwater.federation.members.member import Member
from slackwater.federation.model.kinds import FEDERATED_CLUSTERS
from slackwater.federation.model.marks import OBJECT_MARK, ObjectMark, object_mark, read_mark
from slackwater.federation.model.outline import OUTLINE, without_hashes
from slackwater.federation.model.rendering import Rendering, Renderings
from slackwater.kube.listings import LISTINGS
from slackwater.kube.manifests import HIDDEN, conceal, pod_template
from slackwater.kube.object_kinds import KINDS, is_custom, kind_named
from slackwater.kube.objects import Kind, LiveObject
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
        may_hold_secrets = kind == "Secret" or kind_named(kind).template is not None or is_custom(version)
        if may_hold_secrets and (mark := read_mark(live)):
            annotations[mark.ANNOTATION] = _translated(mark, lambda private: public.get(private, _UNKNOWN))
        return replace(live, metadata=replace(live.metadata, annotations=annotations))

    return _edited(snapshot, edit)


def with_declared_digests(snapshot: Snapshot, *declarations: Declaration) -> Snapshot:
    """Where manifests differ only in secret values, the last declaration's are taken to have been applied."""
    renderings = (rendering for declaration in declarations for rendering in _renderings(declaration, snapshot))
    concealing = (rendering for rendering in renderings if _concealed(rendering.manifest) != rendering.manifest)
    if not (private := {shown: digest for rendering in concealing for digest, shown in _digests(rendering)}):
        return snapshot

    def edit(_version: str, _kind: str, live: LiveObject) -> LiveObject:
        if not ((mark := read_mark(live)) and mark.digest.startswith(_PUBLIC)):
            return live
        translated = {mark.ANNOTATION: _translated(mark, lambda shown: private.get(shown, shown))}
        return replace(live, metadata=replace(live.metadata, annotations=live.metadata.annotations | translated))

    return _edited(snapshot, edit)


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


def _edited(snapshot: Snapshot, edit: _Edit) -> Snapshot:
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
            for listing in state.all(LISTINGS)
        ]
        return state.replacing(objects)

    return Snapshot(
        clusters={name: edited(state) for name, state in snapshot.clusters.items()},
        departed={name: edited(state) for name, state in snapshot.departed.items()},
        host=snapshot.host,
        taken_at=snapshot.taken_at,
    )
