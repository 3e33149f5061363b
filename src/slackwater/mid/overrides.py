"""Per-node settings, from nodeConfigs, annotations and labels. An unreadable one is skipped with a warning."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec

from slackwater.declaration.colocation import Colocation, Strategy, setting_names
from slackwater.declaration.yaml.validation import find_fault, suggestion
from slackwater.kube.nodes import RESERVATION, UNREADABLE, Node, read_reservation
from slackwater.kube.quantity import Amounts
from slackwater.mid.node_metrics import RESOURCES

STRATEGY = "node.koordinator.sh/colocation-strategy"
_RATIOS = {
    "node.koordinator.sh/mid-static-cpu-reserved-ratio": "midStaticCPUReservedPercent",
    "node.koordinator.sh/mid-static-memory-reserved-ratio": "midStaticMemoryReservedPercent",
}


@dataclass(frozen=True, kw_only=True)
class Overrides:
    settings: dict[str, Any]
    reservation: Amounts
    skipped: tuple[str, ...]

    def over(self, declared: Strategy) -> Strategy:
        return declared.overridden(self.settings) if self.settings else declared


_NONE = Overrides(settings={}, reservation={}, skipped=())


def declared_for(node: Node, colocation: Colocation) -> tuple[Strategy, str]:
    """Return git's settings for a node, and where they are declared."""
    if colocation.strategy.enable:
        for index, entry in enumerate(colocation.node_configs):
            if entry.selector and entry.selector.matches(node.metadata.labels):
                return entry.strategy, f"nodeConfigs[{index}]" + (f" ({entry.name})" if entry.name else "")
    return colocation.strategy, "the cluster's values"


def read_overrides(node: Node) -> Overrides:
    labels, annotations = node.metadata.labels, node.metadata.annotations
    if not (STRATEGY in annotations or RESERVATION in annotations or any(map(labels.__contains__, _RATIOS))):
        return _NONE
    settings, skipped = _read_strategy(annotations.get(STRATEGY, "{}"))
    for label in filter(labels.__contains__, _RATIOS):
        try:
            settings = settings | {_RATIOS[label]: _percent(labels[label])}
        except ValueError:
            skipped += (f"the label {label} is skipped: {labels[label]!r} is not a fraction, such as 0.25",)
    reservation: Amounts = {}
    try:
        reserved = read_reservation(annotations).amounts()
        reservation = {name: amount for name, amount in reserved.items() if name in RESOURCES}
    except UNREADABLE as error:
        skipped += (f"the annotation {RESERVATION} is unreadable, and is skipped: {error}",)
    return Overrides(settings=settings, reservation=reservation, skipped=skipped)


@lru_cache(maxsize=1024)
def _read_strategy(text: str) -> tuple[dict[str, Any], tuple[str, ...]]:
    unreadable = f"the annotation {STRATEGY} is unreadable, and is skipped"
    try:
        written = msgspec.json.decode(text, type=dict[str, Any])
    except (msgspec.DecodeError, RecursionError) as error:
        return {}, (f"{unreadable}: {error}",)
    # Like Koordinator, ignore case and unknown keys. Rejecting the whole annotation for a typo could drop an opt-out.
    known = {name.lower(): name for name in setting_names()}
    settings = {
        known[key.lower()]: value for key, value in written.items() if key.lower() in known and value is not None
    }
    if fault := find_fault(settings, "colocation-config"):
        return {}, (f"{unreadable}: {fault[0][-1]} {fault[1]}",)
    return settings, tuple(
        f"the unknown key {key!r} in the annotation {STRATEGY} is skipped; {suggestion(key, known.values())}"
        for key in sorted(written)
        if key.lower() not in known
    )


def _percent(ratio: str) -> int:
    fraction = float(ratio)
    if not 0 <= fraction < math.inf:
        raise ValueError(ratio)
    # Truncate in floating point to match Koordinator, where 0.29 is 28%.
    return int(min(fraction, 1) * 100)
