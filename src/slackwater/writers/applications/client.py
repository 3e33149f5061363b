"""The requests for one stack's objects in one member."""

import time
from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from http import HTTPStatus
from typing import Any, NamedTuple

from slackwater.errors import SlackwaterError
from slackwater.federation.capacity.template import Replica, find_own_pods
from slackwater.federation.members.ownership import MemberObject
from slackwater.federation.model.inventory import (
    INVENTORY,
    OLD_HOME,
    Inventory,
    inventory_in,
    inventory_lease,
    object_id,
    old_annotations,
    old_inventory,
)
from slackwater.federation.model.kinds import AUTOSCALERS, Autoscaler
from slackwater.federation.model.marks import OBJECT_MARK, WORKLOAD_MARK, ObjectMark
from slackwater.federation.model.outline import OUTLINE
from slackwater.federation.model.plan import ObjectGoal
from slackwater.federation.objects.managed_fields import SELECTOR, earlier_managers, is_controller, is_ours, merged
from slackwater.federation.replicas.migration import first_count, next_mark
from slackwater.kube.api.client import Client, ClusterError, client_for, read_cluster_id
from slackwater.kube.api.discovery import Discovery
from slackwater.kube.fields import with_live_field
from slackwater.kube.kinds import LEASES, OUR_NAMESPACE
from slackwater.kube.listings import Scope
from slackwater.kube.manifests import Manifest
from slackwater.kube.marks import decode_annotation
from slackwater.kube.object_kinds import is_custom, kind_named, short_key
from slackwater.kube.objects import FIELD_MANAGER, NAMESPACES, Kind, ManagedMetadata, without_nulls
from slackwater.kube.pods import PODS
from slackwater.kube.state import ClusterState
from slackwater.kube.workloads import LiveWorkload
from slackwater.report.messages import describe_refusal

_HEALTH_TIMEOUT = 10
_TTL = "ttlSecondsAfterFinished"
# An API server serves a new CustomResourceDefinition's kind only a moment later.
_DISCOVERY_ATTEMPTS, _DISCOVERY_PAUSE = 20, 0.25


class Prepared(NamedTuple):
    """A manifest with what is worked out from it, which many members share."""

    manifest: Manifest
    mark: ObjectMark
    outline: str


class MemberClient:
    """Safe to share between threads."""

    def __init__(self, member: str, context: str, *, stack: str, only: str = "") -> None:
        self.member = member
        self.context = context
        self.inventory: Inventory | None = None
        self._stack = stack
        self._only = only
        self._old_annotations: list[str] = []
        self._namespaces: set[str] = set()
        self._autoscalers: dict[str, dict[tuple[str, str], Autoscaler]] = {}

    @property
    def client(self) -> Client:
        return client_for(self.context)

    @cached_property
    def cluster_id(self) -> str:
        return read_cluster_id(self.client)

    @cached_property
    def _discovery(self) -> Discovery:
        return Discovery(self.client)

    @property
    def _lease(self) -> str:
        return inventory_lease(self._stack, self._only)

    def open(self) -> None:
        # This fails soon on a member that is down, where a read would wait and retry.
        self.client.request("GET", "/healthz", timeout=_HEALTH_TIMEOUT, retry=False)
        self.inventory = inventory_in(self.client.get(LEASES, self._lease, namespace=OUR_NAMESPACE))
        if self.inventory is None:
            home = self.client.get(NAMESPACES, OLD_HOME)
            self.inventory = old_inventory(home, self._stack, self._only)
            self._old_annotations = list(old_annotations(home, self._stack, self._only))

    def record(self, inventory: Inventory | None) -> None:
        if inventory == self.inventory:
            return
        metadata = {"name": self._lease, "annotations": {INVENTORY: inventory and inventory.encode()}}
        exists = self.client.merge_patch(LEASES.path(self._lease, namespace=OUR_NAMESPACE), {"metadata": metadata})
        if inventory and not exists:
            self.client.create(LEASES.path(namespace=OUR_NAMESPACE), {"metadata": metadata})
        if self._old_annotations:
            annotations = dict.fromkeys(self._old_annotations)
            self.client.merge_patch(NAMESPACES.path(OLD_HOME), {"metadata": {"annotations": annotations}})
            self._old_annotations = []
        self.inventory = inventory

    def delete_lease(self) -> None:
        # It is empty by now, so credentials that may not delete it lose nothing.
        with suppress(ClusterError):
            self.client.delete(LEASES.path(self._lease, namespace=OUR_NAMESPACE))

    def has_recorded(self, key: str) -> bool:
        return self.inventory is not None and object_id(key) in self.inventory.objects

    def read(self, goal: ObjectGoal) -> MemberObject | None:
        kind = self._kind(goal)
        if not (live := kind and self.client.get(kind, goal.name)):
            return None
        is_scalable = goal.split is not None or "replicas" in _spec(goal.manifest_for(self.member))
        autoscaler = self._autoscalers_in(live.metadata.namespace).get((goal.kind, live.key)) if is_scalable else None
        return MemberObject.of(live, kind=goal.kind_name, stack=self._stack, autoscaler=autoscaler)

    def read_json(self, goal: ObjectGoal) -> dict[str, Any] | None:
        return self.client.get_json(self._path(goal))

    def has_pods(self, key: str, goal: ObjectGoal) -> bool:
        state = ClusterState({PODS: self.client.list(PODS, namespace=goal.namespace)})
        replica = Replica(short_key(key), goal.manifest)
        return bool(find_own_pods([replica], {self.member: state})[replica.key])

    def apply(
        self, key: str, goal: ObjectGoal, prepared: Prepared, *, dry_run: bool = False, creates: bool = True
    ) -> None:
        """Create or update the object. Ownership is checked again, since the plan may be old."""
        path = self._path(goal)
        found = self.read(goal)
        if found:
            self._require_ours(key, goal, found)
            # The API server would refuse this apply until the writes below have been made.
            if dry_run and _leaves_rolling_updates(prepared.manifest, found):
                return
            if not dry_run and self._make_way(path, prepared, found):
                found = self.read(goal)
        if not (found or creates):
            return
        if not (found or dry_run):
            self._create_namespace(self._await_kind(goal).namespace)
        body = self._body(goal, prepared, found)
        try:
            self.client.apply(path, body, dry_run=dry_run)
        except ClusterError as error:
            # A create drops the nulls that a schema has no place for, and an apply refuses them.
            if not (is_custom(goal.api_version) and '"null"' in error.cause):
                raise
            self.client.apply(path, without_nulls(body), dry_run=dry_run)

    def scale(self, goal: ObjectGoal, found: MemberObject, mark: ObjectMark, count: int) -> None:
        metadata = {"uid": found.live.metadata.uid, "annotations": {WORKLOAD_MARK: mark.encode()}}
        spec = {} if found.autoscaled else {"spec": {"replicas": count}}
        self.client.merge_patch(self._path(goal), {"metadata": metadata, **spec})

    def add_subjects(self, goal: ObjectGoal) -> None:
        """Give a binding its declared subjects, and keep the service accounts that it has."""
        if not ((found := self.read(goal)) and found.is_managed and (live := self.read_json(goal))):
            return
        declared = goal.manifest_for(self.member).get("subjects", [])
        kept = [each for each in live.get("subjects", ()) if each["kind"] == "ServiceAccount" and each not in declared]
        metadata = {"resourceVersion": live["metadata"]["resourceVersion"]}
        self.client.merge_patch(self._path(goal), {"metadata": metadata, "subjects": [*declared, *kept]})

    def delete(self, goal: ObjectGoal, uid: str) -> None:
        self.client.delete(self._path(goal), uid=uid)

    def release(self, goal: ObjectGoal, found: MemberObject, *, empty: bool = False) -> None:
        """Take our marks off. `empty` is for a workload whose replicas have gone to other members."""
        annotations = dict.fromkeys((OBJECT_MARK, WORKLOAD_MARK, OUTLINE))
        spec = {"spec": {"replicas": 0}} if empty and not found.autoscaled else {}
        metadata = {"uid": found.live.metadata.uid, "annotations": annotations}
        self.client.merge_patch(self._path(goal), {"metadata": metadata, **spec})

    def _require_ours(self, key: str, goal: ObjectGoal, found: MemberObject) -> None:
        if refusal := found.claims.refusal(member=self.member, workload=short_key(key), adopt=goal.adopt):
            raise SlackwaterError(describe_refusal(refusal))
        if found.live.metadata.deletion_timestamp:
            raise SlackwaterError("it is being deleted; apply again when it has gone")
        if goal.split and found.workload_mark and found.workload_mark.split.serial > goal.split.serial:
            raise SlackwaterError("it holds a later split than this plan knows of; plan again")

    def _make_way(self, path: str, prepared: Prepared, found: MemberObject) -> bool:
        """Make the writes that an apply cannot, and return whether there were any."""
        metadata = found.live.metadata
        # A claim's earlier manager owns fields that cannot be removed.
        has_written = not prepared.mark.keep and _take_over_fields(self.client, path, metadata)
        if _leaves_rolling_updates(prepared.manifest, found):
            # The server has defaulted these settings, so no manager owns them and no apply removes them.
            strategy = {"type": "Recreate", "rollingUpdate": None}
            self.client.merge_patch(path, {"metadata": {"uid": metadata.uid}, "spec": {"strategy": strategy}})
            return True
        return has_written

    def _body(self, goal: ObjectGoal, prepared: Prepared, found: MemberObject | None) -> Manifest:
        manifest = prepared.manifest
        whole = self.read_json(goal) if found and goal.ignored else None
        for path in goal.ignored if whole else ():
            manifest = with_live_field(manifest, whole, path)
        metadata = {name: value for name, value in manifest["metadata"].items() if name != "namespace"}
        if whole:
            metadata["resourceVersion"] = whole["metadata"]["resourceVersion"]
        live = found.live.metadata if found else None
        kept: dict[str, Any] = {}
        if live:
            metadata["uid"] = live.uid
        if goal.split:
            kept["replicas"] = first_count(goal.split, self.member, found)
        elif not found and self.member in goal.first_counts:
            kept["replicas"] = goal.first_counts[self.member]
        is_declared = goal.split or "replicas" in _spec(manifest)
        is_handed_on = (
            live and kind_named(goal.kind_name).counts and FIELD_MANAGER in live.managers_of("spec", "replicas")
        )
        if found and (found.autoscaled if is_declared else is_handed_on):
            # Left out of an apply, the count would be reset to 1. So it is repeated, unless it has just changed.
            metadata["resourceVersion"] = found.live.metadata.resource_version
            if not goal.split:
                kept["replicas"] = self._live_spec(goal).get("replicas", manifest["spec"].get("replicas"))
        if live and goal.kind == "Service" and any(map(is_controller, live.managers_of(*SELECTOR))):
            metadata["resourceVersion"] = live.resource_version
            kept["selector"] = self._added_selector_keys(goal, live) | _spec(manifest).get("selector", {})
        mark = next_mark(prepared.mark, goal.split, self.member, found, kept.get("replicas", 0))
        outline = {OUTLINE: prepared.outline} if prepared.outline else {}
        metadata["annotations"] = {**metadata.get("annotations", {}), mark.ANNOTATION: mark.encode(), **outline}
        return {**manifest, "metadata": metadata, **({"spec": manifest["spec"] | kept} if kept else {})}

    def _added_selector_keys(self, goal: ObjectGoal, live: ManagedMetadata) -> dict[str, str]:
        applied = _spec(decode_annotation(live.annotations.get(OUTLINE), dict[str, Any]) or {}).get("selector", {})
        return {key: value for key, value in self._live_spec(goal).get("selector", {}).items() if key not in applied}

    def _live_spec(self, goal: ObjectGoal) -> dict[str, Any]:
        return _spec(self.read_json(goal) or {})

    def _autoscalers_in(self, namespace: str) -> dict[tuple[str, str], Autoscaler]:
        if namespace not in self._autoscalers:
            found = self.client.list(AUTOSCALERS, namespace=namespace)
            self._autoscalers[namespace] = {autoscaler.target: autoscaler for autoscaler in found}
        return self._autoscalers[namespace]

    def _create_namespace(self, name: str) -> None:
        if not name or name in self._namespaces:
            return
        try:
            if not self.client.get(NAMESPACES, name):
                self.client.create(NAMESPACES.path(), {"metadata": {"name": name}})
        except ClusterError as error:
            # Another object's writer got there first.
            if error.status != HTTPStatus.CONFLICT:
                raise
        self._namespaces.add(name)

    def _kind(self, goal: ObjectGoal) -> Kind[Any] | None:
        if read_as := kind_named(goal.kind_name).read_as:
            return replace(read_as, namespace=goal.namespace)
        return self._discovery.find(Scope(goal.api_version, goal.kind, goal.namespace or "default"))

    def _await_kind(self, goal: ObjectGoal) -> Kind[Any]:
        for _ in range(_DISCOVERY_ATTEMPTS):
            if kind := self._kind(goal):
                return kind
            time.sleep(_DISCOVERY_PAUSE)
            self._discovery.forget(goal.api_version)
        raise SlackwaterError(f"it does not serve {goal.api_version} {goal.kind}")

    def _path(self, goal: ObjectGoal) -> str:
        return self._await_kind(goal).path(goal.name)


def without_ttl(manifest: Manifest) -> Manifest:
    """Return the manifest itself if it has no time to live."""
    if _TTL not in (spec := manifest["spec"]):
        return manifest
    return manifest | {"spec": {name: value for name, value in spec.items() if name != _TTL}}


def _spec(manifest: Manifest) -> dict[str, Any]:
    spec = manifest.get("spec")
    return spec if isinstance(spec, dict) else {}


def _leaves_rolling_updates(manifest: Manifest, found: MemberObject) -> bool:
    is_rolling = isinstance(found.live, LiveWorkload) and found.live.spec.strategy.type == "RollingUpdate"
    return is_rolling and _spec(manifest).get("strategy", {}).get("type") == "Recreate"


def _take_over_fields(client: Client, path: str, metadata: ManagedMetadata) -> bool:
    """Take over the managedFields of earlier managers, as kubectl does when it moves to server-side apply.

    Returns whether there were any.
    """
    if not (earlier := earlier_managers(metadata.managed_fields)):
        return False
    live = client.get_json(path)
    if live is None or live["metadata"]["resourceVersion"] != metadata.resource_version:
        raise ClusterError(client.context, f"{metadata.key} keeps changing", HTTPStatus.CONFLICT)
    taken = [*filter(is_ours, metadata.managed_fields), *earlier]
    whole = zip(metadata.managed_fields, live["metadata"]["managedFields"], strict=True)
    ours = {"manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": live["apiVersion"]}
    entries = [
        {**ours, "fieldsType": "FieldsV1", "fieldsV1": merged([each.fields() for each in taken])},
        *(written for entry, written in whole if entry not in taken),
    ]
    client.merge_patch(path, {"metadata": {"resourceVersion": metadata.resource_version, "managedFields": entries}})
    return True
