"""A read-only check of a stack's clusters, for before the first apply."""

from slackwater.doctor.examination import examine
from slackwater.doctor.findings import Finding, Severity

__all__ = ["Finding", "Severity", "examine"]
