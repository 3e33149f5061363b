"""The Pulumi run that a component is part of: its plan, its earlier state, and how it ends."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime
from pathlib import Path
from typing import NamedTuple

import pulumi
from msgspec.structs import replace

from pulumi_slackwater.cluster_ids import next_pins, renamed
from pulumi_slackwater.protocol import CLUSTERS, ResourceType
from pulumi_slackwater.state import former_names, outputs_of
from slackwater.declaration.model import Cluster, Declaration
from slackwater.declaration.policy_settings import read_policy_settings
from slackwater.declaration.workloads import DeclaredObject
from slackwater.engine.identity import Pin
from slackwater.errors import SlackwaterError
from slackwater.observe.snapshot import read_live
from slackwater.plan.model import ClusterPlan, Plan
from slackwater.plan.planner import plan
from slackwater.plan.reclaim_only import is_reclaim_due, reclaim_only_if_due
from slackwater.report.messages import describe_violation, plan_errors, plan_warnings

_HOST = "_host"

pins: dict[str, str] = {}
"""The ID and context of each cluster in the plan whose resources are being registered."""
_unfinished: list[pulumi.Output[object]] = []
_errors: list[str] = []


@contextmanager
def plain_errors() -> Iterator[None]:
    """Show our errors as Pulumi shows its own, with no traceback."""
    try:
        yield
    except SlackwaterError as error:
        raise pulumi.RunError(str(error)) from None


class Planned(NamedTuple):
    """What `Fleet` gives a component that lies in one cluster."""

    plan: Plan
    cluster: str
    provider: pulumi.ProviderResource | None = None
    """For the cluster that the component's Kubernetes objects are in."""
    neighbours: Sequence[str] = ()
    """The contexts of the stack's other clusters with pools."""

    @property
    def part(self) -> ClusterPlan:
        return self.plan.clusters[self.cluster]


def plan_alone(
    component: pulumi.Resource,
    clusters: Sequence[Cluster],
    *,
    host_context: str | None = None,
    workload: DeclaredObject | None = None,
) -> Plan:
    """Plan for a component that has no `Fleet` to do it."""
    with plain_errors():
        declaration = Declaration(
            stack=pulumi.get_stack(),
            clusters=tuple(sorted(clusters, key=lambda cluster: cluster.name)),
            host_context=host_context,
            objects=(workload,) if workload else (),
            only=workload.key if workload else "",
            policy=read_policy_settings(Path("policy"), pulumi.get_stack()),
        )
        planned = plan_afresh(declaration)
    pin_clusters(declaration, planned)
    announce(planned, component)
    return planned


def plan_afresh(declaration: Declaration) -> Plan:
    """Plan on the live clusters. If policy blocks that, return any reclaim-only plan, with the violations."""
    snapshot = read_live(declaration, is_reclaim_due=is_reclaim_due)
    now = datetime.now(UTC)
    planned = plan(declaration, snapshot, now)
    due = reclaim_only_if_due(declaration, snapshot, now) if planned.forbidden else None
    return replace(due[1], violations=planned.violations) if due else planned


def pin_clusters(declaration: Declaration, planned: Plan) -> None:
    """Record the clusters' IDs. Call it before registering any writer, since a changed ID ends the program."""
    contexts = {cluster.name: cluster.context for cluster in declaration.clusters}
    unreachable = {name for name in contexts if name not in planned.clusters or planned.clusters[name].unreachable}
    if declaration.host_context:
        contexts[_HOST] = declaration.host_context
        unreachable |= {_HOST} if planned.host_unreachable else set()
    recorded = [outputs.get(CLUSTERS, {}) for kind in ResourceType for outputs in outputs_of(kind).values()]
    members = {cluster.name: cluster.context for cluster in declaration.clusters}
    if planned.is_reclaim_only:
        others = {
            name: Pin.parse(pin).context for each in recorded for name, pin in each.items() if name not in contexts
        }
        contexts, unreachable = contexts | others, unreachable | set(others)
    with plain_errors():
        found = next_pins(contexts, unreachable=unreachable, recorded=recorded)
    pins.clear()
    pins.update(found)
    former_names.clear()
    gone = {name: pin for each in recorded for name, pin in each.items() if name not in (*members, _HOST)}
    former_names.update(renamed(members, found, gone))


def announce(planned: Plan, component: pulumi.Resource, *, fail: bool = True) -> None:
    """Log the plan's messages. Call it before registering any writer, since a violation may end the program."""
    stops = planned.forbidden and not planned.is_reclaim_only
    for violation in planned.violations:
        (pulumi.error if violation.mandatory and stops else pulumi.warn)(
            f"policy {describe_violation(violation)}", component
        )
    if stops:
        raise pulumi.RunError("the plan violates the stack's policy, so nothing is written")
    for warning in plan_warnings(planned):
        pulumi.warn(warning, component)
    errors = plan_errors(planned)
    if planned.forbidden:
        errors.append("the plan violates the stack's policy, so only its reclaims and Mid withdrawals are written")
    # A failed preview would stop `pulumi up` from applying the rest of the plan, which may hold a reclaim.
    if pulumi.runtime.is_dry_run():
        for error in errors:
            pulumi.warn(f"the update will end in an error: {error}", component)
    elif fail:
        fail_run_at_its_end(component.urn.apply(lambda _: errors), component)


def fail_run_at_its_end(outcome: pulumi.Output[Sequence[str]], resource: pulumi.Resource) -> None:
    """Show the errors when they are known, and fail once every other outcome is known too.

    An exception ends the program at once, which would lose later errors and the resources that wait for others.
    """

    def finish(errors: Sequence[str]) -> None:
        for error in errors:
            pulumi.error(error, resource)
        _errors.extend(errors)
        _unfinished.pop()
        if _errors and not _unfinished:
            raise pulumi.RunError("part of the plan was not applied; the errors above say which")

    _unfinished.append(outcome.apply(finish))
