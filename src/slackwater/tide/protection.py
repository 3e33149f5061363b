"""What a pod's annotations, and `evictable` and `protected` in fleet.yaml, say about evicting it."""

from datetime import datetime

from slackwater.declaration.guard_rails import GuardRails
from slackwater.declaration.units import format_duration, parse_duration
from slackwater.kube.pods import DO_NOT_DISRUPT, SAFE_TO_EVICT, Pod


def protection(pod: Pod, rails: GuardRails, now: datetime) -> str | None:
    """Why the pod is protected, as the rest of a sentence that starts with its name."""
    notes = pod.metadata.annotations
    if (value := notes.get(SAFE_TO_EVICT)) in ("false", "on-completion"):
        return f'is annotated {SAFE_TO_EVICT}: "{value}"'
    if (value := notes.get(DO_NOT_DISRUPT)) == "true":
        return f'is annotated {DO_NOT_DISRUPT}: "true"'
    if value and (left := _seconds_protected(value, pod, now)) > 0:
        return f'is annotated {DO_NOT_DISRUPT}: "{value}", which has {format_duration(left)} to run'
    return "is listed under `protected`" if any(rule.covers(pod) for rule in rails.protected) else None


def is_evictable(pod: Pod, rails: GuardRails) -> bool:
    """Ask `protection` first, which wins."""
    return pod.metadata.annotations.get(SAFE_TO_EVICT) == "true" or any(rule.covers(pod) for rule in rails.evictable)


def _seconds_protected(duration: str, pod: Pod, now: datetime) -> float:
    try:
        return parse_duration(duration) - (now - (pod.status.start_time or now)).total_seconds()
    except ValueError:  # such as "false"
        return 0
