"""Typed values that every planner returns: the fields that it would write, and the objects that it must not.

Code decides by these values and never by their text, which is in `report/messages.py`.
"""

import hashlib
from enum import StrEnum, auto

import msgspec


class Cause(StrEnum):
    EDIT = "edit"
    """Someone else changed a field that we had applied."""
    DECLARATION = "declaration"
    """Git asks for something that has not been applied."""
    DEMAND = "demand"
    """Pods, nodes or metrics have moved."""


class Target(StrEnum):
    """The part of an object that a `Change` writes. The change's `key` says which label, pod, resource or path."""

    FIELD = auto()
    STATUS = auto()
    LABEL = auto()
    ANNOTATION = auto()
    TAINT = auto()
    POD = auto()
    MARK = auto()
    """Only a node's role mark, which no pod notices."""
    MID = auto()
    """A Mid resource in both capacity and allocatable. The next two are for a node where those differ."""
    MID_CAPACITY = auto()
    MID_ALLOCATABLE = auto()
    REPLICAS = auto()
    MIGRATED_REPLICAS = auto()
    """A count that falls only as replicas become available in other members."""
    OWNER = auto()
    SPLIT = auto()
    OBJECT = auto()
    """A whole propagated object, which is created or deleted."""
    HOOK = auto()
    """A run of one of Helm's hooks. The old value says whether its last run is deleted first."""


class Change(msgspec.Struct, frozen=True, kw_only=True):
    """One field of one live object that differs from the plan. `None` stands for absent."""

    kind: str
    name: str
    target: Target
    key: str = ""
    old: str | None
    new: str | None
    cause: Cause
    manager: str | None = None
    """The field manager that made an edit, if managedFields names one."""


class Conflict(StrEnum):
    """Who else writes an object."""

    KATALYST_RUNS_POOL = auto()
    # Three signs that Katalyst's controller would claim the pool.
    KATALYST_POD = auto()
    KATALYST_FINALIZER = auto()
    KATALYST_LEASE = auto()
    POOL_STACK = auto()
    MID_STACK = auto()
    # Three conflicts with koord-manager.
    MID_OWNED = auto()
    MID_REWRITTEN = auto()
    MID_DELETED = auto()
    # Three conflicts over a propagated object, whatever its kind.
    DEPLOYMENT_STACK = auto()
    DEPLOYMENT_RECONCILER = auto()
    DEPLOYMENT_NOT_ADOPTED = auto()


class Refusal(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Why Slackwater leaves an object alone: two writers would fight over it."""

    conflict: Conflict
    other: str = ""
    """The other stack or reconciler, or the pod, pool or Lease that shows Katalyst's controller."""
    member: str = ""
    workload: str = ""
    controllers: tuple[str, ...] = ()
    """The `--controllers` of katalyst-controller, if its pod was found."""


def digest(declared: object) -> str:
    """Hash part of a declaration, so that a mark on an object can say what it was applied from."""
    return hashlib.sha256(msgspec.json.encode(declared, order="sorted")).hexdigest()[:16]
