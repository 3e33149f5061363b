"""A declared object as each member gets it, once its overrides are applied."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from slackwater.declaration.manifests import references_of
from slackwater.declaration.overrides import OverrideError, overridden
from slackwater.declaration.workloads import DeclaredObject
from slackwater.federation.model.marks import manifest_digest
from slackwater.federation.model.outline import outline_of
from slackwater.federation.model.plan import Variant
from slackwater.kube.fields import without_fields
from slackwater.kube.manifests import Manifest, Reference
from slackwater.kube.objects import PREFIX
from slackwater.text import grouped

RAISED = f"{PREFIX}raised"
"""Says of an autoscaler that its minimum is not git's, so that lowering it again is not taken for a change in git."""


@dataclass(frozen=True, eq=False)
class Rendering:
    declared: DeclaredObject
    rules: tuple[int, ...]
    """Indexes into the declared overrides."""
    manifest: Manifest
    replicas: int | None
    """A workload's count, if an override gives one."""
    stack: str
    min_replicas: int | None = None
    """An autoscaler's minimum, where that is raised."""

    @cached_property
    def managed(self) -> Manifest:
        """A change to a field that is left to others is no change."""
        return without_fields(self.manifest, self.declared.ignored)

    @cached_property
    def digest(self) -> str:
        return manifest_digest(self.managed, stack=self.stack)

    @cached_property
    def outline(self) -> str:
        return outline_of(self.managed)

    @cached_property
    def references(self) -> tuple[Reference, ...]:
        return references_of(self.manifest) if self.rules else self.declared.references


def render(
    declared: DeclaredObject, rules: tuple[int, ...], *, stack: str, min_replicas: int | None = None
) -> Rendering:
    manifest = overridden(declared.manifest, map(declared.overrides.__getitem__, rules))
    replicas = manifest["spec"].pop("replicas", None) if rules and declared.row.is_divided else None
    if min_replicas:
        spec = manifest["spec"]
        least = max(min(min_replicas, spec.get("maxReplicas", min_replicas)), spec.get("minReplicas", 1))
        metadata = manifest["metadata"] | {
            "annotations": manifest["metadata"].get("annotations", {}) | {RAISED: "true"}
        }
        manifest = manifest | {"metadata": metadata, "spec": spec | {"minReplicas": least}}
    return Rendering(declared, rules, manifest, replicas, stack, min_replicas)


class Renderings:
    def __init__(self, declared: DeclaredObject, labels: Mapping[str, Mapping[str, str]], *, stack: str) -> None:
        """`labels` has those of each member."""
        self.plain = render(declared, (), stack=stack)
        self.all = [self.plain]
        self.errors: dict[str, str] = {}
        """By member."""
        self._overridden: dict[str, Rendering] = {}
        targeted = (
            (tuple(index for index, rule in enumerate(declared.overrides) if rule.targets(member, own)), member)
            for member, own in labels.items()
        )
        for rules, members in grouped(targeted).items() if declared.overrides else ():
            try:
                if rules:
                    self.all.append(render(declared, rules, stack=stack))
                    self._overridden |= dict.fromkeys(members, self.all[-1])
            except OverrideError as error:
                self.errors |= {member: f"its overrides for {member} fail: {error}" for member in members}

    def raise_minimums(self, minimums: Mapping[str, int]) -> None:
        for member, least in minimums.items():
            usual = self.of(member)
            self._overridden[member] = render(usual.declared, usual.rules, stack=usual.stack, min_replicas=least)

    def of(self, member: str) -> Rendering:
        return self._overridden.get(member, self.plain)

    def by_rendering(self, members: Iterable[str]) -> dict[Rendering, list[str]]:
        if not self._overridden:
            return {self.plain: list(members)}
        return grouped((self.of(member), member) for member in members)

    def variants(self, members: Iterable[str]) -> tuple[Variant, ...] | None:
        if not self._overridden:
            return None
        found = (
            Variant(members=tuple(getting), rules=each.rules, manifest=each.manifest, min_replicas=each.min_replicas)
            for each, getting in self.by_rendering(members).items()
            if each is not self.plain
        )
        return tuple(found) or None
