"""Reads Helm's hook annotations, and how far a hook's Job or Pod has come."""

from collections.abc import Mapping
from enum import StrEnum, auto
from typing import Any, NamedTuple

HOOK, WEIGHT = "helm.sh/hook", "helm.sh/hook-weight"


class Event(StrEnum):
    INSTALL = auto()
    UPGRADE = auto()


class Hook(NamedTuple):
    moments: frozenset[str]
    """Such as `pre-install`."""
    weight: int

    def is_for(self, event: Event) -> bool:
        return self.is_before(event) or f"post-{event}" in self.moments

    def is_before(self, event: Event) -> bool:
        return f"pre-{event}" in self.moments

    def moment(self, event: Event) -> str:
        """A hook that asks for both runs once, before the rest."""
        return f"{'pre' if self.is_before(event) else 'post'}-{event}"


def hook_of(manifest: Mapping[str, Any]) -> Hook | None:
    annotations = manifest.get("metadata", {}).get("annotations", {})
    if HOOK not in annotations:
        return None
    moments = frozenset(moment.strip().lower() for moment in annotations[HOOK].split(","))
    try:
        return Hook(moments, int(annotations.get(WEIGHT, 0)))
    except ValueError:
        # Helm reads such a weight as 0 too.
        return Hook(moments, 0)


class Progress(NamedTuple):
    has_succeeded: bool
    failure: str | None
    is_running: bool
    """A pod of it is at work, so deleting it would interrupt that."""


def progress_of(live: Mapping[str, Any]) -> Progress:
    """`live` is a Job or a Pod."""
    status = live.get("status", {})
    holding = {each["type"]: each for each in status.get("conditions", ()) if each["status"] == "True"}
    phase = status.get("phase")
    failed = holding.get("Failed", status if phase == "Failed" else None)
    return Progress(
        has_succeeded="Complete" in holding or phase == "Succeeded",
        failure=None if failed is None else failed.get("message") or failed.get("reason") or "its container failed",
        is_running=bool(status.get("ready")) or "Ready" in holding,
    )
