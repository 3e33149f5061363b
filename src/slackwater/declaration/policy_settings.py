"""Reads a stack's policy settings from policy/<stack>.yaml."""

import re
from collections.abc import Iterator, Mapping
from datetime import datetime
from difflib import get_close_matches
from pathlib import Path
from typing import Any
from zoneinfo import ZoneInfo

import msgspec

from slackwater.declaration.guard_rails import Window, read_window
from slackwater.declaration.stacks import stack_names
from slackwater.declaration.units import Share
from slackwater.declaration.yaml.documents import DeclarationError, Document, KeyPath, read_documents
from slackwater.declaration.yaml.validation import validate
from slackwater.value import Value

_SETTINGS_FILE = re.compile(r"([^.].*?)(\.(ya?ml|json|txt))+", re.IGNORECASE)


class Freeze(msgspec.Struct, frozen=True, kw_only=True):
    window: Window
    begins: datetime | None = None
    ends: datetime | None = None

    def covers(self, now: datetime) -> bool:
        return (self.begins or now) <= now and (self.ends is None or now < self.ends) and self.window.covers(now)


class PolicySettings(Value, omit_defaults=True):
    """The limits that the policy rules enforce. By default there are none."""

    min_online_reserve: Share | None = None
    max_lent_share: Share | None = None
    max_mid_percent: int | None = None
    protected_names: tuple[str, ...] = ()
    """Shell patterns."""
    protected_selectors: tuple[dict[str, str], ...] = ()
    freezes: tuple[Freeze, ...] = ()
    advisory: tuple[str, ...] = ()


def read_policy_settings(folder: Path, stack: str) -> PolicySettings:
    path = folder / f"{stack}.yaml"
    for misnamed in _misnamed_files(stack, folder):
        raise DeclarationError(f"{misnamed}:1: policy settings are read from {path.name}; rename the file")
    documents = read_documents(path) if path.exists() else []
    if not documents:
        return PolicySettings()
    if len(documents) > 1:
        raise documents[1].error((), "policy settings are one document")
    document = documents[0].without_nulls()
    validate(document, "policy-settings")
    written = document.data
    protected, freezes = written.get("protectedNodes", {}), enumerate(written.get("freezeWindows", ()))
    return PolicySettings(
        min_online_reserve=Share.parse(written["minOnlineReserve"]) if "minOnlineReserve" in written else None,
        max_lent_share=Share.parse(written["maxLentShare"]) if "maxLentShare" in written else None,
        max_mid_percent=int(written["maxMidPercent"]) if "maxMidPercent" in written else None,
        protected_names=tuple(protected.get("names", ())),
        protected_selectors=tuple(protected.get("selectors", ())),
        freezes=tuple(_read_freeze(document, ["freezeWindows", index], each) for index, each in freezes),
        advisory=tuple(written.get("advisory", ())),
    )


def _misnamed_files(stack: str, folder: Path) -> Iterator[Path]:
    """Yield the files that seem meant for this stack, but would be silently ignored."""
    files = [file for file in sorted(folder.glob("*")) if file.name != "PulumiPolicy.yaml"]
    stacks, has_own_file = stack_names(folder.parent), any(file.name == f"{stack}.yaml" for file in files)
    for file in files:
        name = _SETTINGS_FILE.fullmatch(file.name)
        if not name or file.name == f"{stack}.yaml" or name[1] in set(stacks) - {stack}:
            continue
        written, wanted = name[1].strip().lower(), stack.lower()
        # A custom Pulumi program has no stacks/, so a similar name there may belong to another stack.
        is_near = written.startswith(wanted) or get_close_matches(written, [wanted])
        if written == wanted or (is_near and stack in stacks and not has_own_file):
            yield file


def _read_freeze(document: Document, path: KeyPath, written: Mapping[str, Any]) -> Freeze:
    window = read_window(document, path, written)

    def moment(key: str) -> datetime | None:
        if key not in written:
            return None
        try:
            return datetime.fromisoformat(written[key]).replace(tzinfo=ZoneInfo(window.time_zone))
        except ValueError as error:
            raise document.error([*path, key], str(error)) from error

    begins, ends = moment("from"), moment("until")
    if begins and ends and ends <= begins:
        raise document.error([*path, "until"], "must be later than `from`; a date alone means its first moment")
    return Freeze(window=window, begins=begins, ends=ends)
