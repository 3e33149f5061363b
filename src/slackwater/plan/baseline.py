"""Plans a pull request's base revision on the same snapshot, so that a review can show what the change causes."""

from collections.abc import Mapping
from datetime import datetime

from msgspec.structs import replace

from slackwater.declaration.model import Declaration
from slackwater.declaration.policy_settings import PolicySettings
from slackwater.declaration.prometheus import Prometheus
from slackwater.kube.state import Snapshot, Unreachable
from slackwater.plan.model import Plan
from slackwater.plan.planner import plan


def with_base_plugins(head: Declaration, base: Declaration) -> Declaration:
    """Return `head` with the base's resource plugins added, so that one snapshot serves both plans."""
    plugins = {cluster.name: cluster.resource_plugins for cluster in base.clusters}
    clusters = tuple(
        replace(each, resource_plugins=tuple(dict.fromkeys(each.resource_plugins + plugins.get(each.name, ()))))
        for each in head.clusters
    )
    katalyst = head.enable_katalyst_support or base.enable_katalyst_support
    return replace(head, clusters=clusters, enable_katalyst_support=katalyst)


def with_base_connections(head: Declaration, base: Declaration | None) -> tuple[Declaration, dict[str, str]]:
    """Return `head` with the base's Prometheus connections, and a warning for each cluster whose own is not used.

    A connection names a URL, and a variable or file to send there. So a change that is not yet reviewed may choose
    neither. `base` is None if it cannot be read.
    """
    reviewed = {cluster.name: cluster.prometheus for cluster in base.clusters} if base else {}
    clusters = []
    warnings = {}
    for cluster in head.clusters:
        connection = reviewed.get(cluster.name)
        if cluster.prometheus is None or _is_same_connection(cluster.prometheus, connection):
            clusters.append(cluster)
            continue
        clusters.append(replace(cluster, prometheus=connection))
        if connection:
            warnings[cluster.name] = "its `prometheus` has changed; the base's is used until the change is merged"
        elif base:
            warnings[cluster.name] = "its `prometheus` is new, and is not asked until the change is merged"
        else:
            warnings[cluster.name] = "its `prometheus` is not asked, since the base's cannot be read"
    return replace(head, clusters=tuple(clusters)), warnings


def _is_same_connection(head: Prometheus, base: Prometheus | None) -> bool:
    """A selector only narrows a query, so a change may try its own."""
    return base is not None and replace(head, selector=base.selector) == base


def with_warnings(planned: Plan, warnings: Mapping[str, str]) -> Plan:
    """`warnings` are by cluster."""
    clusters = dict(planned.clusters)
    for name, warning in warnings.items():
        clusters[name] = replace(clusters[name], warnings=(warning, *clusters[name].warnings))
    return replace(planned, clusters=clusters)


def plan_base(base: Declaration, snapshot: Snapshot, now: datetime) -> Plan:
    unread = Unreachable("it has left fleet.yaml")
    known = {**snapshot.departed, **snapshot.clusters}
    clusters = {cluster.name: known.get(cluster.name, unread) for cluster in base.clusters}
    host = (snapshot.host or unread) if base.host_context else None
    return plan(
        replace(base, policy=PolicySettings()), Snapshot(clusters=clusters, departed=snapshot.departed, host=host), now
    )
