"""Tells drift, which needs a person, from demand that has merely moved. No I/O."""

from slackwater.drift.findings import Drift, find_drift

__all__ = ["Drift", "find_drift"]
