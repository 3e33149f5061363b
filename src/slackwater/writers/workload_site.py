"""One workload in one member: the requests that read, write and remove it."""

from dataclasses import dataclass
from http import HTTPStatus

from slackwater.errors import SlackwaterError
from slackwater.federation.goals import WorkloadGoal
from slackwater.federation.holdings import Holding
from slackwater.federation.managers import earlier_managers, is_ours, merged
from slackwater.federation.marks import NOTE_NAMESPACE, WORKLOAD_MARK, Note, note_key
from slackwater.federation.steps import next_mark
from slackwater.federation.views import AUTOSCALERS
from slackwater.kube.client import Client, ClusterError
from slackwater.kube.objects import FIELD_MANAGER, NAMESPACES
from slackwater.kube.workloads import DEPLOYMENTS
from slackwater.writers.member_clients import client_for, retrying_conflicts

_HEALTH_TIMEOUT = 10


@dataclass(frozen=True)
class Site:
    goal: WorkloadGoal
    member: str
    context: str

    @property
    def _client(self) -> Client:
        return client_for(self.context)

    @property
    def _path(self) -> str:
        return DEPLOYMENTS.path(self.goal.name, namespace=self.goal.namespace)

    def probe(self) -> None:
        """Fail soon on a member that is down, where a read would wait and retry."""
        self._client.request("GET", "/healthz", timeout=_HEALTH_TIMEOUT, retry=False)

    def read(self) -> Holding | None:
        if (live := self._client.get(DEPLOYMENTS, self.goal.name, namespace=self.goal.namespace)) is None:
            return None
        autoscalers = self._client.list(AUTOSCALERS, namespace=self.goal.namespace)
        targeted = any(autoscaler.deployment_key == self.goal.key for autoscaler in autoscalers)
        return Holding(member=self.member, live=live, has_autoscaler=targeted)

    def read_ours(self) -> Holding | None:
        """Under an old name of the member, the Deployment that now has the new one is not this site's."""
        holding = self.read()
        if holding is None or holding.reconciler or not holding.is_ours(self.goal.stack, self.goal.split):
            return None
        return (
            None if holding.mark and holding.mark.member in self.goal.split.shares.keys() - {self.member} else holding
        )

    def apply(self, count: int) -> None:
        """Create or update the Deployment. Whose it is, is judged again: the plan may be old."""
        retrying_conflicts(lambda: self._apply(count))

    def scale(self, holding: Holding, count: int) -> None:
        mark = next_mark(self.goal, self.member, holding, count).encode()
        patch = {"metadata": {"uid": holding.live.metadata.uid, "annotations": {WORKLOAD_MARK: mark}}}
        self._client.merge_patch(self._path, patch if holding.autoscaled else patch | {"spec": {"replicas": count}})

    def remove(self, holding: Holding, *, empty: bool) -> None:
        """Delete one that we created, and release one that we adopted: `empty` if its replicas went elsewhere."""
        uid = holding.live.metadata.uid
        if not holding.was_adopted(self.goal.stack, self.goal.split):
            self._client.delete(self._path, uid=uid)
            return
        spec = {"replicas": 0} if empty and not holding.autoscaled else {}
        self._client.merge_patch(
            self._path, {"metadata": {"uid": uid, "annotations": {WORKLOAD_MARK: None}}, "spec": spec}
        )

    def write_note(self, *, keep: bool) -> None:
        goal = self.goal
        note = Note(stack=goal.stack, workload=goal.key, split=goal.split).encode() if keep else None
        patch = {"metadata": {"annotations": {note_key(goal.stack, goal.key): note}}}
        self._client.merge_patch(NAMESPACES.path(NOTE_NAMESPACE), patch)

    def _apply(self, count: int) -> None:
        goal, holding = self.goal, self.read()
        metadata = dict(goal.deployment["metadata"])
        if holding is None:
            self._create_namespace()
        elif refusal := holding.refusal(goal.stack, goal.split, adopt=goal.adopt):
            raise SlackwaterError(refusal)
        elif holding.mark and holding.mark.split.serial > goal.split.serial:
            raise SlackwaterError("it holds a later split than this plan knows of; plan again")
        else:
            if earlier_managers(holding.live.metadata.managed_fields):
                self._take_over_fields(holding)
                holding = self.read() or holding
            metadata["uid"] = holding.live.metadata.uid
            if holding.autoscaled:
                # Left out of an apply, the count would be reset to 1. So it is repeated, unless it has just changed.
                count, metadata["resourceVersion"] = holding.standing, holding.live.metadata.resource_version
        mark = next_mark(goal, self.member, holding, count).encode()
        metadata["annotations"] = {**metadata.get("annotations", {}), WORKLOAD_MARK: mark}
        spec = {**goal.deployment["spec"], "replicas": count}
        self._client.apply(self._path, {**goal.deployment, "metadata": metadata, "spec": spec})

    def _take_over_fields(self, holding: Holding) -> None:
        """As kubectl does on its way to server-side apply. Only the record of who owns what changes."""
        metadata, live = holding.live.metadata, self._client.get_json(self._path)
        if live is None or live["metadata"]["resourceVersion"] != metadata.resource_version:
            raise ClusterError(self.context, f"the Deployment {self.goal.key} keeps changing", HTTPStatus.CONFLICT)
        taken = [*filter(is_ours, metadata.managed_fields), *earlier_managers(metadata.managed_fields)]
        whole = zip(metadata.managed_fields, live["metadata"]["managedFields"], strict=True)
        ours = {"manager": FIELD_MANAGER, "operation": "Apply", "apiVersion": DEPLOYMENTS.api_version}
        entries = [
            {**ours, "fieldsType": "FieldsV1", "fieldsV1": merged([each.fields() for each in taken])},
            *(written for entry, written in whole if entry not in taken),
        ]
        patch = {"metadata": {"resourceVersion": metadata.resource_version, "managedFields": entries}}
        self._client.merge_patch(self._path, patch)

    def _create_namespace(self) -> None:
        if self._client.get(NAMESPACES, self.goal.namespace):
            return
        try:
            self._client.create(NAMESPACES.path(), {"metadata": {"name": self.goal.namespace}})
        except ClusterError as error:
            # Another workload's writer got there first.
            if error.status != HTTPStatus.CONFLICT:
                raise
