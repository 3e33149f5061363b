"""Pulumi's own preview, read from its engine events."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec

# Pulumi spells a replacement as three steps, and these two would count it thrice.
_NO_CHANGE = ("same", "read", "refresh", "create-replacement", "delete-replaced")
_USER_INFO = re.compile(r"://[^\s/]+@")
_COLOUR = re.compile(r"<\{%.*?%\}>")


@dataclass(frozen=True, kw_only=True)
class Preview:
    steps: tuple[tuple[str, str], ...] = ()
    """Each operation, and the resource's type and name."""
    violations: tuple[str, ...] = ()
    errors: tuple[str, ...] = ()
    """Why the preview failed. An update would fail too."""

    def __post_init__(self) -> None:
        # A backend's URL may hold a password, and these lines go into comments, where nothing masks it.
        errors = (_USER_INFO.sub("://", each.removeprefix("error: ")) for each in self.errors)
        object.__setattr__(self, "errors", tuple(errors))

    @property
    def faults(self) -> list[str]:
        """The errors, without Pulumi's last line where a violation or another error has said why it failed."""
        explained = len(self.errors) > 1 or any(map(is_mandatory, self.violations))
        return [each for each in self.errors if not (explained and each == "preview failed")]

    @property
    def deletions(self) -> list[str]:
        return [resource for operation, resource in self.steps if operation == "delete"]


def is_mandatory(violation: str) -> bool:
    """By the level after the rule's name. The message that follows may say anything."""
    return violation.partition("): ")[0].endswith(" (mandatory")


def read_events(lines: Iterable[str]) -> Preview:
    steps: list[tuple[str, str]] = []
    violations: list[str] = []
    errors: list[str] = []
    for event in (msgspec.json.decode(line, type=dict[str, Any]) for line in lines if line.startswith("{")):
        if (step := event.get("resourcePreEvent", {}).get("metadata")) and step["op"] not in _NO_CHANGE:
            steps.append((step["op"], f"{step['type'].rpartition(':')[2]} {step['urn'].split('::', 3)[3]}"))
        elif policy := event.get("policyEvent"):
            violation = f"{policy['policyName']} ({policy['enforcementLevel']}): {_plain(policy['message'])}"
            violations.append(violation)
        elif (diagnostic := event.get("diagnosticEvent")) and diagnostic["severity"] == "error":
            errors.append(_plain(diagnostic["message"]))
    return Preview(steps=tuple(sorted(steps)), violations=tuple(sorted(violations)), errors=tuple(errors))


def _plain(message: str) -> str:
    return " ".join(_COLOUR.sub("", message).split())
