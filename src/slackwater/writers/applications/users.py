"""Finds what still needs an object that is to be deleted from a member."""

from collections import defaultdict
from http import HTTPStatus
from typing import NamedTuple

from slackwater.federation.model.marks import read_mark
from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.manifests import PodReferences
from slackwater.kube.object_kinds import KINDS, is_custom
from slackwater.kube.objects import Kind, Object, View
from slackwater.kube.pods import PODS

USED_BY_PODS = ("ConfigMap", "Secret", "ServiceAccount")


class User(NamedTuple):
    name: str
    is_foreign: bool = False
    """Someone else's controller, which no run of ours will remove."""


Users = dict[tuple[str, str], list[User]]
"""By the kind and name of what they use."""


class _Phase(View):
    phase: str = ""


class _Pod(Object):
    spec: PodReferences = PodReferences()
    status: _Phase = _Phase()


_PODS = Kind(api_version=PODS.api_version, name=PODS.name, plural=PODS.plural, view=_Pod)


class _Name(View):
    name: str = ""


class _Account(Object):
    image_pull_secrets: tuple[_Name, ...] = ()


_ACCOUNTS = Kind(api_version="v1", name="ServiceAccount", plural="serviceaccounts", view=_Account)


class _Template(View):
    spec: PodReferences = PodReferences()


class _ControllerSpec(View):
    template: _Template = _Template()
    job_template: "_JobTemplate | None" = None


class _JobTemplate(View):
    spec: _ControllerSpec = _ControllerSpec()


class _Condition(View):
    type: str = ""
    status: str = ""


class _ControllerStatus(View):
    conditions: tuple[_Condition, ...] = ()


class _Controller(Object):
    spec: _ControllerSpec = _ControllerSpec()
    status: _ControllerStatus = _ControllerStatus()

    @property
    def pod(self) -> PodReferences:
        job = self.spec.job_template
        return (job.spec if job else self.spec).template.spec

    @property
    def has_finished(self) -> bool:
        return any(each.type in ("Complete", "Failed") and each.status == "True" for each in self.status.conditions)


def users_in(client: Client, namespace: str, *, stack: str) -> Users:
    """A pod that is still stopping counts, since it may need its token."""
    users: Users = defaultdict(list)
    for kind, row in KINDS.items():
        name = kind.partition(".")[0]
        for controller in _controllers(client, name, row.version, namespace) if row.template else ():
            # Whatever owns it has a template of its own, and a Deployment keeps the old ones for a while.
            is_owned = bool(controller.metadata.owner_references)
            if controller.has_finished or (is_owned and name == "ReplicaSet"):
                continue
            mark = read_mark(controller)
            is_foreign = not (is_owned or (mark and mark.stack == stack))
            for reference in controller.pod.references():
                users[reference.kind, reference.name].append(User(f"the {name} {controller.name}", is_foreign))
    for pod in client.list(_PODS, namespace=namespace):
        for reference in () if pod.status.phase in ("Succeeded", "Failed") else pod.spec.references():
            users[reference.kind, reference.name].append(User(f"the pod {pod.name}"))
    # A pod gets its account's pull secrets only when it is created.
    for account in client.list(_ACCOUNTS, namespace=namespace):
        for secret in account.image_pull_secrets:
            users["Secret", secret.name] += users.get(("ServiceAccount", account.name), ())
    return users


def _controllers(client: Client, name: str, version: str, namespace: str) -> list[_Controller]:
    kind = Kind(api_version=version, name=name, plural=f"{name.lower()}s", view=_Controller, custom=True)
    try:
        return client.list(kind, namespace=namespace)
    except ClusterError as error:
        # Few clusters have these, so few credentials cover them. Their pods still count.
        if error.status == HTTPStatus.FORBIDDEN and (is_custom(version) or name == "ReplicationController"):
            return []
        raise
