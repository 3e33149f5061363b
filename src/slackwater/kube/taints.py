"""Taints and tolerations."""

import re
from collections.abc import Iterable

from slackwater.kube.objects import View

# Stricter than a node selector's numbers: no plus sign, and no leading zero.
_DECIMAL = re.compile(r"0|-?[1-9][0-9]{0,18}")
_INT64 = range(-(2**63), 2**63)


class Taint(View):
    """Read-only. Writers copy other people's taints as raw JSON, so that no field is lost."""

    key: str
    value: str = ""
    effect: str

    @property
    def repels(self) -> bool:
        return self.effect in ("NoSchedule", "NoExecute")

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


class Toleration(View):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""
    toleration_seconds: int | None = None

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("", "Equal"):
            return self.value == taint.value
        if self.operator not in ("Gt", "Lt"):
            return self.operator == "Exists"
        if not (_is_number(self.value) and _is_number(taint.value)):
            return False
        excess = int(taint.value) - int(self.value)
        return excess > 0 if self.operator == "Gt" else excess < 0


def _is_number(value: str) -> bool:
    return _DECIMAL.fullmatch(value) is not None and int(value) in _INT64


def tolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return any(toleration.tolerates(taint) for toleration in tolerations)


def tolerates_forever(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    """Whether a pod may stay under the taint for good. Kubernetes goes by the first toleration that matches."""
    first = next((toleration for toleration in tolerations if toleration.tolerates(taint)), None)
    return first is not None and (first.toleration_seconds is None or taint.effect != "NoExecute")
