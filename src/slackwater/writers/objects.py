"""Applies and removes a propagated object in one member. The writer of Deployments shares the functions."""

import time
from collections.abc import Mapping
from functools import cached_property
from http import HTTPStatus
from typing import Any

from msgspec.structs import replace

from slackwater.errors import SlackwaterError
from slackwater.federation.members.inventory import inventory_in, object_id
from slackwater.federation.members.ownership import MemberObject
from slackwater.federation.model.kinds import AUTOSCALERS
from slackwater.federation.model.marks import NOTE_NAMESPACE, OBJECT_MARK, Inventory, inventory_key, object_mark
from slackwater.federation.model.plan import ObjectGoal
from slackwater.federation.rollout.managed_fields import earlier_managers, is_ours, merged
from slackwater.kube.api.client import Client, ClusterError, client_for
from slackwater.kube.api.discovery import Discovery
from slackwater.kube.listings import LiveObject, Scope
from slackwater.kube.manifests import RUN_ONCE, kind_name
from slackwater.kube.objects import FIELD_MANAGER, NAMESPACES, Kind, ManagedMetadata
from slackwater.kube.workloads import retains_replicas
from slackwater.report.messages import describe_refusal

_HEALTH_TIMEOUT = 10
# An API server serves a new CustomResourceDefinition's kind only a moment later.
_DISCOVERY_ATTEMPTS, _DISCOVERY_PAUSE = 20, 0.25


def probe(client: Client) -> None:
    """Fail soon on a member that is down, where a read would wait and retry."""
    client.request("GET", "/healthz", timeout=_HEALTH_TIMEOUT, retry=False)


def create_namespace(client: Client, name: str) -> None:
    if client.get(NAMESPACES, name):
        return
    try:
        client.create(NAMESPACES.path(), {"metadata": {"name": name}})
    except ClusterError as error:
        # Another object's writer got there first.
        if error.status != HTTPStatus.CONFLICT:
            raise


def has_autoscaler(client: Client, kind: str, metadata: ManagedMetadata) -> bool:
    autoscalers = client.list(AUTOSCALERS, namespace=metadata.namespace)
    return any(autoscaler.target == (kind, metadata.key) for autoscaler in autoscalers)


def take_over_fields(client: Client, path: str, metadata: ManagedMetadata) -> bool:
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


class ObjectClient:
    """The requests for one stack's objects in one member. Safe to share between threads."""

    def __init__(self, member: str, context: str, *, stack: str) -> None:
        self.member, self.context, self._stack = member, context, stack
        self.inventory: Inventory | None = None
        """As it was when `open` read it."""
        self.cluster = context
        """After `open`, it is equal for all contexts that lead to one cluster."""
        self._written: Inventory | None = None
        self._namespaces: set[str] = set()

    @property
    def client(self) -> Client:
        return client_for(self.context)

    @cached_property
    def _discovery(self) -> Discovery:
        return Discovery(self.client)

    def open(self) -> None:
        probe(self.client)
        namespace = self.client.get(NAMESPACES, NOTE_NAMESPACE)
        self.cluster = namespace.metadata.uid if namespace else self.context
        self.inventory = self._written = inventory_in(namespace, self._stack)

    def record(self, inventory: Inventory | None) -> None:
        if inventory != self._written:
            annotations = {inventory_key(self._stack): inventory and inventory.encode()}
            self.client.merge_patch(NAMESPACES.path(NOTE_NAMESPACE), {"metadata": {"annotations": annotations}})
            self._written = inventory

    def has_recorded(self, key: str) -> bool:
        return self.inventory is not None and object_id(key) in self.inventory.objects

    def apply(self, key: str, goal: ObjectGoal) -> None:
        """Create or update the object. Ownership is checked again, since the plan may be old."""
        kind, (manifest, digest) = self._await_kind(goal), goal.manifest_for(self.member)
        metadata = {name: value for name, value in manifest["metadata"].items() if name != "namespace"}
        found, path = self._read(kind, goal), kind.path(goal.name)
        mark = object_mark(key, manifest, digest, stack=self._stack)
        if found is None:
            if kind_name(goal.api_version, goal.kind) in RUN_ONCE and self.has_recorded(key):
                return
            if kind.namespace and kind.namespace not in self._namespaces:
                create_namespace(self.client, kind.namespace)
                self._namespaces.add(kind.namespace)
        elif refusal := found.claims.refusal(member=self.member, workload=key, adopt=goal.adopt):
            raise SlackwaterError(describe_refusal(refusal))
        elif found.live.metadata.deletion_timestamp:
            raise SlackwaterError("it is being deleted; apply again when it has gone")
        else:
            # A claim's earlier manager owns fields that cannot be removed.
            if not mark.keep:
                take_over_fields(self.client, path, found.live.metadata)
            metadata["uid"], mark = found.live.metadata.uid, replace(mark, adopted=found.was_adopted)
            manifest = self._with_autoscaled_count(manifest, path, found.live.metadata, metadata)
        metadata["annotations"] = {**metadata.get("annotations", {}), OBJECT_MARK: mark.encode()}
        self.client.apply(path, {**manifest, "metadata": metadata})

    def find_ours(self, key: str, goal: ObjectGoal) -> MemberObject | None:
        kind = self._kind(goal)
        found = self._read(kind, goal) if kind else None
        return found if found and found.is_managed and found.mark and found.mark.key == key else None

    def remove(self, goal: ObjectGoal, found: MemberObject, *, release: bool) -> None:
        """Delete an object that we created. Any other only loses its mark, as it does with `release`."""
        path, uid = self._await_kind(goal).path(goal.name), found.live.metadata.uid
        if found.is_deletable and not release:
            self.client.delete(path, uid=uid)
        else:
            self.client.merge_patch(path, {"metadata": {"uid": uid, "annotations": {OBJECT_MARK: None}}})

    def _kind(self, goal: ObjectGoal) -> Kind[LiveObject] | None:
        return self._discovery.find(Scope(goal.api_version, goal.kind, goal.namespace or NOTE_NAMESPACE))

    def _await_kind(self, goal: ObjectGoal) -> Kind[LiveObject]:
        for _ in range(_DISCOVERY_ATTEMPTS):
            if kind := self._kind(goal):
                return kind
            time.sleep(_DISCOVERY_PAUSE)
            self._discovery.forget(goal.api_version)
        raise SlackwaterError(f"it does not serve {goal.api_version} {goal.kind}")

    def _read(self, kind: Kind[LiveObject], goal: ObjectGoal) -> MemberObject | None:
        live = self.client.get(kind, goal.name)
        return MemberObject.of(live, kind=kind_name(goal.api_version, goal.kind), stack=self._stack) if live else None

    def _with_autoscaled_count(
        self, manifest: Mapping[str, Any], path: str, live: ManagedMetadata, metadata: dict[str, Any]
    ) -> dict[str, Any]:
        """Repeat the count that an autoscaler has set, on condition that it has not just changed."""
        if not (isinstance(spec := manifest.get("spec"), dict) and "replicas" in spec):
            return dict(manifest)
        is_autoscaled = retains_replicas(live.annotations) or has_autoscaler(self.client, manifest["kind"], live)
        if is_autoscaled and (whole := self.client.get_json(path)):
            metadata["resourceVersion"] = whole["metadata"]["resourceVersion"]
            spec = spec | {"replicas": whole["spec"].get("replicas", spec["replicas"])}
        return {**manifest, "spec": spec}
