"""Plans a member's FederatedCluster: the labels, the plugins annotation, and the status where that is ours."""

from collections.abc import Mapping
from datetime import datetime

import msgspec
from msgspec.structs import replace

from slackwater.changes import Cause, Change, Target, digest
from slackwater.declaration.model import Declaration
from slackwater.federation.members.member import Member
from slackwater.federation.members.status import plan_status
from slackwater.federation.model.kinds import FEDERATED_CLUSTERS, PLUGINS_ANNOTATION, FederatedCluster
from slackwater.federation.model.marks import MEMBER_MARK, MemberMark
from slackwater.federation.model.plan import MemberGoal, MemberPatch, MemberPlan
from slackwater.kube.marks import REVISION, decode_annotation, next_revision
from slackwater.kube.objects import FIELD_MANAGER, ManagedMetadata


def plan_member(member: Member, declaration: Declaration, *, host_was_read: bool, now: datetime) -> MemberPlan:
    summary, live, stack = member.summary, member.federated, declaration.stack
    plan = MemberPlan(resources=None)
    if summary:
        plan = MemberPlan(resources=summary.resources(), plugins=summary.plugin_totals(), warnings=summary.warnings)
    if declaration.host_context is None or not host_was_read:
        return plan
    if live is None:
        missing = f"the host has no FederatedCluster {member.name}; join the member with KubeAdmiral, which creates it"
        return replace(plan, warnings=(*plan.warnings, missing))
    if member.mark and member.mark.stack != stack:
        taken = f"its FederatedCluster is left to the stack {member.mark.stack!r}; remove {MEMBER_MARK} to take it"
        return replace(plan, warnings=(*plan.warnings, taken))

    mark = _next_mark(member, live.metadata, stack=stack)
    annotations = {MEMBER_MARK: mark.encode()}
    if mark.plugins or PLUGINS_ANNOTATION in live.metadata.annotations:
        annotations[PLUGINS_ANNOTATION] = _plugin_list(mark.plugins)
    changes = tuple(_metadata_changes(live, member.mark, mark))
    annotations[REVISION] = next_revision(live.metadata, differs=bool(changes), now=now)
    status = plan_status(member, live, declaration, resources=plan.resources, now=now)
    return replace(
        plan,
        changes=changes + status.changes,
        warnings=plan.warnings + status.warnings,
        patch=MemberPatch(uid=live.metadata.uid, labels=mark.labels, annotations=annotations),
        goal=MemberGoal(
            stack=stack,
            host=declaration.host_context,
            member=member.name,
            labels=tuple(mark.labels),
            found=mark.found,
            ready=status.ready,
            resources=status.resources,
            pending=tuple(f"status.{change.key}" for change in status.changes),
        ),
    )


def _next_mark(member: Member, live: ManagedMetadata, *, stack: str) -> MemberMark:
    labels, plugins, last = dict(sorted(member.cluster.labels.items())), member.cluster.resource_plugins, member.mark
    found = {key: value for key, value in last.found.items() if key in (*labels, PLUGINS_ANNOTATION)} if last else {}
    newly_ours = [("labels", key, live.labels) for key in labels if not (last and key in last.labels)]
    if not last:
        newly_ours.append(("annotations", PLUGINS_ANNOTATION, live.annotations))
    for field, key, values in newly_ours:
        if key in values and live.managers_of("metadata", field, key) != [FIELD_MANAGER]:
            found[key] = values[key]
    return MemberMark(
        stack=stack, digest=digest([labels, plugins]), labels=labels, plugins=plugins, found=dict(sorted(found.items()))
    )


def _metadata_changes(live: FederatedCluster, last: MemberMark | None, mark: MemberMark) -> list[Change]:
    def change(field: str, key: str, old: str | None, new: str | None, *, edited: bool) -> Change:
        return Change(
            kind=FEDERATED_CLUSTERS.name,
            name=live.name,
            target=Target.LABEL if field == "labels" else Target.ANNOTATION,
            key=key,
            old=old,
            new=new,
            cause=Cause.EDIT if edited else Cause.DECLARATION,
            manager=live.metadata.editor_of("metadata", field, key) if edited else None,
        )

    applied: Mapping[str, str] = last.labels if last else {}
    annotations, changes = live.metadata.annotations, []
    for key in sorted({*applied, *mark.labels}):
        old, new = live.metadata.labels.get(key), mark.labels.get(key, last.found.get(key) if last else None)
        if old != new:
            changes.append(change("labels", key, old, new, edited=key in applied and old != applied[key]))
    listed = decode_annotation(annotations.get(PLUGINS_ANNOTATION) or "[]", tuple[str, ...])
    if listed != mark.plugins:
        old, new = annotations.get(PLUGINS_ANNOTATION), _plugin_list(mark.plugins)
        edited = last is not None and listed != last.plugins
        changes.append(change("annotations", PLUGINS_ANNOTATION, old, new, edited=edited))
    # An unmarked object that is already correct needs no write.
    if not changes and last != mark and (last or REVISION in annotations):
        return [change("annotations", MEMBER_MARK, last.digest if last else None, mark.digest, edited=last is None)]
    return changes


def _plugin_list(plugins: tuple[str, ...]) -> str:
    return msgspec.json.encode(plugins).decode()
