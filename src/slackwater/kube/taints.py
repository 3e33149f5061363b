"""Taints and tolerations."""

from collections.abc import Iterable

from slackwater.kube.objects import View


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
        return (
            self.effect in ("", taint.effect)
            and self.key in ("", taint.key)
            and (self.operator == "Exists" or (self.operator in ("", "Equal") and self.value == taint.value))
        )


def tolerated(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    return any(toleration.tolerates(taint) for toleration in tolerations)


def tolerates_forever(taint: Taint, tolerations: Iterable[Toleration]) -> bool:
    """Whether a pod may stay under the taint for good. Kubernetes goes by the first toleration that matches."""
    first = next((toleration for toleration in tolerations if toleration.tolerates(taint)), None)
    return first is not None and (first.toleration_seconds is None or taint.effect != "NoExecute")
