"""Parses the engine events of `pulumi preview --json`."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import msgspec

# Pulumi reports a replacement as three steps. Skipping the last two here counts it once.
_NO_CHANGE = ("same", "read", "refresh", "create-replacement", "delete-replaced")
_USER_INFO = re.compile(r"://[^\s/]+@")
_COLOUR = re.compile(r"<\{%.*?%\}>")


class PreviewStep(NamedTuple):
    operation: str
    kind: str
    """The last part of the resource's type, such as `NodeRoles`."""
    name: str

    @property
    def resource(self) -> str:
        return f"{self.kind} {self.name}"


class PackViolation(NamedTuple):
    """A violation from the policy pack, which may have rules that a user added."""

    rule: str
    mandatory: bool
    message: str


@dataclass(frozen=True, kw_only=True)
class Preview:
    steps: tuple[PreviewStep, ...] = ()
    violations: tuple[PackViolation, ...] = ()
    errors: tuple[str, ...] = ()
    """Why the preview failed. An update would fail too."""

    def __post_init__(self) -> None:
        # A backend's URL may hold a password, and nothing masks these lines in a pull-request comment.
        errors = (_USER_INFO.sub("://", each.removeprefix("error: ")) for each in self.errors)
        object.__setattr__(self, "errors", tuple(errors))

    @property
    def faults(self) -> list[str]:
        """The errors, without Pulumi's final "preview failed" if something else already gives the cause."""
        explained = len(self.errors) > 1 or any(each.mandatory for each in self.violations)
        return [each for each in self.errors if not (explained and each == "preview failed")]

    @property
    def deletions(self) -> list[str]:
        return [step.resource for step in self.steps if step.operation == "delete"]


def read_events(lines: Iterable[str]) -> Preview:
    steps: list[PreviewStep] = []
    violations: list[PackViolation] = []
    errors: list[str] = []
    for event in (msgspec.json.decode(line, type=dict[str, Any]) for line in lines if line.startswith("{")):
        if (step := event.get("resourcePreEvent", {}).get("metadata")) and step["op"] not in _NO_CHANGE:
            if not _only_tidies(step):
                steps.append(PreviewStep(step["op"], step["type"].rpartition(":")[2], step["urn"].split("::", 3)[3]))
        elif policy := event.get("policyEvent"):
            mandatory = policy["enforcementLevel"] == "mandatory"
            violations.append(PackViolation(policy["policyName"], mandatory, _plain(policy["message"])))
        elif (diagnostic := event.get("diagnosticEvent")) and diagnostic["severity"] == "error":
            errors.append(_plain(diagnostic["message"]))
    return Preview(steps=tuple(sorted(steps)), violations=tuple(sorted(violations)), errors=tuple(errors))


def _only_tidies(step: dict[str, Any]) -> bool:
    """Whether it drops from the state a workload's former resource, or a component, which stand for no object."""
    is_handed_over = ((step.get("old") or {}).get("outputs") or {}).get("released")
    return step["op"] == "delete" and bool(is_handed_over or step["type"].endswith(":FederatedWorkload"))


def _plain(message: str) -> str:
    return " ".join(_COLOUR.sub("", message).split())
