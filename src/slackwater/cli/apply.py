"""`slackwater apply`: plans once or loads a saved plan, previews it, and runs Pulumi on it."""

import time
from argparse import Namespace
from datetime import UTC, datetime
from itertools import count
from pathlib import Path

from msgspec.structs import replace

from slackwater.cli import inputs
from slackwater.cli.messages import Terminal, confirm, tell, tell_all, tell_faults
from slackwater.declaration.model import Declaration
from slackwater.declaration.project import load_declaration
from slackwater.engine.handoff import Handoff
from slackwater.engine.identity import recorded_ids, require_own_cluster
from slackwater.engine.runner import Engine, LockedError, UpdateError
from slackwater.engine.saved_plan import SavedPlan, load_plan
from slackwater.engine.staleness import stale_moves
from slackwater.errors import SlackwaterError
from slackwater.kube.api.client import Client
from slackwater.observe.snapshot import read_live
from slackwater.plan.model import Plan
from slackwater.plan.planner import plan
from slackwater.plan.reclaim_only import is_reclaim_due, reclaim_lines, reclaim_only_if_due
from slackwater.policy.rules import judge
from slackwater.report.review import Review
from slackwater.report.text import render_text
from slackwater.writers.applied_commit import record_commit
from slackwater.writers.controls import write_reclaim_only

_RETRY_SECONDS = 2.0


class _StaleError(SlackwaterError):
    """The clusters or the declaration have changed since the plan was made."""


def run(arguments: Namespace) -> int:
    saved = load_plan(arguments.file) if arguments.file else None
    engine, deadline = Engine(Path(), arguments.organization), time.monotonic() + arguments.wait
    while True:
        try:
            return _apply(engine, saved, arguments, deadline)
        except _StaleError:
            # Another run held the lock and made the plan stale. Plan again, unless someone reviewed this plan.
            if saved or not arguments.yes:
                raise


def _apply(engine: Engine, saved: SavedPlan | None, arguments: Namespace, deadline: float) -> int:
    handoff = _check_saved_plan(saved, arguments) if saved else _plan_now(arguments)
    # During `up` a policy pack stops only the violating resource. Previewing first blocks every write.
    preview = engine.preview(handoff)
    review = Review(handoff.plan, preview=preview)
    print(render_text(review), flush=True)
    if review.mandatory_violations() or preview.errors:
        tell_faults(review)
        _reclaim_only(engine, review, handoff.declaration, ask=not (saved or arguments.yes))
        return 1
    if saved:
        _refuse(saved.unreviewed(preview.deletions))
    elif not arguments.yes:
        confirm("Apply this plan?", otherwise="nothing was applied")
    if saved or not arguments.yes:
        _refuse_if_stale(handoff)
    tell_all("warning", record_commit(Path(), *handoff))
    try:
        _update(engine, handoff, deadline)
    except UpdateError:
        # The plan's own errors may be the cause, and they name the remedy.
        tell_faults(review)
        raise
    return 1 if tell_faults(review) else 0


def _reclaim_only(engine: Engine, review: Review, declaration: Declaration, *, ask: bool) -> None:
    """A policy violation must not block reclaims. Plan them again, because the other writes will not happen."""
    snapshot = read_live(declaration, is_reclaim_due=is_reclaim_due) if review.mandatory_violations() else None
    if not (snapshot and (due := reclaim_only_if_due(declaration, snapshot, datetime.now(UTC)))):
        tell("Nothing was applied.")
        return
    recorded, planned = recorded_ids(engine, declaration.stack), due[1]
    for name, state in snapshot.reachable.items():
        require_own_cluster(name, state, recorded, stack=declaration.stack)
    tell("\n  ".join(["Only reclaims and Mid withdrawals go ahead:", *reclaim_lines(planned)]))
    if ask:
        confirm("Apply these?", otherwise="nothing was applied")
    for cluster in (each for each in declaration.clusters if each.name in snapshot.reachable):
        part = planned.clusters[cluster.name]
        write_reclaim_only(Client(cluster.context), part.pools.values(), part.mid, Terminal())


def _update(engine: Engine, handoff: Handoff, deadline: float) -> None:
    for attempt in count():
        try:
            engine.update(handoff)
            break
        except LockedError as error:
            if (left := deadline - time.monotonic()) <= 0:
                raise
            if not attempt:
                tell(f"waiting up to {left:.0f}s: {error}")
        time.sleep(_RETRY_SECONDS)
        _refuse_if_stale(handoff)
    try:
        engine.prune_history(handoff.plan.stack)
    except SlackwaterError as error:
        tell(f"warning: {error}")


def _plan_now(arguments: Namespace) -> Handoff:
    found = inputs.read_inputs(arguments)
    return Handoff(found.declaration, inputs.make_plan(arguments, found))


def _check_saved_plan(saved: SavedPlan, arguments: Namespace) -> Handoff:
    stack = saved.plan.stack
    if arguments.rebalance:
        raise SlackwaterError("a saved plan is applied as it is; give --rebalance to `plan`")
    if arguments.stack not in (None, stack):
        raise SlackwaterError(f"the plan is for the stack {stack}, not {arguments.stack}")
    declaration = replace(load_declaration(Path(), stack), **saved.overrides | inputs.overrides(arguments))
    _refuse(saved.changed_parts(declaration))
    planned = saved.rejoined(declaration)
    if saved.reviewed is not None:
        planned = _with_fresh_objects(planned, saved, declaration)
    # The limits may have changed, or a freeze begun, since the review.
    violations = judge(saved.plan.facts.values(), declaration.policy, datetime.now(UTC))
    return Handoff(declaration, replace(planned, violations=violations))


def _with_fresh_objects(planned: Plan, saved: SavedPlan, declaration: Declaration) -> Plan:
    snapshot = read_live(declaration, is_reclaim_due=is_reclaim_due)
    # The file does not say whether it was planned with --rebalance.
    plans = [plan(declaration, snapshot, datetime.now(UTC), rebalance=rebalance) for rebalance in (False, True)]
    fresh = min(plans, key=lambda fresh: len(saved.unreviewed_objects(fresh.objects)))
    _refuse(saved.unreviewed_objects(fresh.objects))
    return replace(planned, objects=fresh.objects, inventory=fresh.inventory)


def _refuse_if_stale(handoff: Handoff) -> None:
    declaration, planned = handoff
    snapshot = read_live(declaration, is_reclaim_due=is_reclaim_due)
    _refuse(list(stale_moves(planned, declaration, snapshot, datetime.now(UTC))))


def _refuse(reasons: list[str]) -> None:
    if reasons:
        raise _StaleError("the plan is stale, so nothing was applied; plan again\n  " + "\n  ".join(reasons))
