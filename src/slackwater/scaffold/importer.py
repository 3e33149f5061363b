"""Imports live clusters into a new stack. It only reads from them.

The guard rails are chosen so that the first plan keeps every valid role. Lending more is then a separate change.
"""

import io
import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from typing import Any

import msgspec
from msgspec.structs import replace
from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap, CommentedSeq
from ruamel.yaml.scalarstring import LiteralScalarString

from slackwater.declaration.colocation import read_colocation, setting_names
from slackwater.declaration.guard_rails import GuardRails
from slackwater.declaration.model import Cluster, Part
from slackwater.declaration.pools import read_pool
from slackwater.declaration.units import Share
from slackwater.declaration.yaml.documents import Document
from slackwater.errors import SlackwaterError
from slackwater.kube.api.client import Client
from slackwater.kube.api.read import read_state
from slackwater.kube.kinds import LEASES
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import Kind, Object
from slackwater.kube.pods import PODS, Pod
from slackwater.kube.state import ClusterState
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.mid.planner import MID_KINDS, plan_mid
from slackwater.plan.reclaim_only import marked_stacks
from slackwater.report.messages import describe_refusal
from slackwater.scaffold.first_pools import keeping_offline_work, starter_pools
from slackwater.text import counted, listed
from slackwater.tide.model.leases import is_watched
from slackwater.tide.model.plan import PoolPlan, is_loan, is_reclaim
from slackwater.tide.model.roles import Role
from slackwater.tide.planner import TIDE_KINDS, plan_tide

_CONFIG_MAP, _KEY = "slo-controller-config", "colocation-config"
_NO_HEADROOM = Share(0, percent=True)
_COMMENTS = {
    "minOnlineNodes": "as many as are online now; lower it to start lending",
    "headroom": "the default would reclaim a node now; remove this to get it",
    "lend": "pods are evicted only for offline pods that wait; empty nodes are lent either way",
    "observeOnly": "nothing is written to a node until you remove this",
}


class _ConfigMap(Object):
    data: dict[str, str] = {}


_SETTINGS = Kind(
    api_version="v1",
    name="ConfigMap",
    plural="configmaps",
    view=_ConfigMap,
    field_selector=f"metadata.name={_CONFIG_MAP}",
)


@dataclass
class Imported:
    files: dict[str, str] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    has_starters: bool = False


def import_clusters(contexts: Sequence[str], *, stack: str, now: datetime) -> Imported:
    imported, clusters = Imported(), dict[str, object]()
    for context in dict.fromkeys(contexts):
        name = _cluster_name(context)
        while name in clusters:
            name += "-2"
        clusters[name] = _import_cluster(Client(context), name, imported, stack=stack, now=now)
    fleet = _with_comments({"observeOnly": _on_one_line([Part.TIDE.value])} if imported.has_starters else {})
    fleet["clusters"] = clusters
    imported.files[f"stacks/{stack}/fleet.yaml"] = _as_yaml(fleet)
    return imported


def has_stack(context: str, stack: str) -> bool:
    state = read_state(Client(context), (NODES, TIDE_POOLS, LEASES))
    return stack in marked_stacks(state) or is_watched(state, stack=stack, now=datetime.now(UTC))


def _import_cluster(client: Client, name: str, imported: Imported, *, stack: str, now: datetime) -> dict[str, object]:
    state, source = read_state(client, dict.fromkeys((*TIDE_KINDS, *MID_KINDS))), f"cluster {client.context}"
    pools = tuple(
        read_pool(Document(manifest, f"{source}: TideNodePool {live.name}"), rails=GuardRails())
        for live in state.all(TIDE_POOLS)
        if (manifest := client.get_json(TIDE_POOLS.path(live.name)))
    )
    notes = []
    if kept := {pool.name: named for pool in pools if (named := keeping_offline_work(pool, state))}:
        pools = tuple(kept.get(pool.name, pool) for pool in pools)
        notes += [f"pool {each}: named its NoExecute taint, as offline pods tolerate no other" for each in kept]
    starter_manifests = [] if pools else starter_pools(state.nodes)
    starters = [read_pool(Document(each, source), rails=GuardRails()) for each in starter_manifests]
    settings, unknown = _colocation(client)
    colocation = read_colocation(Document(settings, f"{source}: ConfigMap {_CONFIG_MAP}")) if settings else None
    cluster = Cluster(name=name, context=client.context, pools=pools, colocation=colocation)
    rails, pool_plans = _initial_guard_rails(cluster, state, stack=stack, now=now)
    mid_plan = plan_mid(cluster, state, stack=stack, now=now)

    manifests = {"pools": [pool.manifest for pool in (*pools, *starters)], "colocation": [settings] if settings else []}
    files = {f"{name}-{kind}.yaml": _as_yaml(*documents) for kind, documents in manifests.items() if documents}
    imported.files |= {f"stacks/{stack}/{file}": text for file, text in files.items()}
    notes.insert(0, f"imported {counted(len(pools), 'pool')} and {'the' if settings else 'no'} colocation settings")
    if starters:
        imported.has_starters = True
        rails |= {pool.name: {"lend": "onDemand"} for pool in starters}
        notes.append(
            f"wrote a starter pool, on demand and observe-only, for {listed([pool.name for pool in starters])}"
        )
    elif not pools:
        notes.append("no node label names a group of two or more workers, so label some and declare a pool for them")
    notes += [f"left out the unknown colocation settings {listed(unknown)}"] if unknown else []
    current_plans = plan_tide(cluster, state, stack=stack, now=now)
    for pool, plan in pool_plans.items():
        refusals = [describe_refusal(refusal)] if (refusal := current_plans[pool].refusal) else []
        notes += [f"pool {pool}: {each}" for each in (*refusals, *plan.warnings)]
        if plan.moves:
            notes.append(f"pool {pool}: the first plan must still move {listed([move.node for move in plan.moves])}")
    imported.notes += [f"{name}: {note}" for note in (*notes, *(mid_plan.warnings if mid_plan else ()))]
    entry = {"context": client.context, "manifests": list(files)}
    return entry | ({"pools": {pool: _with_comments(each) for pool, each in rails.items()}} if rails else {})


def _initial_guard_rails(
    cluster: Cluster, state: ClusterState, *, stack: str, now: datetime
) -> tuple[dict[str, dict[str, object]], dict[str, PoolPlan]]:
    """Return each pool's overrides for fleet.yaml, and the resulting plans.

    A node still moves if it has no role, fills a reserve, or is reclaimed for a pending pod.
    """
    state = _after_takeover(state)

    def plans(rails: Callable[[str], GuardRails]) -> dict[str, PoolPlan]:
        pools = tuple(replace(pool, rails=rails(pool.name)) for pool in cluster.pools)
        planned = plan_tide(replace(cluster, pools=pools), state, stack=stack, now=now)
        return {pool.name: planned[pool.name] for pool in pools}

    in_service = {node.name for node in state.nodes if node.ready and not node.spec.unschedulable}
    loose = plans(lambda _: GuardRails(min_online_nodes=0, headroom=_NO_HEADROOM))
    rails = {name: GuardRails(min_online_nodes=len(_online(plan) & in_service)) for name, plan in loose.items()}
    overrides: dict[str, dict[str, object]] = {name: {"minOnlineNodes": rails[name].min_online_nodes} for name in rails}
    for name, plan in plans(rails.__getitem__).items():
        if sum(map(is_reclaim, plan.moves)) > sum(map(is_reclaim, loose[name].moves)):
            rails[name] = replace(rails[name], headroom=_NO_HEADROOM)
            overrides[name]["headroom"] = str(_NO_HEADROOM)
    return overrides, plans(rails.__getitem__)


def _online(plan: PoolPlan) -> set[str]:
    """Return the tide nodes that would be online if the plan lent none."""
    lent = {move.node for move in plan.moves if is_loan(move) and move.to_role is Role.OFFLINE}
    return lent | {node for node, role in plan.nodes.items() if role is Role.ONLINE}


def _after_takeover(state: ClusterState) -> ClusterState:
    """Hide Katalyst's controller and any pause. No node moves until both are gone, so plan for that time."""

    def anonymous(pod: Pod) -> Pod:
        containers = tuple(replace(each, name="", command=(), args=()) for each in pod.spec.containers)
        return replace(pod, spec=replace(pod.spec, containers=containers))

    return ClusterState({**state.objects, TIDE_POOLS: (), LEASES: (), PODS: map(anonymous, state.pods)})


def _colocation(client: Client) -> tuple[dict[str, Any] | None, list[str]]:
    """Return the ConfigMap reduced to its known Mid settings, and the unknown keys."""
    found = [each for each in client.list(_SETTINGS) if each.data.get(_KEY, "").strip()]
    if not found:
        return None, []
    if len(found) > 1:
        raise SlackwaterError(f"cluster {client.context}: there are several: {listed([each.key for each in found])}")
    try:
        settings = msgspec.json.decode(found[0].data[_KEY], type=dict[str, Any])
        entries = msgspec.convert(settings.get("nodeConfigs") or [], list[dict[str, Any]])
    except msgspec.DecodeError as error:
        raise SlackwaterError(f"cluster {client.context}: ConfigMap {found[0].key}: {_KEY}: {error}") from error
    known = {*setting_names(), "nodeConfigs", "name", "nodeSelector"}
    unknown = sorted({key for each in (settings, *entries) for key in each} - known)
    settings = {key: value for key, value in settings.items() if key in known}
    if entries:
        settings["nodeConfigs"] = [{key: value for key, value in each.items() if key in known} for each in entries]
    return {
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": _CONFIG_MAP, "namespace": found[0].metadata.namespace},
        "data": {_KEY: LiteralScalarString(json.dumps(settings, indent=2) + "\n")},
    }, unknown


def _cluster_name(context: str) -> str:
    """Return `east` for `arn:aws:eks:eu-west-1:1234:cluster/east` or `admin@east`."""
    return re.sub(r"[^A-Za-z0-9_.]+", "-", re.split("[/@]", context)[-1]).strip("-_.")[:63] or "cluster"


def _with_comments(rails: dict[str, object]) -> CommentedMap:
    commented = CommentedMap(rails)
    for key in rails:
        commented.yaml_add_eol_comment(_COMMENTS[key], key)
    return commented


def _on_one_line(items: list[str]) -> CommentedSeq:
    written = CommentedSeq(items)
    written.fa.set_flow_style()
    return written


def _as_yaml(*documents: object) -> str:
    yaml, text = YAML(), io.StringIO()
    # YAML 1.1 quotes values such as `on`, which kubectl and Slackwater would read as booleans.
    yaml.version = (1, 1)
    yaml.dump_all(documents, text)
    return re.sub(r"(?m)^(\.\.\.\n)?%YAML 1\.1\n", "", text.getvalue()).removeprefix("---\n")
