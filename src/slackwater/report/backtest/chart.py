"""A backtest as a self-contained HTML page, which draws demand, online nodes and waits over time."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from slackwater.backtest.result import Backtest, PoolResult
from slackwater.report.backtest.summary import assumptions, figures, headline, period, worst_moments
from slackwater.report.templates import render_page

# One point stands for several minutes and shows their highest value, so that no peak or wait is lost.
_POINTS = 1400
_MOST_TICKS = 12
_TICK_MINUTES = (1, 5, 15, 60, 180, 360, 1440, 2 * 1440, 7 * 1440, 35 * 1440)


class Chart(NamedTuple):
    """The shapes are SVG paths in a box of 100 by 100."""

    nodes: int
    online: str
    demand: str
    waiting: str
    most_waiting: int
    base_online: str
    base_waiting: str
    ticks: list[tuple[float, str]]
    moments: list[str]


def render_html(backtest: Backtest) -> str:
    base = backtest.base or {}
    return render_page(
        "backtest.html",
        stack=backtest.stack,
        headline=headline(backtest),
        period=period(backtest),
        figures=figures(backtest, backtest.pools),
        base_figures=None if backtest.base is None else figures(backtest, base),
        charts={name: _chart(result, base.get(name)) for name, result in backtest.pools.items()},
        notes={"Warnings": backtest.warnings, "It assumes": assumptions(backtest)},
    )


def _chart(result: PoolResult, base: PoolResult | None) -> Chart:
    most = int(max(result.waiting.max(), base.waiting.max() if base else 0))
    return Chart(
        nodes=result.nodes,
        online=_steps(result.nodes - result.lent, top=result.nodes),
        demand=_steps(result.demand, top=result.nodes),
        waiting=_steps(result.waiting, top=most),
        most_waiting=most,
        base_online=_steps(base.nodes - base.lent, top=result.nodes) if base else "",
        base_waiting=_steps(base.waiting, top=most) if base else "",
        ticks=list(_ticks(result)),
        moments=worst_moments(result),
    )


def _steps(values: NDArray[Any], *, top: int) -> str:
    """Return a line that starts and ends on the floor, so that it can be filled too."""
    starts = np.arange(0, len(values), -(-len(values) // _POINTS))
    heights = (100 - 100 * np.minimum(np.maximum.reduceat(values, starts) / max(top, 1), 1)).round(1)
    changes = np.flatnonzero(np.diff(heights, prepend=-1))
    return "M0 100" + "".join(f"H{100 * starts[at] / len(values):.2f}V{heights[at]:g}" for at in changes) + "H100V100"


def _ticks(result: PoolResult) -> Iterator[tuple[float, str]]:
    minutes = len(result.lent)
    step = next((each for each in _TICK_MINUTES if minutes <= each * _MOST_TICKS), _TICK_MINUTES[-1])
    for minute in range(-int(result.start.timestamp() // 60) % step, minutes, step):
        moment = result.time(minute)
        yield round(100 * minute / minutes, 2), f"{moment:%H:%M}" if moment.hour or moment.minute else f"{moment:%a %d}"
