"""Promise 6: advice is true. The check follows it, and plans again."""

import re
from dataclasses import replace

import yaml

from tests.simulation.checks.audit import Audit, Check
from tests.simulation.runtime.kernel import KERNEL

_OUTLOOK = re.compile(r"(\d+) nodes? idle, (\d+) can be lent.*\n((?:  .*\n)*)")
_ADVICE = re.compile(r"frees (?:up to )?(\d+) more nodes?.*:\n((?:    .*\n)+)")


class Advice(Check):
    promise = 6

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._promised: tuple[int, int, float] | None = None
        """What could be lent before the advice was followed, what it was to free, and when it was given."""

    def on_outcome(self, outcome) -> None:
        if outcome.arguments[0] != "plan":
            return
        promised = self._promised
        self._promised = None
        if not (outlook := _OUTLOOK.search(outcome.output)):
            return
        idle, lendable, causes = int(outlook[1]), int(outlook[2]), outlook[3]
        if promised:
            self._compare(lendable, *promised)
            return
        if idle > lendable and not causes:
            self.fail(
                "idle nodes with no cause", f"{idle} nodes are idle, {lendable} can be lent, and nothing says why"
            )
        if advice := _ADVICE.search(causes):
            self._promised = (lendable, int(advice[1]), outcome.began)
            self._follow(yaml.safe_load(advice[2])["tide"])

    def _follow(self, advised: dict) -> None:
        head = self.world.product.repository.head
        rails = head.rails | advised
        if "evictable" in advised:
            rails["evictable"] = [*head.rails.get("evictable", ()), *advised["evictable"]]
        self.world.run_command("plan", commit=replace(head, rails=rails))

    def _compare(self, lendable: int, before: int, freed: int, given_at: float) -> None:
        is_same_cluster = self.audit.since("change", "edit") > KERNEL.now - given_at
        if is_same_cluster and lendable - before < freed:
            self.fail("advice frees less than it says", f"it was to free {freed}, and freed {lendable - before}")


CHECKS = (Advice,)
