"""Scrapes the watcher's metrics, and evaluates the alerting rules that Slackwater ships."""

import operator
import re
from collections import defaultdict
from functools import cache
from pathlib import Path
from typing import NamedTuple

import prometheus_client
import yaml

import slackwater
from tests.simulation.runtime.kernel import KERNEL

# The rules of any other form, such as those that look at the time, never fire here.
_THRESHOLD = re.compile(r"(?:max|min|sum) by \([^)]*\) \((\w+)(?: \* (\w+))?\) (>=|>|==) ([\d.]+)")
_COMPARISONS = {">": operator.gt, ">=": operator.ge, "==": operator.eq}
_UNITS = {"s": 1, "m": 60, "h": 3600}

Samples = defaultdict[str, list[tuple[dict[str, str], float]]]


class _Rule(NamedTuple):
    alert: str
    seconds: int
    metric: str
    factor: str | None
    comparison: str
    threshold: str


class Monitoring:
    def __init__(self) -> None:
        self.samples: Samples = defaultdict(list)
        self.firing: list[tuple[str, dict[str, str]]] = []
        self._since: dict[tuple, float] = {}

    def scrape(self) -> None:
        self.samples = defaultdict(list)
        for collector in _collectors():
            for family in collector.collect():
                for sample in family.samples:
                    self.samples[sample.name].append((sample.labels, sample.value))
        self.firing = []
        since = {}
        for rule in _rules():
            factor = max((value for _, value in self.samples[rule.factor]), default=0) if rule.factor else 1
            for labels, value in self.samples[rule.metric]:
                if _COMPARISONS[rule.comparison](value * factor, float(rule.threshold)):
                    key = (rule.alert, *labels.values())
                    since[key] = self._since.get(key, KERNEL.now)
                    if KERNEL.now - since[key] >= rule.seconds:
                        self.firing.append((rule.alert, labels))
        self._since = since

    def restart(self) -> None:
        """A new process has new metrics."""
        for collector in _collectors():
            if getattr(collector, "_labelnames", None):
                collector.clear()
            elif isinstance(collector, prometheus_client.Gauge):
                collector.set(0)
        self.__init__()


def _collectors() -> list:
    """Counters are left out: no rule reads one."""
    named = prometheus_client.REGISTRY._collector_to_names.items()
    ours = (collector for collector, names in named if any(name.startswith("slackwater") for name in names))
    return [collector for collector in ours if not isinstance(collector, prometheus_client.Counter)]


@cache
def _rules() -> list[_Rule]:
    file = Path(slackwater.__file__).parent / "template/repository/deploy/alerts.yaml"
    rules = []
    for rule in yaml.safe_load(file.read_text())["groups"][0]["rules"]:
        duration = rule.get("for", "0s")
        if found := _THRESHOLD.fullmatch(rule["expr"]):
            rules.append(_Rule(rule["alert"], int(duration[:-1]) * _UNITS[duration[-1]], *found.groups()))
    return rules
