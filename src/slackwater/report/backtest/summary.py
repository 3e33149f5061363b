"""A backtest in words and figures."""

from collections.abc import Callable, Iterator, Mapping

from slackwater.backtest.result import Backtest, PoolResult, Wait
from slackwater.declaration.units import format_duration
from slackwater.report.json import as_json
from slackwater.report.markdown import Block, code, document
from slackwater.text import counted, indented, printable

MARKDOWN_BYTES = 6000
"""It follows the plan in one comment."""
_WORST_MOMENTS = 3


def headline(backtest: Backtest) -> str:
    lent = _total(backtest.pools, lambda each: each.node_hours_lent)
    waits = sorted(
        (wait for each in backtest.pools.values() for wait in each.waits()), key=lambda each: -each.pod_minutes
    )
    waiting = f"pods would have waited {_how_long(waits[0])}" if waits else "no pod would have waited"
    waiting += f", and {counted(len(waits) - 1, 'more time')}" if len(waits) > 1 else ""
    if not (before := _total(backtest.base or {}, lambda each: each.node_hours_lent)):
        return f"lends {lent:,.0f} node-hours; {waiting}"
    percent = round(100 * (lent / before - 1))
    change = f"{percent}% more" if percent > 0 else f"{-percent}% less" if percent else "as much"
    return f"lends {change}; {waiting}"


def figures(backtest: Backtest, pools: Mapping[str, PoolResult]) -> dict[str, str]:
    """Sum the pools up, by label."""
    lent, possible = (
        _total(pools, lambda each: each.node_hours_lent),
        _total(pools, lambda each: each.node_hours_possible),
    )
    return {
        "node-hours lent": f"{lent:,.0f}",
        "of the most possible": f"{lent / possible:.0%} of {possible:,.0f}" if possible else "none",
        **({} if backtest.price is None else {f"worth, at {backtest.price:g} each": f"{lent * backtest.price:,.2f}"}),
        "pod-minutes waited": f"{_total(pools, lambda each: each.pod_minutes_waited):,.0f}",
        "online pods evicted": f"{_total(pools, lambda each: each.online_evictions):,.0f}",
        "offline pods ended": f"{_total(pools, lambda each: each.offline_evictions):,.0f}",
    }


def worst_moments(result: PoolResult) -> list[str]:
    def describe(wait: Wait) -> str:
        pods = f"up to {wait.most_pods:,} pods" if wait.most_pods > 1 else "1 pod"
        each = f", none of them for more than {wait.longest:,}" if wait.longest < wait.minutes else ""
        return f"{wait.start:%A %Y-%m-%d %H:%M} UTC: {pods} waited, for {counted(wait.minutes, 'minute')}{each}"

    return list(map(describe, result.waits()[:_WORST_MOMENTS]))


def period(backtest: Backtest) -> str:
    results = [*backtest.pools.values(), *(backtest.base or {}).values()]
    first, last = min(each.start for each in results), max(each.time(len(each.lent) - 1) for each in results)
    return f"{first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M} UTC"


def assumptions(backtest: Backtest) -> list[str]:
    return [
        "The nodes and the pods' shapes are today's. Only the replica counts change.",
        "Other pods stay as they are, so a Job that holds its node now holds it throughout.",
        "PodDisruptionBudgets allow what they allow now, and a drain takes no time.",
        f"The planner runs once a minute, and a reclaimed node takes pods after {format_duration(backtest.delay)}.",
        "The most possible is with perfect packing, and no guard rail, reserve or hold.",
    ]


def render_text(backtest: Backtest) -> str:
    lines = [f"Backtest of {backtest.stack}, {period(backtest)}: {headline(backtest)}"]
    for title, body in _sections(backtest):
        lines += ["", title, *indented(body)] if body else []
    return "\n".join(map(printable, lines))


def render_markdown(backtest: Backtest) -> str:
    columns = {"this": figures(backtest, backtest.pools)}
    if backtest.base is not None:
        columns = {"base": figures(backtest, backtest.base)} | columns
    table = [f"| {period(backtest)} | {' | '.join(columns)} |", "|---" + "|--:" * len(columns) + "|"]
    table += [f"| {label} | {' | '.join(each[label] for each in columns.values())} |" for label in columns["this"]]
    summary = [f"### Slackwater backtest for {code(backtest.stack)}: {headline(backtest)}", "\n".join(table)]
    blocks = [Block(title, body) for title, body in _sections(backtest)]
    return document(summary, blocks, command="slackwater backtest", most_bytes=MARKDOWN_BYTES)


def render_json(backtest: Backtest) -> str:
    def pools(results: Mapping[str, PoolResult]) -> dict[str, object]:
        return {name: _pool_json(result, backtest.price) for name, result in results.items()}

    report = {"version": 1, "stack": backtest.stack, "headline": headline(backtest), "pools": pools(backtest.pools)}
    base = {} if backtest.base is None else {"base": {"pools": pools(backtest.base)}}
    return as_json(report | base | {"assumptions": assumptions(backtest), "warnings": backtest.warnings})


def _pool_json(result: PoolResult, price: float | None) -> dict[str, object]:
    minutes = enumerate(zip(result.lent.tolist(), result.waiting.tolist(), strict=True))
    return {
        "nodes": result.nodes,
        "nodeHoursLent": round(result.node_hours_lent, 2),
        "nodeHoursPossible": round(result.node_hours_possible, 2),
        **({} if price is None else {"worth": round(result.node_hours_lent * price, 2)}),
        "podMinutesWaited": result.pod_minutes_waited,
        "onlineEvictions": result.online_evictions,
        "offlineEvictions": result.offline_evictions,
        "worstMoments": list(map(_wait_json, result.waits()[:_WORST_MOMENTS])),
        "timeline": [{"time": result.time(at), "lent": lent, "waiting": waiting} for at, (lent, waiting) in minutes],
    }


def _wait_json(wait: Wait) -> dict[str, object]:
    sizes = {"pods": wait.most_pods, "podMinutes": wait.pod_minutes, "longestWait": wait.longest}
    return {"time": wait.start, "minutes": wait.minutes, **sizes}


def _sections(backtest: Backtest) -> Iterator[tuple[str, list[str]]]:
    base = backtest.base or {}
    for name in sorted({*backtest.pools, *base}):
        ours = figures(backtest, {name: backtest.pools[name]} if name in backtest.pools else {})
        theirs = figures(backtest, {name: base[name]} if name in base else {})
        before = {label: "" if backtest.base is None else f"{theirs[label]} -> " for label in ours}
        moments = worst_moments(backtest.pools[name]) if name in backtest.pools else []
        title = f"{name}, {counted((base | backtest.pools)[name].nodes, 'node')}"
        title += "" if backtest.base is None else ": base -> this"
        yield title, [*(f"{label}: {before[label]}{figure}" for label, figure in ours.items()), *moments]
    yield "Warnings", list(backtest.warnings)
    yield "It assumes", assumptions(backtest)


def _how_long(wait: Wait) -> str:
    return f"{counted(wait.longest, 'minute')} on {wait.start:%A at %H:%M} UTC"


def _total(pools: Mapping[str, PoolResult], figure: Callable[[PoolResult], float]) -> float:
    return sum(map(figure, pools.values()))
