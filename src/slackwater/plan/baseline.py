"""Plans a pull request's base revision on the same snapshot, so that a review can show what the change causes."""

from datetime import datetime

from msgspec.structs import replace

from slackwater.declaration.model import Declaration
from slackwater.declaration.policy_settings import PolicySettings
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


def plan_base(base: Declaration, snapshot: Snapshot, now: datetime) -> Plan:
    unread = Unreachable("it has left fleet.yaml")
    clusters = {cluster.name: snapshot.clusters.get(cluster.name, unread) for cluster in base.clusters}
    host = (snapshot.host or unread) if base.host_context else None
    return plan(replace(base, policy=PolicySettings()), Snapshot(clusters=clusters, host=host), now)
