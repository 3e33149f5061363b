"""`slackwater backtest`: replays past demand through the planner, and prints what lending would have done."""

import sys
import time
from argparse import Namespace
from collections.abc import Callable, Iterator, Mapping
from datetime import UTC, datetime
from itertools import count

from slackwater.backtest.replay import Replay
from slackwater.backtest.result import Backtest, PoolResult
from slackwater.cli import inputs
from slackwater.cli.messages import tell
from slackwater.declaration.model import Declaration
from slackwater.errors import SlackwaterError
from slackwater.history.csv_file import MOST_DAYS, read_csv
from slackwater.history.reader import SECONDS_KEPT, SECONDS_TO_READ, NoHistory, NoUsage
from slackwater.kube.history import History
from slackwater.kube.state import Snapshot
from slackwater.observe.snapshot import load_snapshot, read_live
from slackwater.report.backtest.summary import render_json, render_markdown, render_text
from slackwater.text import listed

_WEEK = 7 * 86400
_BAR = 30


def run(arguments: Namespace) -> int:
    written = inputs.read_declaration(arguments)
    declaration, base, not_asked = inputs.compare_with_base(arguments, written, without="so it is left out")
    lenders = {each.name for stack in filter(None, (declaration, base)) for each in stack.clusters if each.pools}
    has_history = arguments.history or any(each.prometheus for each in declaration.clusters if each.name in lenders)
    if arguments.if_changed and not (has_history and base and _pools(base) != _pools(declaration)):
        return 0
    if not lenders:
        raise SlackwaterError(f"the stack {declaration.stack} declares no pool, so there is nothing to backtest")
    # The file is read first, so that a mistake in it shows at once.
    names = [each.name for each in declaration.clusters]
    file = read_csv(arguments.history, names, zone=arguments.time_zone) if arguments.history else None
    snapshot = (
        load_snapshot(declaration, arguments.snapshot)
        if arguments.snapshot
        else read_live(declaration, history=NoHistory(), usage=NoUsage())
    )
    histories = file.clusters if file else _histories(declaration, snapshot, arguments.start)
    warnings = list(file.warnings) if file else [f"{name}: {warning}" for name, warning in not_asked.items()]
    warnings += [
        f"{name} is left out, as it is unreachable: {each.cause}" for name, each in snapshot.unreachable.items()
    ]
    warnings += [f"{name} is left out, as it has no history" for name in sorted(lenders - histories.keys())]
    ours, theirs = (
        list(_replays(arguments, each, snapshot, histories)) if each else [] for each in (declaration, base)
    )
    if not (ours or theirs):
        advice = "give --history, or set `prometheus` for the cluster in fleet.yaml"
        raise SlackwaterError("\n  ".join([f"there is no history to replay; {advice}", *warnings]))
    if unknown := sorted({workload for each in ours for workload in each.unknown}):
        warnings.append(f"left out, as the cluster has no pod or Deployment to show their shape: {listed(unknown)}")
    progress = _progress_bar(sum(len(each.times) for each in (*ours, *theirs)))

    def results(replays: list[Replay]) -> dict[str, PoolResult]:
        return {pool: result for each in replays for pool, result in each.run(progress).items()}

    backtest = Backtest(
        stack=declaration.stack,
        pools=results(ours),
        base=results(theirs) if base else None,
        delay=arguments.delay,
        price=arguments.price,
        warnings=(*warnings, *(warning for each in ours for warning in each.warnings)),
    )
    print(_render(backtest, arguments.format))
    return 0


def _pools(declaration: Declaration) -> object:
    return {cluster.name: cluster.pools for cluster in declaration.clusters if cluster.pools}


def _histories(declaration: Declaration, snapshot: Snapshot, first: datetime | None) -> dict[str, History]:
    """Take each cluster's history from the snapshot, or else from its Prometheus."""
    histories: dict[str, History] = {}
    for cluster in (each for each in declaration.clusters if each.name in snapshot.reachable):
        if isinstance(saved := snapshot.reachable[cluster.name].history, History):
            histories[cluster.name] = saved
        elif cluster.prometheus:
            from slackwater.history.prometheus import read_history

            tell(f"Reading the history of {cluster.name}")
            end = int(time.time())
            # The forecast needs the days before the first minute too.
            start = min(end - SECONDS_KEPT, int(first.timestamp()) - _WEEK if first else end)
            start = max(start, end - MOST_DAYS * 86400)
            histories[cluster.name] = read_history(cluster.prometheus, start=start, end=end, timeout=SECONDS_TO_READ)
    return {name: history for name, history in histories.items() if history.series}


def _replays(
    arguments: Namespace, declaration: Declaration, snapshot: Snapshot, histories: Mapping[str, History]
) -> Iterator[Replay]:
    for cluster in declaration.clusters:
        if not (cluster.pools and (state := snapshot.reachable.get(cluster.name)) and cluster.name in histories):
            continue
        history = histories[cluster.name]
        start = history.start if arguments.history else max(history.start, history.end - _WEEK)
        start = int(arguments.start.timestamp()) if arguments.start else start
        if not history.start <= start <= history.end:
            first, last = (f"{datetime.fromtimestamp(each, UTC):%FT%TZ}" for each in (history.start, history.end))
            raise SlackwaterError(f"--from must be within the history of {cluster.name}, from {first} to {last}")
        yield Replay(cluster, state, history, stack=declaration.stack, start=start, delay=arguments.delay)


def _progress_bar(minutes: int) -> Callable[[], None]:
    done, step = count(1), max(minutes // 100, 1)

    def advance() -> None:
        if (minute := next(done)) == minutes:
            print("\r\033[K", end="", file=sys.stderr, flush=True)
        elif minute % step == 0:
            bar = "#" * (_BAR * minute // minutes)
            print(f"\rReplaying [{bar:{_BAR}}] {minute / minutes:.0%}", end="", file=sys.stderr, flush=True)

    return advance if sys.stderr.isatty() else lambda: None


def _render(backtest: Backtest, form: str) -> str:
    if form == "html":
        from slackwater.report.backtest.chart import render_html

        return render_html(backtest)
    return {"text": render_text, "json": render_json, "markdown": render_markdown}[form](backtest)
