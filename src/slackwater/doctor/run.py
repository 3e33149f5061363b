"""Runs every check on every cluster."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import datetime
from functools import partial
from typing import Any, NamedTuple

from slackwater.declaration.model import Cluster, Declaration, Part
from slackwater.doctor import conflicts, permissions
from slackwater.doctor.autoscalers import check_autoscaler, check_karpenter, with_karpenter_pools
from slackwater.doctor.controllers import CONTROLLERS
from slackwater.doctor.findings import Check, Finding, Severity
from slackwater.doctor.mid import check_mid_from_prometheus
from slackwater.doctor.permissions import check_permissions
from slackwater.doctor.pools import check_priorities, check_selectors, check_tolerations
from slackwater.doctor.prerequisites import check_expiry, check_host_crds, check_member_crds, check_metrics, serves
from slackwater.errors import SlackwaterError
from slackwater.federation.model.kinds import HOST_KINDS
from slackwater.federation.model.plan import FederationPlan
from slackwater.federation.planner import plan_federation
from slackwater.history.reader import HistoryReader, UsageReader
from slackwater.kube.api.client import Client
from slackwater.kube.api.read import health_problem, read_cluster, read_state
from slackwater.kube.objects import NAMESPACES, Kind
from slackwater.kube.state import ClusterState, Snapshot, Unreachable
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.observe.listings import with_listings
from slackwater.observe.snapshot import CONCURRENT_READS, kinds_to_read
from slackwater.plan.advice import Adviser
from slackwater.plan.model import written_declaration
from slackwater.plan.planner import shared_nodes
from slackwater.tide.model.plan import Outlook

HOST = "_host"


@dataclass
class _Probe:
    """The findings from querying one API server, and the objects that were read."""

    findings: list[Finding] = field(default_factory=list)
    state: ClusterState | Unreachable = field(default_factory=lambda: Unreachable("it was not read"))


class Examination(NamedTuple):
    findings: dict[str, list[Finding]]
    """By member name. The host's are under `_host`."""
    outlooks: dict[str, Outlook]
    """By `cluster/pool`."""


def examine(declaration: Declaration, *, now: datetime, applying: bool = True) -> Examination:
    """With `applying=False`, only read permissions are required."""
    with ThreadPoolExecutor(CONCURRENT_READS) as threads:
        started = {each.name: threads.submit(_probe, declaration, each, applying, now) for each in declaration.clusters}
        if declaration.host_context:
            started[HOST] = threads.submit(_probe, declaration, None, applying, now)
    probes = {name: future.result() for name, future in started.items()}
    snapshot = Snapshot(
        clusters={each.name: probes[each.name].state for each in declaration.clusters},
        host=probes[HOST].state if HOST in probes else None,
    )
    inspected = inspect(declaration, snapshot, now=now)
    findings = {name: [*probe.findings, *inspected.get(name, ())] for name, probe in probes.items()}
    return Examination(findings, pool_outlooks(declaration, snapshot, now))


def pool_outlooks(declaration: Declaration, snapshot: Snapshot, now: datetime) -> dict[str, Outlook]:
    """Return the outlooks and the advice that `slackwater plan` gives, by `cluster/pool`."""
    outlooks: dict[str, Outlook] = {}
    for cluster in declaration.clusters:
        state = snapshot.reachable.get(cluster.name)
        if state is None or shared_nodes(cluster, state):
            continue
        # An unhealthy cluster lends nothing, whatever is changed. Under `observeOnly`, a plan shows what it could.
        if state.unhealthy and Part.TIDE not in declaration.observe_only:
            continue
        adviser = Adviser(declaration, cluster, state, now)
        plans = adviser.with_remedies(adviser.plan(), detail=False)
        outlooks |= {f"{cluster.name}/{name}": plan.outlook for name, plan in plans.items() if plan.outlook}
    return outlooks


def inspect(declaration: Declaration, snapshot: Snapshot, *, now: datetime) -> dict[str, list[Finding]]:
    """Run the checks that need no API server."""
    federation = plan_federation(declaration, snapshot, mid={}, now=now)
    found = {
        cluster.name: list(_inspect_member(declaration, cluster, state, federation, now))
        for cluster in declaration.clusters
        if (state := snapshot.reachable.get(cluster.name))
    }
    if host := snapshot.reachable_host:
        found[HOST] = list(conflicts.check_host_writers(declaration, host, now=now))
    return found


def kinds_to_inspect(declaration: Declaration, cluster: Cluster) -> Sequence[Kind[Any]]:
    return (*kinds_to_read(declaration, cluster), CONTROLLERS)


def _inspect_member(
    declaration: Declaration, cluster: Cluster, state: ClusterState, federation: FederationPlan, now: datetime
) -> Iterator[Finding]:
    placed_here = [each for each in declaration.workloads if cluster.name in federation.objects[each.key].weights]
    yield from check_metrics(cluster, state, stack=declaration.stack, now=now)
    yield from check_mid_from_prometheus(cluster, state)
    yield from check_selectors(cluster, state)
    for pool in cluster.pools:
        yield from check_tolerations(pool, state, placed_here)
        yield from check_priorities(pool, state)
    yield from conflicts.check_pool_writers(cluster, state, stack=declaration.stack, now=now)
    yield from conflicts.check_mid_writers(cluster, state, stack=declaration.stack, now=now)
    yield from conflicts.check_workload_writers(cluster.name, federation)
    yield from check_autoscaler(cluster.pools, state, now=now)
    yield from check_karpenter(cluster.pools, state)


def _probe(declaration: Declaration, cluster: Cluster | None, applying: bool, now: datetime) -> _Probe:
    """Query a member, or the host if `cluster` is None."""
    context = cluster.context if cluster else declaration.host_context or ""
    # Pulumi's preview identifies the host by one of its namespaces.
    kinds = kinds_to_inspect(declaration, cluster) if cluster else (*HOST_KINDS, NAMESPACES)
    probe = _Probe()
    try:
        client = Client(context)
        if unhealthy := health_problem(client, declaration.health_timeout):
            remedy = f"see which check fails in `kubectl --context {context} get --raw '/healthz?verbose'`"
            probe.findings.append(Check.ACCESS.fault(f"it is unhealthy, so nothing is lent: {unhealthy}", remedy))
        probe.findings += check_expiry(client, now=now)
        unreadable = check_permissions(client, permissions.to_read(kinds), purpose="plan, so most checks did not run")
        probe.findings += unreadable
        if applying:
            probe.findings += check_permissions(client, _needed_to_apply(client, declaration, cluster), purpose="apply")
        if applying and cluster and (cluster.pools or cluster.has_mid_from_prometheus):
            # Only advice, since the watcher may have credentials of its own.
            wanted = [*permissions.to_watch(declaration.stack, kinds)]
            wanted += permissions.to_evict_mid_pods() if cluster.has_mid_from_prometheus else []
            probe.findings += check_permissions(client, wanted, purpose="watch or pause", severity=Severity.ADVICE)
        probe.findings += _check_propagation(client, declaration, cluster, applying=applying) if cluster else []
        probe.findings += check_member_crds(client, declaration, cluster) if cluster else check_host_crds(client)
        if not unreadable:
            reader = with_listings(read_state, declaration) if cluster else read_state
            probe.state = read_cluster(context, kinds, health_timeout=declaration.health_timeout, reader=reader)
            if isinstance(probe.state, Unreachable):
                raise SlackwaterError(probe.state.cause)
            probe.state = with_karpenter_pools(client, probe.state)
            if cluster:
                # The forecast keeps nodes online, so an outlook without its history would promise too many.
                history = HistoryReader().whole(cluster)
                probe.state = probe.state.observed(history=history, usage=UsageReader().whole(cluster))
    except SlackwaterError as error:
        remedy = f"see that `kubectl --context {context} get --raw /healthz` answers ok, and run this again"
        probe.findings.append(Check.ACCESS.fault(f"it cannot be checked: {error}", remedy))
    return probe


def _check_propagation(client: Client, declaration: Declaration, cluster: Cluster, *, applying: bool) -> list[Finding]:
    needs, check = permissions.to_propagate(client, declaration, cluster), partial(check_permissions, client)
    is_written = applying and Part.WORKLOADS not in declaration.observe_only
    return [
        *check(needs.to_plan, purpose="plan the stack's objects"),
        *check(needs.to_check, purpose="see quotas, or what pods refer to", severity=Severity.ADVICE),
        *check(
            needs.to_watch if is_written else (),
            purpose="watch the stack's objects, so `watch` polls",
            severity=Severity.ADVICE,
        ),
        *check(needs.to_apply if is_written else (), purpose="apply the stack's objects"),
    ]


def _needed_to_apply(
    client: Client, declaration: Declaration, cluster: Cluster | None
) -> Iterator[permissions.Permission]:
    written = written_declaration(declaration)
    if cluster is None:
        yield from permissions.to_apply_on_host() if written.host_context else ()
        return
    cluster = written.clusters[declaration.clusters.index(cluster)]
    yield from permissions.to_apply(written, cluster)
    if cluster.pools and not serves(client, TIDE_POOLS):
        yield from permissions.to_install_pool_crd()
