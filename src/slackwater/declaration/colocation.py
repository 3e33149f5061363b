"""Reads the Mid settings from Koordinator's `slo-controller-config` ConfigMap."""

from collections.abc import Mapping
from enum import StrEnum
from functools import cache
from typing import Any

import msgspec

from slackwater.declaration.yaml.documents import Document
from slackwater.declaration.yaml.embedded_json import read_embedded_json
from slackwater.declaration.yaml.validation import SCHEMAS, validate
from slackwater.kube.selectors import LabelSelector
from slackwater.value import Value

_KEY = "colocation-config"
DEFAULT_EVICTION_PERCENT = 85


class MidSource(StrEnum):
    """Where the nodes' usage and the predicted peaks come from."""

    KOORDLET = "koordlet"
    PROMETHEUS = "prometheus"


class Strategy(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """The settings in force for one node."""

    enable: bool = False
    cpu_cap_percent: int = msgspec.field(name="midCPUThresholdPercent", default=100)
    memory_cap_percent: int = msgspec.field(name="midMemoryThresholdPercent", default=100)
    unallocated_percent: int = msgspec.field(name="midUnallocatedPercent", default=0)
    mode: str = msgspec.field(name="midReclaimMode", default="")
    static_cpu_percent: int = msgspec.field(name="midStaticCPUReservedPercent", default=0)
    static_memory_percent: int = msgspec.field(name="midStaticMemoryReservedPercent", default=0)
    degrade_minutes: int = msgspec.field(name="degradeTimeMinutes", default=15)
    diff_threshold: float = msgspec.field(name="resourceDiffThreshold", default=0.1)

    @property
    def static(self) -> bool:
        return self.mode == "static"

    def cap_percent(self, resource: str) -> int:
        return self.cpu_cap_percent if resource == "cpu" else self.memory_cap_percent

    def cap(self, resource: str, capacity: int) -> int:
        return capacity * self.cap_percent(resource) // 100

    def overridden(self, written: Mapping[str, Any]) -> "Strategy":
        """Return a copy with validated settings, under Koordinator's names, applied on top."""
        # JSON Schema accepts 50.0 as an integer, so the conversion cannot be strict.
        return msgspec.convert(msgspec.to_builtins(self) | dict(written), Strategy, strict=False)


class NodeConfig(msgspec.Struct, frozen=True, kw_only=True):
    name: str = ""
    selector: LabelSelector | None = None
    """Without one, the entry matches no node."""
    strategy: Strategy = Strategy()
    """The cluster's values with this entry's on top."""


class Colocation(Value):
    strategy: Strategy = Strategy()
    node_configs: tuple[NodeConfig, ...] = ()


def read_colocation(document: Document) -> Colocation:
    document = document.without_nulls()
    validate(document, "slo-controller-config")
    if not document.data.get("data", {}).get(_KEY, "").strip():
        return Colocation()
    settings = read_embedded_json(document, "data", _KEY).without_nulls()
    validate(settings, _KEY)
    strategy = Strategy().overridden(settings.data)
    node_configs = tuple(
        NodeConfig(
            name=entry.get("name", ""),
            selector=msgspec.convert(entry.get("nodeSelector"), LabelSelector | None),
            strategy=strategy.overridden(entry),
        )
        for entry in settings.data.get("nodeConfigs", ())
    )
    return Colocation(strategy=strategy, node_configs=node_configs)


@cache
def setting_names() -> tuple[str, ...]:
    """Return all of Koordinator's per-node keys, including those unrelated to Mid."""
    keys = msgspec.json.decode((SCHEMAS / f"{_KEY}.json").read_bytes())["properties"]
    return tuple(key for key in keys if key != "nodeConfigs")
