"""Reads KubeAdmiral's PropagationPolicy and ClusterPropagationPolicy manifests."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import msgspec

from slackwater.declaration.units import parse_duration
from slackwater.declaration.yaml.documents import Document, Fault, KeyPath
from slackwater.declaration.yaml.validation import find_faults, suggestion
from slackwater.kube.objects import PREFIX
from slackwater.kube.selectors import NodeSelectorTerm
from slackwater.kube.taints import Toleration
from slackwater.value import Value

FAILOVER_AFTER = f"{PREFIX}failover-after"
"""An annotation of the policy, whose spec thus stays valid for KubeAdmiral."""


class Preferences(Value, omit_defaults=True):
    weight: int | None = None
    min_replicas: int = 0
    max_replicas: int | None = None
    priority: int = 0
    """Under `maxClusters`, members with a higher one are chosen first."""


class AutoMigration(Value):
    after: float
    """The seconds for which a pod must have been unschedulable."""
    keep: bool
    """Leave the unschedulable replicas in their member, so that they take over again once they fit."""


class Policy(Value, omit_defaults=True):
    """A policy's spec. The name is left out, so that renaming a policy moves no replica."""

    divide: bool = True
    """Split the replicas. Otherwise each chosen member gets them all."""
    placement: dict[str, Preferences] = {}
    cluster_selector: dict[str, str] = {}
    cluster_affinity: tuple[NodeSelectorTerm, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    max_clusters: int | None = None
    avoid_disruption: bool = True
    auto_migration: AutoMigration | None = None
    failover_after: float | None = None
    """The seconds for which a member must have been unreachable."""


def read_policy(document: Document, *, members: Collection[str] | None) -> Policy:
    document = document.without_nulls()
    retired = _retired_keys(document.data.get("spec"))
    document.refuse((["spec", *path], f"KubeAdmiral has retired this key; {instead}") for path, instead in retired)
    document.refuse(find_faults(document.data, "propagation-policy"))
    spec, annotations = document.data["spec"], document.data["metadata"].get("annotations", {})
    faults = (*_unsupported(spec), *_placement_faults(spec, members), *affinity_faults(spec))
    document.refuse((["spec", *path], message) for path, message in faults)
    for key in (key for key in annotations if key.startswith(PREFIX) and key != FAILOVER_AFTER):
        raise document.error(["metadata", "annotations", key], f"unknown key; did you mean {FAILOVER_AFTER!r}?")
    fields = {
        **spec,
        "divide": spec["schedulingMode"] == "Divide",
        "placement": {entry["cluster"]: entry.get("preferences", {}) for entry in spec.get("placement", ())},
        "avoidDisruption": _avoids_disruption(spec),
        "autoMigration": _auto_migration(document, spec["autoMigration"]) if "autoMigration" in spec else None,
    }
    if FAILOVER_AFTER in annotations:
        fields["failoverAfter"] = _seconds(
            document, ["metadata", "annotations", FAILOVER_AFTER], annotations[FAILOVER_AFTER]
        )
    return msgspec.convert(fields, Policy, strict=False)


def _auto_migration(document: Document, written: Mapping[str, Any]) -> dict[str, Any]:
    path, wait = ["spec", "autoMigration", "when", "podUnschedulableFor"], written.get("when", {})
    after = _seconds(document, path, wait.get("podUnschedulableFor", "1m"))
    return {"after": after, "keep": written.get("keepUnschedulableReplicas", False)}


def _seconds(document: Document, path: KeyPath, written: str) -> float:
    try:
        return parse_duration(written)
    except ValueError as error:
        raise document.error(path, str(error)) from error


def _retired_keys(spec: object) -> Iterator[Fault]:
    """Find the keys of older KubeAdmiral releases. This runs before schema validation."""
    if not isinstance(spec, dict):
        return
    if "stickyCluster" in spec:
        yield ["stickyCluster"], "remove it: replicas stay where they are until the count or the policy changes"
    if "replicaRescheduling" in spec:
        yield ["replicaRescheduling"], "move it under `reschedulePolicy`"
    for index, entry in enumerate(placement if isinstance(placement := spec.get("placement"), list) else ()):
        if isinstance(entry, dict) and "clusterName" in entry:
            yield ["placement", index, "clusterName"], "rename it to `cluster`"


def _avoids_disruption(spec: Mapping[str, Any]) -> bool:
    return bool(spec.get("reschedulePolicy", {}).get("replicaRescheduling", {}).get("avoidDisruption", True))


def _unsupported(spec: Mapping[str, Any]) -> Iterator[Fault]:
    if spec.get("replicasStrategy", "Spread") != "Spread":
        yield ["replicasStrategy"], f"{spec['replicasStrategy']} is not supported; only Spread is"
    if spec.get("schedulingProfile"):
        yield ["schedulingProfile"], "is not supported; the filters and the weighing are fixed"
    rescheduling = spec.get("reschedulePolicy", {})
    if rescheduling.get("disableRescheduling"):
        yield ["reschedulePolicy", "disableRescheduling"], "is not supported; a split follows its declaration"
    for trigger, on in rescheduling.get("rescheduleWhen", {}).items():
        path = ["reschedulePolicy", "rescheduleWhen", trigger]
        if trigger == "policyContentChanged" and not on:
            yield path, "false is not supported; a split follows its policy"
        # With avoidDisruption, the other triggers would move nothing, so they are harmless.
        elif trigger != "policyContentChanged" and on and not _avoids_disruption(spec):
            yield path, "is not supported with avoidDisruption: false; `--rebalance` asks for a fresh split"


def _placement_faults(spec: Mapping[str, Any], members: Collection[str] | None) -> Iterator[Fault]:
    seen: set[str] = set()
    for index, entry in enumerate(spec.get("placement", ())):
        name, preferences = entry["cluster"], entry.get("preferences", {})
        if members is not None and name not in members:
            yield ["placement", index, "cluster"], f"no member {name!r} is declared; {suggestion(name, members)}"
        if name in seen:
            yield ["placement", index, "cluster"], f"the member {name!r} is listed twice"
        seen.add(name)
        least = preferences.get("minReplicas", 0)
        if least > (most := preferences.get("maxReplicas", least)):
            yield ["placement", index, "preferences", "minReplicas"], f"{least} is more than maxReplicas, {most}"


def affinity_faults(spec: Mapping[str, Any]) -> Iterator[Fault]:
    for index, term in enumerate(spec.get("clusterAffinity", ())):
        for field, requirements in term.items():
            for position, requirement in enumerate(requirements):
                if fault := _requirement_fault(requirement, is_field=field == "matchFields"):
                    yield ["clusterAffinity", index, field, position], fault


def _requirement_fault(requirement: Mapping[str, Any], *, is_field: bool) -> str | None:
    operator, values = requirement["operator"], requirement.get("values", [])
    if is_field and (requirement["key"] != "metadata.name" or operator not in ("In", "NotIn")):
        return "matchFields supports only metadata.name, with In or NotIn"
    if operator in ("In", "NotIn"):
        return None if values else f"{operator} needs at least one value"
    if operator in ("Gt", "Lt"):
        is_number = len(values) == 1 and values[0].removeprefix("-").isdecimal()
        return None if is_number else f"{operator} needs one value, a whole number in quotes"
    return f"{operator} takes no values" if values else None
