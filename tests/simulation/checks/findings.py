"""What the checks of lending and those of applications share: findings, the story, and the calling of hooks."""

import re
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple

from tests.simulation.runtime.kernel import KERNEL

LIMIT = "known limit: "


class Finding(NamedTuple):
    promise: int
    kind: str
    at: float
    detail: str


class BaseCheck:
    promise: int

    def __init__(self, audit: "BaseAudit") -> None:
        self.audit = audit
        self.world = audit.world

    def fail(self, kind: str, detail: str, *, promise: int = 0) -> None:
        self.audit.findings.setdefault(kind, Finding(promise or self.promise, kind, KERNEL.now, detail))

    def tolerate(self, limit: str) -> None:
        """Count the history under a limit that docs/simulation.md names. It is no finding, but the summary shows it."""
        if not self.audit.counts[LIMIT + limit]:
            self.audit.counts[LIMIT + limit] = 1
            self.audit.story.append((KERNEL.now, LIMIT + limit))


class BaseAudit:
    hooks: type[BaseCheck]
    """The class that defines the hooks, each of which does nothing."""

    def __init__(self, world) -> None:
        self.world = world
        self.findings: dict[str, Finding] = {}
        """The first of each kind."""
        self.story: list[tuple[float, str]] = []
        self.counts: Counter[str] = Counter()
        self._checks: list[BaseCheck] = []
        self._listeners: dict[str, list] = {}

    def start(self, checks: Iterable[type[BaseCheck]]) -> None:
        self._checks = [check(self) for check in checks]

    def finish(self) -> None:
        self._tell("on_end")

    def _tell(self, hook: str, *arguments: object) -> None:
        if hook not in self._listeners:
            idle = getattr(self.hooks, hook)
            overriding = (check for check in self._checks if getattr(type(check), hook, idle) is not idle)
            self._listeners[hook] = [getattr(check, hook) for check in overriding]
        for listener in self._listeners[hook]:
            listener(*arguments)


class Crashes(BaseCheck):
    """Slackwater words the errors that it expects. Any other shows with its Python type."""

    promise = 5
    _UNEXPECTED = re.compile(r"error: (\w+(?:Error|Exception|Iteration): .*)")

    def on_end(self) -> None:
        for crash in KERNEL.crashes:
            self.fail("a thread crashed", crash)
        for process in self.world.product.processes:
            if found := self._UNEXPECTED.search("".join(process.output)):
                self.fail("an unexpected error", found[1])
