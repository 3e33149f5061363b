"""KubeAdmiral's dynamic weights, in exact arithmetic."""

from collections.abc import Mapping
from functools import lru_cache

from slackwater.federation.katalyst import RECLAIMED_CPU
from slackwater.kube.quantity import Amounts

GPU = "nvidia.com/gpu"
SCALE = 1000
CEILING = 1400  # No member weighs more than 1.4 times its share of the fleet's allocatable.

Figures = Mapping[str, tuple[int, int]]  # Each member's available and allocatable, in whole units, at least 0.


def resource_to_split_by(requests: Amounts, *, katalyst: bool) -> str:
    if GPU in requests:
        return GPU
    return RECLAIMED_CPU if katalyst and RECLAIMED_CPU in requests else "cpu"


def whole_units(resource: str, amount: int) -> int:
    return max(0, -(-amount // 1000) if resource == "cpu" else amount)


def weigh(figures: Figures) -> dict[str, int]:
    starts = {member: min(terms) for member, terms in starting_terms(figures).items()}
    total = sum(starts.values())
    if not total:
        return {member: _rounded(SCALE, len(figures)) for member in figures}
    weights = {member: _rounded(SCALE * start, total) for member, start in starts.items()}
    largest = min(weights, key=lambda member: (-weights[member], member))
    # Among very many members the rounding error can be more than the largest weight.
    weights[largest] = max(0, weights[largest] + SCALE - sum(weights.values()))
    return weights


def starting_terms(figures: Figures) -> dict[str, tuple[int, int]]:
    """Each member's scaled share of available, and the ceiling that its share of allocatable puts on that."""
    all_available = sum(available for available, _ in figures.values()) or 1
    ceilings = _ceilings(tuple(allocatable for _, allocatable in figures.values()))
    starts = (_rounded(SCALE * available, all_available) for available, _ in figures.values())
    return dict(zip(figures, zip(starts, ceilings, strict=True), strict=True))


@lru_cache(maxsize=256)
def _ceilings(allocatable: tuple[int, ...]) -> list[int]:
    total = sum(allocatable)
    return [_rounded(CEILING * each, total) if total else _rounded(SCALE, len(allocatable)) for each in allocatable]


def _rounded(numerator: int, denominator: int) -> int:
    """Halves round up."""
    return (2 * numerator + denominator) // (2 * denominator)
