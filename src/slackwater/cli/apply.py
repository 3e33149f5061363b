"""`slackwater apply`"""

import time
from argparse import Namespace
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from slackwater.cli import inputs
from slackwater.cli.messages import Terminal, confirm, tell, tell_faults
from slackwater.declaration.git import commit_of
from slackwater.declaration.model import Declaration
from slackwater.declaration.project import load_declaration
from slackwater.engine.handoff import Handoff
from slackwater.engine.runner import Engine, LockedError, UpdateError
from slackwater.engine.saved_plan import SavedPlan, declaration_digests, load_plan
from slackwater.engine.staleness import changed_parts, stale_moves
from slackwater.errors import SlackwaterError
from slackwater.kube.api.client import Client, ClusterError
from slackwater.plan.reclaim_only import reclaim_lines, reclaim_only_if_due
from slackwater.policy.rules import judge
from slackwater.report.review import Review
from slackwater.report.text import render_text
from slackwater.snapshot import read_live
from slackwater.writers.applied_commit import Applied, record_applied
from slackwater.writers.controls import write_reclaim_only

_SECONDS_BETWEEN_TRIES = 2.0


def run(arguments: Namespace) -> int:
    saved = load_plan(arguments.file) if arguments.file else None
    engine, deadline = Engine(Path(), arguments.organization), time.monotonic() + arguments.wait
    while True:
        try:
            return _apply(engine, saved, arguments, deadline)
        except _StaleError:
            # Nobody has reviewed this plan, and the run that held the lock has overtaken it.
            if saved or not arguments.yes:
                raise


class _StaleError(SlackwaterError):
    pass


def _apply(engine: Engine, saved: SavedPlan | None, arguments: Namespace, deadline: float) -> int:
    handoff = _saved(saved, arguments) if saved else _fresh(arguments)
    # Under `up` a pack stops only the resource at fault, so the preview is what keeps a violation from any write.
    review = Review(handoff.plan, preview=(preview := engine.preview(handoff)))
    print(render_text(review), flush=True)
    if review.mandatory_violations() or preview.errors:
        tell_faults(review)
        _reclaim_only(engine, review, handoff.declaration, deadline, ask=not (saved or arguments.yes))
        return 1
    if saved:
        _refuse(saved.unreviewed(preview.deletions))
    elif not arguments.yes:
        confirm("Apply this plan?", otherwise="nothing was applied")
    if saved or not arguments.yes:
        _refuse_if_stale(handoff)
    _tell_watchers(handoff)
    _update(engine, engine.update, handoff, deadline)
    return 1 if tell_faults(review) else 0


def _reclaim_only(engine: Engine, review: Review, declaration: Declaration, deadline: float, *, ask: bool) -> None:
    """No rule may keep a node from coming back. The retreat is planned afresh, since it counts on no other write."""
    due = (
        reclaim_only_if_due(declaration, read_live(declaration), datetime.now(UTC))
        if review.mandatory_violations()
        else None
    )
    if due is None:
        tell("Nothing was applied.")
        return
    handoff = Handoff(*due)
    tell("\n  ".join(["Only reclaims and Mid withdrawals go ahead:", *reclaim_lines(handoff.plan)]))
    if ask:
        confirm("Apply these?", otherwise="nothing was applied")
    try:
        _update(engine, partial(engine.reclaim_only, preview=review.preview), handoff, deadline)
    except UpdateError:
        # Only a preview with no fault has shown that these are the stack's clusters.
        if review.preview is None or review.preview.faults:
            raise
        tell("Pulumi failed, so they are written without it. The next update records them.")
        for cluster in handoff.declaration.clusters:
            part = handoff.plan.clusters[cluster.name]
            pools, mid = [pool.goal for pool in part.pools.values()], part.mid.goal if part.mid else None
            write_reclaim_only(Client(cluster.context), pools, mid, Terminal())


def _update(engine: Engine, update: Callable[[Handoff], None], handoff: Handoff, deadline: float) -> None:
    for attempt in count():
        try:
            update(handoff)
            break
        except LockedError as error:
            if (left := deadline - time.monotonic()) <= 0:
                raise
            if not attempt:
                tell(f"waiting up to {left:.0f}s: {error}")
        time.sleep(_SECONDS_BETWEEN_TRIES)
        _refuse_if_stale(handoff)
    try:
        engine.prune_history(handoff.plan.stack)
    except SlackwaterError as error:
        tell(f"warning: {error}")


def _fresh(arguments: Namespace) -> Handoff:
    found = inputs.read_inputs(arguments)
    return Handoff(found.declaration, inputs.make_plan(arguments, found))


def _saved(saved: SavedPlan, arguments: Namespace) -> Handoff:
    stack = saved.plan.stack
    if arguments.rebalance:
        raise SlackwaterError("a saved plan is applied as it is; give --rebalance to `plan`")
    if arguments.stack not in (None, stack):
        raise SlackwaterError(f"the plan is for the stack {stack}, not {arguments.stack}")
    declaration = replace(load_declaration(Path(), stack), **saved.overrides | inputs.overrides(arguments))
    _refuse(changed_parts(saved.digests, declaration_digests(declaration)))
    # The limits may have changed, or a freeze begun, since the review.
    violations = judge(saved.plan.facts.values(), declaration.policy, datetime.now(UTC))
    return Handoff(declaration, replace(saved.rejoined(declaration), violations=violations))


def _tell_watchers(handoff: Handoff) -> None:
    """So that one which follows git does not undo this apply with an older commit."""
    declaration, planned = handoff
    try:
        applied = Applied(commit=commit_of(Path(), "HEAD"), at=time.time())
    except (SlackwaterError, FileNotFoundError):
        return  # not in a git repository
    for cluster in declaration.clusters:
        try:
            if not planned.clusters[cluster.name].unreachable:
                record_applied(Client(cluster.context), applied, stack=declaration.stack)
        except ClusterError as error:
            tell(f"warning: the commit is not recorded for `watch`: {error}")


def _refuse_if_stale(handoff: Handoff) -> None:
    declaration, planned = handoff
    _refuse(list(stale_moves(planned, declaration, read_live(declaration), datetime.now(UTC))))


def _refuse(reasons: list[str]) -> None:
    if reasons:
        raise _StaleError("the plan is stale, so nothing was applied; plan again\n  " + "\n  ".join(reasons))
