"""A declared object as each member gets it, once its overrides are applied."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from slackwater.declaration.manifests import references_of
from slackwater.declaration.overrides import OverrideError, overridden
from slackwater.declaration.workloads import Propagated, Workload
from slackwater.federation.model.marks import manifest_digest
from slackwater.federation.model.plan import Variant
from slackwater.kube.manifests import Manifest, Reference
from slackwater.text import grouped


@dataclass(frozen=True, eq=False)
class Rendering:
    declared: Propagated
    rules: tuple[int, ...]
    """Indexes into the declared overrides."""
    manifest: Manifest
    replicas: int | None
    """A Deployment's count, if an override gives one."""
    stack: str

    @cached_property
    def digest(self) -> str:
        return manifest_digest(self.manifest, stack=self.stack)

    @cached_property
    def references(self) -> tuple[Reference, ...]:
        return references_of(self.manifest) if self.rules else self.declared.references


def render(declared: Propagated, rules: tuple[int, ...], *, stack: str) -> Rendering:
    manifest = overridden(declared.manifest, map(declared.overrides.__getitem__, rules))
    replicas = manifest["spec"].pop("replicas", None) if rules and isinstance(declared, Workload) else None
    return Rendering(declared, rules, manifest, replicas, stack)


class Renderings:
    def __init__(self, declared: Propagated, labels: Mapping[str, Mapping[str, str]], *, stack: str) -> None:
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
            Variant(members=tuple(getting), rules=each.rules, manifest=each.manifest, digest=each.digest)
            for each, getting in self.by_rendering(members).items()
            if each.rules
        )
        return tuple(found) or None
