"""A plan with what a reviewer needs beside it: what the change itself causes, and what Pulumi makes of it."""

from dataclasses import dataclass
from functools import cached_property

from slackwater.planning import Plan
from slackwater.report.outcome import Effect, effects_of
from slackwater.report.preview import Preview

CAUSED = "Caused by this change"
ANYWAY = "Would happen anyway"
PREVENTED = "Prevented by this change"


@dataclass(frozen=True)
class Review:
    plan: Plan
    base: Plan | None = None
    """What the base revision's declaration would do to the same snapshot."""
    preview: Preview | None = None

    @property
    def changed(self) -> bool:
        """Only Pulumi knows of what has left git and cannot be read any more, such as a whole cluster."""
        return self.plan.changed or bool(self.preview and self.preview.deletions)

    @cached_property
    def effects(self) -> list[Effect]:
        return effects_of(self.plan)

    @cached_property
    def by_cause(self) -> dict[str, list[Effect]]:
        """Empty without a base."""
        if self.base is None:
            return {}
        base = effects_of(self.base)
        both = set(base) & set(self.effects)
        return {
            CAUSED: [effect for effect in self.effects if effect not in both],
            ANYWAY: [effect for effect in self.effects if effect in both],
            PREVENTED: [effect for effect in base if effect not in both],
        }

    def errors(self) -> list[str]:
        return [*self.plan.errors(), *(f"Pulumi's preview: {each}" for each in (self.preview or Preview()).errors)]

    def violations(self) -> list[str]:
        """Ours, and those that only the pack knows of: rules that a user has added to it."""
        ours = self.plan.violations
        theirs = (self.preview or Preview()).violations
        return [*map(str, ours), *(each for each in theirs if not any(our.message in each for our in ours))]

    def findings(self) -> dict[str, list[str]]:
        """Titled lists of lines, for a report that lays out the plan itself."""
        found = {title: [line for each in effects for line in each.lines] for title, effects in self.by_cause.items()}
        if self.preview:
            found["Pulumi's preview"] = [
                *(f"{operation} {resource}" for operation, resource in self.preview.steps),
                *self.preview.violations,
                *self.preview.errors,
            ]
        return found
