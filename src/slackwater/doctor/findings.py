"""What a check reports."""

from enum import StrEnum

import msgspec


class Severity(StrEnum):
    FAULT = "fault"
    """Must be fixed before the stack is applied."""
    ADVICE = "advice"


class Check(StrEnum):
    ACCESS = "access"
    CREDENTIALS = "credentials"
    CRDS = "crds"
    METRICS = "metrics"
    MID_PODS = "mid-pods"
    POOLS = "pools"
    TOLERATIONS = "tolerations"
    WRITERS = "writers"
    AUTOSCALER = "autoscaler"

    def fault(self, problem: str, remedy: str) -> "Finding":
        return Finding(Severity.FAULT, self, problem, remedy)

    def advice(self, problem: str, remedy: str) -> "Finding":
        return Finding(Severity.ADVICE, self, problem, remedy)


class Finding(msgspec.Struct, frozen=True):
    severity: Severity
    check: Check
    problem: str
    remedy: str
