"""Saves and loads the plan file that `plan --out` writes and `apply` reads."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from slackwater.changes import Target, digest
from slackwater.declaration.model import Cluster, Declaration
from slackwater.declaration.workloads import DeclaredObject
from slackwater.errors import SlackwaterError
from slackwater.federation.model.marks import manifest_digest
from slackwater.federation.model.plan import ObjectPlan, Variant
from slackwater.federation.model.rendering import Renderings, render
from slackwater.kube.manifests import HIDDEN, Manifest, conceal
from slackwater.kube.object_kinds import ASSUMED_KIND
from slackwater.plan.model import Plan
from slackwater.report.messages import field_name
from slackwater.tide.model.plan import Action, PoolPlan
from slackwater.value import Value

_VERSION = 2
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


class Reviewed(Value):
    """What a plan of version 1 showed of one object."""

    members: frozenset[str]
    """Those in which it changed."""
    replicas: dict[str, int] | None = None


class SavedPlan(_Header, frozen=True, kw_only=True):
    overrides: dict[Literal["enable_katalyst_support", "cluster_health_check_period"], bool | float]
    """The flags that it was planned with, which count as part of its declaration."""
    digests: dict[str, str]
    """A digest of each part of the declaration, so that an error can name the part that changed."""
    plan: Plan
    """The plan without its manifests, which hold environment values and Secrets."""
    deletions: tuple[str, ...] = ()
    """What Pulumi's preview showed that it would delete."""
    reviewed: dict[str, Reviewed] | None = None
    """Version 1 names no object that is to be deleted. So its objects are planned again, and held to this."""

    def changed_parts(self, declaration: Declaration) -> list[str]:
        then = self.digests
        now = declaration_digests(declaration, version=self.version)
        return [
            f"{part} has "
            + ("been added" if part not in then else "been removed" if part not in now else "changed in git")
            for part in sorted({*then, *now})
            if then.get(part) != now.get(part)
        ]

    def unreviewed_objects(self, objects: Mapping[str, ObjectPlan]) -> list[str]:
        unseen = Reviewed(members=frozenset())
        shown = {
            key: (self.reviewed or {}).get(key, unseen) for key, planned in objects.items() if planned.shared_changes
        }
        return [
            f"{key} would change in another way than the plan showed"
            for key, reviewed in shown.items()
            if not reviewed.members >= {change.name for change in objects[key].changes}
            or reviewed.replicas not in (None, objects[key].replicas)
        ]

    def unreviewed(self, deletions: Iterable[str]) -> list[str]:
        shown = "which Pulumi's preview did not show when the plan was saved"
        return [f"it would delete {each}, {shown}" for each in deletions if each not in self.deletions]

    def rejoined(self, declaration: Declaration) -> Plan:
        """Return the plan with its manifests. `declaration` must be the one that it was made from."""
        declared = {each.key: each for each in declaration.objects}

        def manifest(key: str, variant: Variant | None) -> Manifest:
            if key not in declared:
                return {}
            rules, least = (variant.rules, variant.min_replicas) if variant else ((), None)
            return render(declared[key], rules, stack=declaration.stack, min_replicas=least).manifest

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
        plan=_with_manifests(replace(plan, violations=()), lambda key, variant: {}),
        deletions=tuple(deletions),
    )
    content = msgspec.json.decode(msgspec.json.encode(saved))
    for change in _changes_in(content):
        change["field"] = field_name(change["target"], change["key"])
    path.write_bytes(msgspec.json.encode(content) + b"\n")


def load_plan(path: Path) -> SavedPlan:
    content = path.read_bytes()
    try:
        if (version := msgspec.json.decode(content, type=_Header).version) not in (1, _VERSION):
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
        if content["version"] == 1:
            content["reviewed"] = _reviewed(msgspec.convert(plan, _FirstPlan))
            plan |= {"objects": {}, "inventory": {}}
    return content


class _FirstChange(Value):
    name: str = ""
    members: tuple[str, ...] = ()


class _FirstObject(Value):
    changes: tuple[_FirstChange, ...] = ()
    shared_changes: tuple[_FirstChange, ...] = ()
    replicas: dict[str, int] | None = None


class _FirstPlan(Value):
    workloads: dict[str, _FirstObject] = {}
    objects: dict[str, _FirstObject] = {}


def _reviewed(plan: _FirstPlan) -> dict[str, Any]:
    objects = plan.objects | {f"{ASSUMED_KIND} {key}": workload for key, workload in plan.workloads.items()}
    return {
        key: {
            "members": [
                member for change in (*old.changes, *old.shared_changes) for member in (change.name, *change.members)
            ],
            "replicas": old.replicas,
        }
        for key, old in objects.items()
    }


def _changes_in(content: dict[str, Any]) -> Iterator[dict[str, Any]]:
    for key, value in content.items():
        if isinstance(value, dict):
            yield from _changes_in(value)
        elif key == "changes" and isinstance(value, list):
            yield from (change for change in value if isinstance(change, dict))


def declaration_digests(declaration: Declaration, *, version: int = _VERSION) -> dict[str, str]:
    settings = (declaration.host_context, declaration.enable_katalyst_support, declaration.cluster_health_check_period)
    object_digest = _first_digest if version == 1 else _public_digest
    return {
        "the fleet's settings": digest(settings),
        **{f"observeOnly for {part}": "on" for part in declaration.observe_only},
        **{f"the cluster {cluster.name}": _cluster_digest(cluster) for cluster in declaration.clusters},
        **{_part(declared, version): object_digest(declared, declaration) for declared in declaration.objects},
    }


def _part(declared: DeclaredObject, version: int) -> str:
    is_workload = declared.kind == ASSUMED_KIND if version == 1 else declared.row.is_divided
    return f"the workload {declared.short_key}" if is_workload else f"the {declared.key}"


def _cluster_digest(cluster: Cluster) -> str:
    """Leave out where the history is read, unless Mid comes from there: a saved plan's moves do not depend on it."""
    left_out = () if cluster.has_mid_from_prometheus else ("prometheus", "midSource", "midEvictionPercent")
    return digest({key: value for key, value in msgspec.to_builtins(cluster).items() if key not in left_out})


def _public_digest(declared: DeclaredObject, declaration: Declaration) -> str:
    """Leave out every value that may be secret, or the file would let its readers test a guess."""
    labels = {cluster.name: cluster.labels for cluster in declaration.clusters}
    manifests = [rendering.manifest for rendering in Renderings(declared, labels, stack=declaration.stack).all]
    targets = [replace(rule, overriders={}) for rule in declared.overrides]
    return digest(
        [replace(declared, manifest={}, overrides=(), application=0), conceal(manifests, lambda _: HIDDEN), targets]
    )


def _first_digest(declared: DeclaredObject, declaration: Declaration) -> str:
    fields = msgspec.to_builtins(declared)
    names = ["namespace", "name", "manifest", "policy", "adopt"]
    if declared.kind == ASSUMED_KIND and not declared.overrides:
        return digest({name: fields[name] for name in (*names, "replicas")})
    names += ["overrides", "leads", *(["replicas"] if declared.kind == ASSUMED_KIND else ["references", "follows"])]
    return manifest_digest({name: fields[name] for name in names}, stack=declaration.stack)


def _with_manifests(plan: Plan, manifest: Callable[[str, Variant | None], Manifest]) -> Plan:
    objects = {}
    for key, planned in plan.objects.items():
        variants = tuple(replace(variant, manifest=manifest(key, variant)) for variant in planned.goal.variants or ())
        objects[key] = replace(
            planned, goal=replace(planned.goal, manifest=manifest(key, None), variants=variants or None)
        )
    return replace(plan, objects=objects)
