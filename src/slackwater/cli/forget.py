"""`slackwater forget`: drops a lost member from Pulumi's state, without contacting it."""

from argparse import Namespace
from collections.abc import Iterator
from pathlib import Path

from slackwater.cli import inputs
from slackwater.cli.messages import confirm, tell
from slackwater.declaration.model import Declaration
from slackwater.engine.forget import Traces, erase, find_traces, without_member
from slackwater.engine.runner import Engine
from slackwater.errors import SlackwaterError
from slackwater.federation.model.plan import ObjectPlan
from slackwater.history.reader import NoHistory, NoUsage
from slackwater.observe.snapshot import read_live
from slackwater.plan.model import Plan
from slackwater.plan.planner import plan
from slackwater.report.messages import object_errors
from slackwater.text import counted, listed, printable
from slackwater.writers.applications import strike_off


def run(arguments: Namespace) -> int:
    declaration, member = inputs.read_declaration(arguments), arguments.member
    engine = Engine(Path(), arguments.organization)
    traces = find_traces(engine.export_state(declaration.stack), declaration, member)
    if not traces.contexts:
        # Suggest no similar name, because it would be that of a live member.
        raise SlackwaterError(f"there is nothing to forget: no member {member!r} is declared or left in the state")
    rest = without_member(declaration, traces)
    snapshot = read_live(rest, history=NoHistory(), usage=NoUsage(), forgotten=[member])
    planned = plan(rest, snapshot, inputs.moment(arguments))
    print(*map(printable, _preview(traces, planned)), sep="\n", flush=True)
    if not arguments.yes:
        confirm(f"Forget {member}?", otherwise="nothing was forgotten")
    strike_off(member, planned.inventory, stack=declaration.stack)
    # Read again, since other runs may have written the state while we planned and asked.
    state = engine.export_state(declaration.stack)
    engine.import_state(declaration.stack, erase(state, find_traces(state, declaration, member)))
    tell(f"{member} is forgotten. {_next_step(declaration, rest, member)}")
    return 0


def _preview(traces: Traces, planned: Plan) -> Iterator[str]:
    member = traces.member
    yield f"Forgetting {member} drops {counted(len(traces.resources), 'resource')} from Pulumi's state."
    yield "It is not contacted: its workloads and other objects, node labels, taints and Mid values stay as they are."
    for key in sorted({*traces.replicas, *planned.workloads}):
        workload = planned.workloads.get(key)
        changes = workload.changes if workload else ()
        recorded = (int(change.old) for change in changes if change.name == member and change.old)
        if lost := next(recorded, traces.replicas.get(key, 0)):
            yield f"  {key}: {counted(lost, 'replica')} in {member}; {_outcome(workload)}"
    yield from (f"warning: {warning}" for warning in (*planned.unread(refused=False), *planned.unread(refused=True)))


def _outcome(workload: ObjectPlan | None) -> str:
    if workload is None or workload.removed:
        return "git no longer declares it"
    if workload.is_left_alone:
        return "not replaced: " + "; ".join(object_errors(workload))
    had = workload.reasoning.current
    counts = (
        f"{name} {had.get(name, 0)} -> {count}" if count != had.get(name) else f"{name} stays at {count}"
        for name, count in workload.replicas.items()
    )
    return "; ".join([", ".join(counts), *workload.warnings])


def _next_step(declaration: Declaration, rest: Declaration, member: str) -> str:
    places = ["`clusters`"] if rest.clusters != declaration.clusters else []
    places += ["`host`"] if rest.host_context != declaration.host_context else []
    if placed := [each.short_key for each in declaration.objects if each.policy and member in each.policy.placement]:
        places.append(f"the placement of {listed(placed)}")
    if not places:
        return "The next apply moves its replicas."
    return (
        f"Now take it out of {' and '.join(places)}, and apply to move its replicas. "
        "If a run that still declares it comes first, forget it again."
    )
