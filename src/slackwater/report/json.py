"""The plan as JSON, for programs. docs/reference.md describes the format; keys may be added, never renamed."""

from typing import Any

import msgspec

from slackwater.changes import Change
from slackwater.federation.model.plan import ObjectPlan
from slackwater.plan.model import ClusterPlan
from slackwater.report.messages import describe_breach, describe_violation, field_name, plan_warnings
from slackwater.report.review import ANYWAY, CAUSED, PREVENTED, Review

_VERSION = 1
_CAUSES = {"change": CAUSED, "anyway": ANYWAY, "prevented": PREVENTED}


def render_json(review: Review) -> str:
    plan = review.plan
    report = {
        "version": _VERSION,
        "changed": review.changed,
        "stack": plan.stack,
        "headline": review.headline,
        "removals": review.removals(),
        "clusters": {name: _cluster(cluster) for name, cluster in plan.clusters.items()},
        "workloads": {key: _workload(workload) for key, workload in plan.workloads.items()},
        "objects": {key: _object(planned) for key, planned in plan.whole_objects.items()},
        "inventories": list(map(change_json, plan.inventory.changes)),
        "deletions": [
            {"object": key, "member": removal.member, "clusterId": removal.cluster_id, "uid": removal.uid}
            for key, planned in plan.written.objects.items()
            for removal in planned.removals
            if not removal.is_release
        ],
        "violations": [
            {
                "rule": each.rule,
                "subject": each.subject,
                "message": describe_breach(each.breach),
                "mandatory": each.mandatory,
            }
            for each in plan.violations
        ],
        "warnings": list(plan_warnings(plan)),
        "errors": review.errors(),
    }
    if review.preview:
        report["preview"] = {
            "steps": [(step.operation, step.resource) for step in review.preview.steps],
            "violations": list(map(describe_violation, review.preview.violations)),
            "errors": review.preview.errors,
        }
    if review.base:
        report["causes"] = {key: review.findings()[title] for key, title in _CAUSES.items()}
    return as_json(report)


def as_json(report: object) -> str:
    # Escape `##[`, which a CI runner would take for a command. The JSON value is the same.
    return msgspec.json.format(msgspec.json.encode(report)).decode().replace("##[", r"#\u0023[")


class ChangeJson(msgspec.Struct, gc=False):
    """A struct, since a large plan has 100,000 changes and dicts are slower."""

    kind: str
    name: str
    field: str
    old: str | None
    new: str | None
    cause: str
    manager: str | None


def change_json(change: Change) -> ChangeJson:
    field = field_name(change.target, change.key)
    return ChangeJson(change.kind, change.name, field, change.old, change.new, change.cause, change.manager)


def _cluster(cluster: ClusterPlan) -> dict[str, Any]:
    return {
        "ready": cluster.member.resources is not None,
        **({"unreachable": cluster.unreachable.cause} if cluster.unreachable else {}),
        "pools": {
            name: {
                "nodes": _by_name(pool.nodes),
                "moves": pool.moves,
                "held": pool.held,
                "outlook": pool.outlook,
                **({"forecast": pool.rise} if pool.rise else {}),
                "waiting": pool.waiting,
            }
            for name, pool in cluster.pools.items()
        },
        "mid": _by_name(cluster.mid.nodes) if cluster.mid else {},
        "resources": cluster.member.resources,
        "capacity": cluster.capacity,
        "changes": list(map(change_json, cluster.changes())),
    }


def _workload(workload: ObjectPlan) -> dict[str, Any]:
    return {
        "splitBy": workload.split_by,
        "weights": _by_name(workload.weights),
        "replicas": _by_name(workload.replicas),
        "filtered": _by_name(workload.filtered),
        "changes": list(map(change_json, workload.changes)),
    }


def _object(planned: ObjectPlan) -> dict[str, Any]:
    changes = [
        msgspec.structs.asdict(change_json(each.change)) | {"members": each.members} for each in planned.shared_changes
    ]
    return {
        "members": planned.goal.members,
        "follows": planned.leaders,
        "changes": [{key: value for key, value in each.items() if key != "name"} for each in changes],
    }


def _by_name(values: dict[str, Any]) -> dict[str, Any]:
    return dict(sorted(values.items()))
