"""Reads koordlet's NodeMetrics. The status is decoded lazily, so that a malformed one affects only its node."""

from datetime import datetime
from typing import Annotated, Any, TypeVar

import msgspec

from slackwater.kube.objects import Kind, Object, View
from slackwater.kube.quantity import Amounts, Quantities, from_milli, milli

RESOURCES = ("cpu", "memory")

_ABSENT = msgspec.Raw(b"null")
_PartT = TypeVar("_PartT")


class _Status(View):
    update_time: msgspec.Raw = _ABSENT
    node_metric: msgspec.Raw = _ABSENT
    prod_reclaimable_metric: msgspec.Raw = _ABSENT
    host_application_metric: msgspec.Raw = _ABSENT


class NodeMetric(Object):
    status: _Status | list[Any] | str | float | bool | None = None


NODE_METRICS = Kind(
    api_version="slo.koordinator.sh/v1alpha1", name="NodeMetric", plural="nodemetrics", view=NodeMetric, custom=True
)


class _Usage(View):
    resources: Quantities | None = None


class _NodeUsage(View):
    node_usage: _Usage | None = None
    system_usage: _Usage | None = None


class _Reclaimable(View):
    resource: _Usage | None = None


class _HostApplication(View):
    priority: str | None = None
    usage: _Usage | None = None


_TIME = msgspec.json.Decoder[datetime | None](Annotated[datetime, msgspec.Meta(tz=True)] | None)
_NODE_USAGE = msgspec.json.Decoder[_NodeUsage | None](_NodeUsage | None)
_RECLAIMABLE = msgspec.json.Decoder[_Reclaimable | None](_Reclaimable | None)
_HOST_APPLICATIONS = msgspec.json.Decoder[list[_HostApplication] | None](list[_HostApplication] | None)


class Reading(msgspec.Struct, frozen=True, kw_only=True):
    updated: datetime | None
    reclaimable: Amounts
    node_usage: Amounts
    system_usage: Amounts  # Includes the host applications of Prod priority.
    room: Amounts = {}  # The most that can be offered without causing evictions. Koordlet sets no such bound.
    production_peak: Amounts = {}  # If set, all that is left beside this counts, whether or not pods request it.


def read_metric(metric: NodeMetric) -> Reading:
    """Raise `ValueError`, with a message for the user, if the object is malformed."""
    status = _Status() if metric.status is None else metric.status
    if not isinstance(status, _Status):
        raise ValueError("status is not a mapping")
    usage = _decode(_NODE_USAGE, status.node_metric, "nodeMetric") or _NodeUsage()
    reclaimable = _decode(_RECLAIMABLE, status.prod_reclaimable_metric, "prodReclaimableMetric") or _Reclaimable()
    applications = _decode(_HOST_APPLICATIONS, status.host_application_metric, "hostApplicationMetric") or []
    system = [_used(usage.system_usage), *(_used(each.usage) for each in applications if each.priority == "koord-prod")]
    return Reading(
        updated=_decode(_TIME, status.update_time, "updateTime"),
        reclaimable=cpu_and_memory(reclaimable.resource.resources if reclaimable.resource else None),
        node_usage=_used(usage.node_usage),
        system_usage={resource: sum(part.get(resource, 0) for part in system) for resource in RESOURCES},
    )


def cpu_and_memory(quantities: Quantities | None) -> Amounts:
    found = quantities or {}
    return {name: from_milli(name, milli(found[name])) for name in RESOURCES if name in found}


def _used(usage: _Usage | None) -> Amounts:
    used = cpu_and_memory(usage.resources if usage else None)
    if min(used.values(), default=0) < 0:
        raise ValueError("it reports a negative usage")
    return used


def _decode(decoder: msgspec.json.Decoder[_PartT], part: msgspec.Raw, field: str) -> _PartT:
    try:
        return decoder.decode(part)
    except msgspec.DecodeError as error:
        raise ValueError(f"status.{field}: {error}") from error
