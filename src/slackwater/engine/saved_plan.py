"""A plan in a file, between `plan --out` and `apply`."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from slackwater.changes import digest
from slackwater.declaration.model import Declaration
from slackwater.errors import SlackwaterError
from slackwater.plan.model import Plan

_VERSION = 1


class _Header(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal["slackwater-plan"]
    version: int


class SavedPlan(_Header, frozen=True, kw_only=True):
    overrides: dict[Literal["enable_katalyst_support", "cluster_health_check_period"], bool | float]
    """The flags that it was planned with, which count as part of its declaration."""
    digests: dict[str, str]
    """Of each part of the declaration, so that a refusal can name the one that changed."""
    plan: Plan
    """Without the Deployments' manifests, which hold environment values."""
    deletions: tuple[str, ...] = ()
    """What Pulumi's preview showed that it would delete."""

    def unreviewed(self, deletions: Iterable[str]) -> list[str]:
        shown = "which Pulumi's preview did not show when the plan was saved"
        return [f"it would delete {each}, {shown}" for each in deletions if each not in self.deletions]

    def rejoined(self, declaration: Declaration) -> Plan:
        """The whole plan again. Only for the declaration that it was made from."""
        return _with_manifests(self.plan, {workload.key: workload.manifest for workload in declaration.workloads})


def save_plan(
    path: Path, plan: Plan, declaration: Declaration, *, overrides: dict[Any, Any], deletions: Iterable[str]
) -> None:
    saved = SavedPlan(
        format="slackwater-plan",
        version=_VERSION,
        overrides=overrides,
        digests=declaration_digests(declaration),
        plan=_with_manifests(plan, {}),
        deletions=tuple(deletions),
    )
    path.write_bytes(msgspec.json.encode(saved) + b"\n")


def load_plan(path: Path) -> SavedPlan:
    content = path.read_bytes()
    try:
        if (version := msgspec.json.decode(content, type=_Header).version) != _VERSION:
            raise SlackwaterError(f"{path} is a plan of format {version}, which needs a newer Slackwater")
        return msgspec.json.decode(content, type=SavedPlan)
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise SlackwaterError(f"{path}:1: not a plan saved by `slackwater plan --out`: {error}") from error


def declaration_digests(declaration: Declaration) -> dict[str, str]:
    settings = (declaration.host_context, declaration.enable_katalyst_support, declaration.cluster_health_check_period)
    return {
        "the fleet's settings": digest(settings),
        **{f"observeOnly for {part}": "on" for part in declaration.observe_only},
        **{f"the cluster {cluster.name}": digest(cluster) for cluster in declaration.clusters},
        **{f"the workload {workload.key}": digest(workload) for workload in declaration.workloads},
    }


def _with_manifests(plan: Plan, manifests: dict[str, dict[str, Any]]) -> Plan:
    workloads = {
        key: replace(workload, goal=replace(workload.goal, deployment=manifests.get(key, {})))
        for key, workload in plan.workloads.items()
    }
    return replace(plan, workloads=workloads)
