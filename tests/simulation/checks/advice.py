"""Promise 6: advice is true. The check follows each piece of it, and plans again."""

import re
from dataclasses import dataclass, replace

import yaml

from tests.simulation.checks.audit import Audit, Check
from tests.simulation.cluster.objects import GPU

_OUTLOOK = re.compile(r"(\d+) nodes? idle, (\d+) can be lent.*\n((?:  .*\n)*)")
_EVICTABLE = re.compile(r"frees (?:up to )?(\d+) more node.*:\n +tide:\n((?:      .*\n)+)")
_GUARD_RAIL = re.compile(r"costs (\d+) node.*: `(.*)`")
_CLUSTER = re.compile(r"^Cluster \S+: (\d+) nodes?, .*", re.MULTILINE)
_WITHOUT_A_SPARE_NODE = {"surviveNodeLoss": False}


@dataclass(frozen=True)
class _Trial:
    rails: dict
    said_to_free: int
    """0 for a guard rail that the plan did not name."""
    lendable_before: int
    given_at: float


class Advice(Check):
    promise = 6

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._trials: dict[object, _Trial] = {}
        """By the process that plans each."""

    def on_outcome(self, outcome) -> None:
        trial = self._trials.pop(outcome.process, None)
        if outcome.arguments[0] != "plan" or not (outlook := _OUTLOOK.search(outcome.output)):
            return
        idle = int(outlook[1])
        lendable = int(outlook[2])
        causes = outlook[3]
        if trial:
            self._judge(trial, lendable - trial.lendable_before)
            return
        if idle > lendable and not causes:
            self.fail(
                "idle nodes with no cause", f"{idle} nodes are idle, {lendable} can be lent, and nothing says why"
            )
        advice = [
            (yaml.safe_load(written), int(nodes))
            for pattern in (_EVICTABLE, _GUARD_RAIL)
            for nodes, written in pattern.findall(causes)
        ]
        if idle > lendable and "surviveNodeLoss" not in causes:
            advice.append((_WITHOUT_A_SPARE_NODE, 0))
        for rails, nodes in advice:
            self._try(_Trial(rails, nodes, lendable, outcome.began))

    def _try(self, trial: _Trial) -> None:
        head = self.world.product.repository.head
        rails = head.rails | trial.rails
        if "evictable" in trial.rails:
            rails["evictable"] = [*head.rails.get("evictable", ()), *trial.rails["evictable"]]
        self._trials[self.world.run_command("plan", commit=replace(head, rails=rails))] = trial

    def _judge(self, trial: _Trial, freed: int) -> None:
        if self.audit.last["change"] >= trial.given_at or self.audit.last["event"] > trial.given_at:
            return  # the two plans are of different clusters
        if freed < trial.said_to_free:
            self.fail(
                "advice frees less than it says", f"{trial.rails} was to free {trial.said_to_free}, and freed {freed}"
            )
        if freed > 0 and not trial.said_to_free:
            self.fail("a guard rail is not named", f"{trial.rails} frees {freed}, and the plan did not say so")


class Counts(Check):
    promise = 6

    def on_outcome(self, outcome) -> None:
        line = _CLUSTER.search(outcome.output)
        if not line or self.audit.last["change"] >= outcome.began:
            return
        nodes = self.store.all("nodes")
        if int(line[1]) != len(nodes):
            self.fail("the report leaves nodes out", f'it says "{line[0]}" of {len(nodes)} nodes')
        if "GPU" not in line[0] and any(int(node["status"]["allocatable"].get(GPU, 0)) for node in nodes):
            self.fail("the report shows no GPUs", f'it says "{line[0]}"')


CHECKS = (Advice, Counts)
