"""Tells a history, and sums up many."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from tests.simulation.checks.findings import LIMIT
from tests.simulation.runtime.kernel import KERNEL

if TYPE_CHECKING:
    from tests.simulation.runner import Result
    from tests.simulation.world import World

_SEEDS_SHOWN = 6
_LINES_SHOWN = 60
_COUNTED = {
    "lending": ("loan", "reclaim", "eviction", "surge", "deletion", "requests"),
    "applications": ("update", "creation", "change", "deletion", "kill", "requests"),
}


def story(world: "World", *, with_logs: bool = False) -> Iterator[str]:
    """Without the logs, it ends at the last finding. A star marks an event of the history."""
    history = world.history
    yield f"Seed {history.seed}: `{history.driver}` every {history.period:g} s, for {history.seconds:g} s"
    yield from (f"  {line}" for line in history.setting())
    findings = list(world.audit.findings.values())
    lines = [*world.audit.story]
    lines += [(found.at, f"BROKEN: promise {found.promise}: {found.kind}: {found.detail}") for found in findings]
    if with_logs:
        lines += [(at, f"    | {text.strip()}") for at, text in KERNEL.printed if text.strip()]
    lines.sort(key=lambda line: line[0])
    if findings and not with_logs:
        lines = [line for line in lines if line[0] <= findings[-1].at][-_LINES_SHOWN:]
    yield from (f"{at:8.2f} {text}" for at, text in lines)


def summary(results: Sequence["Result"], subject: str) -> Iterator[str]:
    seeds = defaultdict(list)
    counts = Counter()
    for result in results:
        counts += result.counts
        for finding in result.findings:
            seeds[finding.promise, finding.kind].append(result.seed)
    for (promise, kind), found in sorted(seeds.items()):
        yield f"promise {promise}: {kind}: {len(found)}, such as {' '.join(map(str, sorted(found)[:_SEEDS_SHOWN]))}"
    yield from (f"{name}: {count}" for name, count in sorted(counts.items()) if name.startswith(LIMIT))
    broken = sum(bool(result.findings) for result in results)
    cpu_seconds = sum(result.cpu_seconds for result in results) / len(results)
    yield f"{len(results):,} histories, {broken:,} of which broke a promise; {cpu_seconds:.2f} CPU-seconds each"
    totals = ", ".join(f"{name} {counts[name]:,}" for name in _COUNTED[subject])
    yield f"{counts['seconds'] / 3600:,.0f} simulated hours: {totals}"
