"""Saves and loads the plan file that `plan --out` writes and `apply` reads."""

import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from slackwater.changes import Target, digest
from slackwater.declaration.model import Cluster, Declaration
from slackwater.declaration.workloads import Workload
from slackwater.errors import SlackwaterError
from slackwater.federation.model.marks import manifest_digest
from slackwater.federation.model.plan import Variant
from slackwater.federation.model.rendering import render
from slackwater.kube.manifests import Manifest
from slackwater.plan.model import Plan
from slackwater.report.messages import field_name
from slackwater.tide.model.plan import Action, PoolPlan

_VERSION = 1
# The first releases saved a change's `field` as text, without `target` and `key`. These patterns read that text.
_SAVED_FIELDS = {
    Target.STATUS: r"status\.(.*)",
    Target.LABEL: "label (.*)",
    Target.ANNOTATION: "annotation (.*)",
    Target.TAINT: "taint (.*)",
    Target.POD: "pod (.*)",
    Target.MARK: "mark()",
    Target.MID: "(kubernetes.io/mid-[a-z]+)",
    Target.MID_CAPACITY: "(.*) in capacity",
    Target.MID_ALLOCATABLE: "(.*) in allocatable",
    Target.REPLICAS: "replicas()",
    Target.MIGRATED_REPLICAS: "replicas, as others become available()",
    Target.OWNER: "owner()",
    Target.SPLIT: "recorded split()",
    Target.FIELD: "(?s)(.*)",
}


class _Header(msgspec.Struct, frozen=True, kw_only=True):
    format: Literal["slackwater-plan"]
    version: int


class SavedPlan(_Header, frozen=True, kw_only=True):
    overrides: dict[Literal["enable_katalyst_support", "cluster_health_check_period"], bool | float]
    """The flags that it was planned with, which count as part of its declaration."""
    digests: dict[str, str]
    """A digest of each part of the declaration, so that an error can name the part that changed."""
    plan: Plan
    """The plan without its manifests, which hold environment values and Secrets."""
    deletions: tuple[str, ...] = ()
    """What Pulumi's preview showed that it would delete."""

    def unreviewed(self, deletions: Iterable[str]) -> list[str]:
        shown = "which Pulumi's preview did not show when the plan was saved"
        return [f"it would delete {each}, {shown}" for each in deletions if each not in self.deletions]

    def rejoined(self, declaration: Declaration) -> Plan:
        """Return the plan with its manifests. `declaration` must be the one that it was made from."""
        declared = {each.key: each for each in (*declaration.workloads, *declaration.objects)}

        def manifest(key: str, rules: tuple[int, ...]) -> Manifest:
            return render(declared[key], rules, stack=declaration.stack).manifest if key in declared else {}

        return _with_manifests(self.plan, manifest)


def save_plan(
    path: Path, plan: Plan, declaration: Declaration, *, overrides: dict[Any, Any], deletions: Iterable[str]
) -> None:
    saved = SavedPlan(
        format="slackwater-plan",
        version=_VERSION,
        overrides=overrides,
        digests=declaration_digests(declaration),
        # `apply` judges the plan again, by the policy of that day.
        plan=_with_manifests(replace(plan, violations=()), lambda key, rules: {}),
        deletions=tuple(deletions),
    )
    content = msgspec.json.decode(msgspec.json.encode(saved))
    for change in _changes_in(content):
        change["field"] = field_name(change["target"], change["key"])
    path.write_bytes(msgspec.json.encode(content) + b"\n")


def load_plan(path: Path) -> SavedPlan:
    content = path.read_bytes()
    try:
        if (version := msgspec.json.decode(content, type=_Header).version) != _VERSION:
            raise SlackwaterError(f"{path} is a plan of format {version}, which needs a newer Slackwater")
        saved = msgspec.convert(_upgraded(msgspec.json.decode(content)), SavedPlan)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise SlackwaterError(f"{path}:1: not a plan saved by `slackwater plan --out`: {error}") from error
    clusters = {
        name: replace(cluster, pools={key: _with_victims(pool) for key, pool in cluster.pools.items()})
        for name, cluster in saved.plan.clusters.items()
    }
    return replace(saved, plan=replace(saved.plan, clusters=clusters))


def _with_victims(pool: PoolPlan) -> PoolPlan:
    """A plan whose steps name no victims has them in its moves."""
    evicts = {move.node: tuple(move.evicts) for move in pool.moves}
    steps = tuple(
        replace(step, victims=evicts.get(step.node, ())) if step.action in (Action.RECLAIM, Action.DRAIN) else step
        for step in pool.goal.pending
    )
    return replace(pool, goal=replace(pool.goal, pending=steps))


def _upgraded(content: dict[str, Any]) -> dict[str, Any]:
    for change in (each for each in _changes_in(content) if "target" not in each):
        matches = ((target, re.fullmatch(each, str(change.get("field")))) for target, each in _SAVED_FIELDS.items())
        change["target"], change["key"] = next((target, match[1]) for target, match in matches if match)
    if isinstance(plan := content.get("plan"), dict):
        plan["violations"] = []
    return content


def _changes_in(content: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for key, value in content.items():
        if isinstance(value, dict):
            yield from _changes_in(value)
        elif key == "changes" and isinstance(value, list):
            yield from (change for change in value if isinstance(change, dict))


def declaration_digests(declaration: Declaration) -> dict[str, str]:
    settings = (declaration.host_context, declaration.enable_katalyst_support, declaration.cluster_health_check_period)
    return {
        "the fleet's settings": digest(settings),
        **{f"observeOnly for {part}": "on" for part in declaration.observe_only},
        **{f"the cluster {cluster.name}": _cluster_digest(cluster) for cluster in declaration.clusters},
        **{
            f"the workload {workload.key}": _workload_digest(workload, declaration.stack)
            for workload in declaration.workloads
        },
        **{
            f"the {each.key}": manifest_digest(msgspec.to_builtins(each), stack=declaration.stack)
            for each in declaration.objects
        },
    }


def _cluster_digest(cluster: Cluster) -> str:
    """Leave out where the history is read, unless Mid comes from there: a saved plan's moves do not depend on it."""
    left_out = () if cluster.has_mid_from_prometheus else ("prometheus", "midSource", "midEvictionPercent")
    return digest({key: value for key, value in msgspec.to_builtins(cluster).items() if key not in left_out})


def _workload_digest(workload: Workload, stack: str) -> str:
    """Its references follow from its manifest. Without overrides, the digest is the one of format version 1."""
    fields = {key: value for key, value in msgspec.to_builtins(workload).items() if key != "references"}
    if workload.overrides:
        return manifest_digest(fields, stack=stack)
    return digest({key: value for key, value in fields.items() if key not in ("overrides", "leads")})


def _with_manifests(plan: Plan, manifest: Callable[[str, tuple[int, ...]], Manifest]) -> Plan:
    """`manifest` takes a key, and the override rules to apply."""

    def variants(key: str, saved: tuple[Variant, ...] | None) -> tuple[Variant, ...] | None:
        return saved and tuple(replace(each, manifest=manifest(key, each.rules)) for each in saved)

    workloads = {
        key: replace(
            each, goal=replace(each.goal, deployment=manifest(key, ()), variants=variants(key, each.goal.variants))
        )
        for key, each in plan.workloads.items()
    }
    objects = {
        key: replace(
            each, goal=goal and replace(goal, manifest=manifest(key, ()), variants=variants(key, goal.variants))
        )
        for key, each in plan.objects.items()
        for goal in [each.goal]
    }
    return replace(plan, workloads=workloads, objects=objects)
