"""Plan the TideNodePool object itself, its status and its CRD."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any

from slackwater.changes import Cause, Change, Target
from slackwater.declaration.pools import Pool
from slackwater.kube.marks import REVISION, Mark, next_revision
from slackwater.kube.objects import FIELD_MANAGER, PREFIX, Metadata
from slackwater.kube.state import ClusterState
from slackwater.kube.tide_pools import TIDE_POOL_CRDS, TIDE_POOLS, Definition, TideNodePool
from slackwater.tide.model.roles import Role
from slackwater.value import Value

MARK = f"{PREFIX}pool"
INCARNATION = f"{PREFIX}incarnation"
"""Changes only when the object has gone. Pulumi cannot update a missing object, so it must know to create one."""


class PoolMark(Mark):
    ANNOTATION = MARK

    stack: str
    digest: str
    created: bool
    """Slackwater created the object, and so deletes it when the pool leaves git."""


class PoolObjectPlan(Value):
    annotations: dict[str, str]
    """Ours, to apply with the manifest."""
    crd_annotations: dict[str, str] | None
    """`None` where the CRD is someone else's."""
    needs_status: bool
    changes: tuple[Change, ...]


def plan_pool_object(
    pool: Pool, state: ClusterState, roles: Mapping[str, Role], *, stack: str, now: datetime
) -> PoolObjectPlan:
    live = state.by_key(TIDE_POOLS).get(pool.name)
    applied = PoolMark.read(live) if live else None
    mark = PoolMark(stack=stack, digest=pool.digest, created=applied.created if applied else live is None)
    changes = list(_object_changes(pool, live, applied, mark))
    annotations = {
        MARK: mark.encode(),
        REVISION: next_revision(live.metadata if live else None, differs=bool(changes), now=now),
        INCARNATION: _incarnation(live.metadata if live else None, now),
    }
    status_changes = list(_status_changes(live, roles)) if live else []
    crd = next(iter(state.by_key(TIDE_POOL_CRDS).values()), None)
    ours = is_only_ours(crd) if crd else not state.all(TIDE_POOLS)
    crd_annotations = {INCARNATION: _incarnation(crd.metadata if crd else None, now)} if ours else None
    return PoolObjectPlan(
        annotations=annotations,
        crd_annotations=crd_annotations,
        needs_status=live is None or bool(status_changes),
        changes=(*changes, *status_changes),
    )


def pool_status(roles: Mapping[str, str]) -> dict[str, dict[str, list[str]]]:
    def having(*wanted: Role) -> list[str]:
        return sorted(node for node, role in roles.items() if role in wanted)

    return {
        "reserveNodes": {"onlineNodes": having(Role.RESERVE_ONLINE), "offlineNodes": having(Role.RESERVE_OFFLINE)},
        "tideNodes": {"nodes": having(Role.ONLINE, Role.OFFLINE)},
    }


def is_only_ours(crd: Definition) -> bool:
    """We installed the CRD, and nobody has applied theirs over it since."""
    return INCARNATION in crd.metadata.annotations and set(crd.metadata.managers_of("spec")) <= {FIELD_MANAGER}


def _incarnation(live: Metadata | None, now: datetime) -> str:
    return (live.annotations.get(INCARNATION) if live else None) or now.isoformat()


def _object_changes(
    pool: Pool, live: TideNodePool | None, applied: PoolMark | None, mark: PoolMark
) -> Iterator[Change]:
    if live is None:
        yield _change(pool.name, "object", None, "created", Cause.DECLARATION)
        return
    cause = Cause.EDIT if applied == mark else Cause.DECLARATION
    # Annotations are left out: snapshots do not keep those of other people.
    declared = {"metadata": {"labels": pool.manifest["metadata"].get("labels", {})}, "spec": pool.manifest["spec"]}
    found = list(_differences((), declared, {"metadata": {"labels": live.metadata.labels}, "spec": live.spec}))
    for path, old, new in found:
        editor = live.metadata.editor_of(*path) if cause is Cause.EDIT else None
        yield _change(pool.name, ".".join(path), old, new, cause, editor)
    if applied != mark and not found:
        yield _change(pool.name, "declaration", applied.digest if applied else None, mark.digest, cause)


def _differences(path: tuple[str, ...], declared: Any, live: Any) -> Iterator[tuple[tuple[str, ...], str | None, str]]:
    if isinstance(declared, dict):
        for key in sorted(declared):
            yield from _differences((*path, key), declared[key], live.get(key) if isinstance(live, dict) else None)
    elif declared != live:
        yield path, None if live is None else str(live), str(declared)


def _status_changes(live: TideNodePool, roles: Mapping[str, Role]) -> Iterator[Change]:
    for group, lists in pool_status(roles).items():
        for name, wanted in lists.items():
            listed = sorted((live.status.get(group) or {}).get(name) or ())
            if listed != wanted:
                old, new = f"{len(listed)} nodes", f"{len(wanted)} nodes"
                yield _change(live.name, f"{group}.{name}", old, new, Cause.DEMAND, target=Target.STATUS)


def _change(
    name: str, key: str, old: str | None, new: str, cause: Cause, by: str | None = None, target: Target = Target.FIELD
) -> Change:
    return Change(kind=TIDE_POOLS.name, name=name, target=target, key=key, old=old, new=new, cause=cause, manager=by)
