"""Writes a member's status on its FederatedCluster, and removes what we added. It never creates the object."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec

from slackwater.federation.members.status import conditions, status_is_ours
from slackwater.federation.model.kinds import FEDERATED_CLUSTERS, PLUGINS_ANNOTATION, FederatedCluster
from slackwater.federation.model.marks import MEMBER_MARK, MemberMark
from slackwater.federation.model.plan import MemberGoal, Resources
from slackwater.kube.api.client import Client, client_for, retrying_conflicts
from slackwater.kube.marks import REVISION

_PULUMI_OPTIONS = ("pulumi.com/patchForce", "pulumi.com/patchFieldManager")


def apply_member(goal: MemberGoal, *, previous: MemberGoal | None, progress: Callable[[str], None]) -> MemberGoal:
    client = client_for(goal.host)
    # Dropping a label from an apply deletes it, also where we had only overwritten someone else's value.
    dropped = [key for key in previous.labels if key not in goal.labels and key in previous.found] if previous else []
    if previous and dropped:
        labels = {key: previous.found[key] for key in dropped}
        client.merge_patch(FEDERATED_CLUSTERS.path(goal.member), {"metadata": {"labels": labels}})
    if goal.pending:
        progress(f"writing the status of {goal.member}")
        retrying_conflicts(lambda: _write_status(client, goal))
    return msgspec.structs.replace(goal, pending=())


def release_member(goal: MemberGoal) -> None:
    client = client_for(goal.host)
    retrying_conflicts(lambda: _withdraw_status(client, goal))
    live = client.get(FEDERATED_CLUSTERS, goal.member)
    if live is None or not _is_ours(live, goal):
        return
    labels = {key: goal.found.get(key) for key in goal.labels}
    annotations = {key: goal.found.get(key) for key in (PLUGINS_ANNOTATION, MEMBER_MARK, REVISION, *_PULUMI_OPTIONS)}
    metadata = {"uid": live.metadata.uid, "labels": labels, "annotations": annotations}
    client.merge_patch(FEDERATED_CLUSTERS.path(goal.member), {"metadata": metadata})


def _is_ours(live: FederatedCluster, goal: MemberGoal) -> bool:
    """An object without any of our annotations was recreated after we wrote to it."""
    mark = MemberMark.read(live)
    return mark.stack == goal.stack if mark else REVISION in live.metadata.annotations


def _write_status(client: Client, goal: MemberGoal) -> None:
    if (live := client.get_json(FEDERATED_CLUSTERS.path(goal.member))) is None:
        return
    status = live.get("status", {})
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    by_type = {condition["type"]: condition for condition in status.get("conditions", ())}
    for wanted in conditions(ready=bool(goal.ready)):
        old = by_type.get(wanted.type, {})
        since = old.get("lastTransitionTime", now) if old.get("status") == wanted.status else now
        by_type[wanted.type] = msgspec.to_builtins(wanted) | {"lastProbeTime": now, "lastTransitionTime": since}
    patch: dict[str, Any] = {"conditions": list(by_type.values())}
    if goal.ready and goal.resources:
        patch["resources"] = _replacing(status.get("resources", {}), goal.resources)
    _patch_status(client, live, patch)


def _replacing(written: Mapping[str, Any], resources: Resources) -> dict[str, Any]:
    return {
        "schedulableNodes": resources.schedulable_nodes,
        "allocatable": dict.fromkeys(written.get("allocatable", ())) | resources.allocatable,
        "available": dict.fromkeys(written.get("available", ())) | resources.available,
    }


def _withdraw_status(client: Client, goal: MemberGoal) -> None:
    if (live := client.get_json(FEDERATED_CLUSTERS.path(goal.member))) is None:
        return
    viewed = msgspec.json.decode(msgspec.json.encode(live), type=FederatedCluster)
    if status_is_ours(viewed) and _is_ours(viewed, goal):
        ours = {condition.type for condition in conditions(ready=True)}
        others = [condition for condition in live["status"]["conditions"] if condition["type"] not in ours]
        _patch_status(client, live, {"conditions": others or None, "resources": None})


def _patch_status(client: Client, live: Mapping[str, Any], status: Mapping[str, Any]) -> None:
    # The patch replaces the whole list of conditions, so it must fail if someone else has just added one.
    name, version = live["metadata"]["name"], live["metadata"]["resourceVersion"]
    path = FEDERATED_CLUSTERS.path(name, subresource="status")
    client.merge_patch(path, {"metadata": {"resourceVersion": version}, "status": status})
