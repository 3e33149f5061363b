"""The input of every plan report: a plan, the base revision's plan and Pulumi's preview."""

from dataclasses import dataclass
from functools import cached_property

from slackwater.plan.model import Plan
from slackwater.policy.rules import Violation
from slackwater.report.effects import Effect, deletion_effects, effects_of, summed_up
from slackwater.report.messages import describe_violation, plan_errors
from slackwater.report.preview import PackViolation, Preview

CAUSED = "Caused by this change"
ANYWAY = "Would happen anyway"
PREVENTED = "Prevented by this change"
REMOVED = "Deleted or released"


@dataclass(frozen=True)
class Review:
    plan: Plan
    base: Plan | None = None
    """What the base revision's declaration would do to the same snapshot."""
    preview: Preview | None = None

    @property
    def changed(self) -> bool:
        """True if an apply would change anything. Only Pulumi's preview sees a cluster that has left git."""
        return self.plan.changed or bool(self.preview and self.preview.deletions)

    @cached_property
    def effects(self) -> list[Effect]:
        """All effects, including those of `observeOnly` parts."""
        return [*self._deleted, *effects_of(self.plan)]

    @cached_property
    def done(self) -> list[Effect]:
        """The effects that an apply would have."""
        return [*self._deleted, *effects_of(self.plan.written)] if self.plan.observed else self.effects

    @cached_property
    def only_observed(self) -> list[Effect]:
        done = set(self.done)
        return [effect for effect in self.effects if effect not in done]

    @cached_property
    def _deleted(self) -> list[Effect]:
        return list(deletion_effects(self.plan, self.preview.steps if self.preview else ()))

    @cached_property
    def headline(self) -> str:
        outcome = "no node or replica moves" if self.changed and not self.done else summed_up(self.done)
        if self.plan.observed and self.only_observed:
            return f"{outcome}; observed, and not applied: {summed_up(self.only_observed)}"
        return outcome

    def removals(self) -> list[str]:
        """List what is deleted or released. Every report starts with this."""
        return [effect.removal for effect in self.done if effect.removal]

    @cached_property
    def by_cause(self) -> dict[str, list[Effect]]:
        """The effects, split by whether the base revision has them too. Empty without a base."""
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
        return [*plan_errors(self.plan), *(f"Pulumi's preview: {each}" for each in (self.preview or Preview()).faults)]

    def violations(self) -> list[str]:
        """Describe the plan's violations, and those of rules that a user added to the policy pack."""
        return [describe_violation(each) for each in self._violations]

    def mandatory_violations(self) -> list[str]:
        return [describe_violation(each) for each in self._violations if each.mandatory]

    def findings(self) -> dict[str, list[str]]:
        """Return titled lists of lines, for a report that shows the plan itself separately."""
        preview = self.preview or Preview()
        return {
            "Violations of the policy pack": self.violations()[len(self.plan.violations) :],
            "Pulumi's preview failed": preview.faults,
            "Pulumi deletes": preview.deletions,
            **{title: [line for each in effects for line in each.lines] for title, effects in self.by_cause.items()},
        }

    @cached_property
    def _violations(self) -> list[Violation | PackViolation]:
        ours, reported = {each.rule for each in self.plan.violations}, (self.preview or Preview()).violations
        return [*self.plan.violations, *(each for each in reported if each.rule.removesuffix("-advisory") not in ours)]
