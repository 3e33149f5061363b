"""Finds what still needs an object that is to be deleted from a member."""

from collections import defaultdict
from typing import Any, NamedTuple

from slackwater.federation.model.marks import ObjectMark, WorkloadMark
from slackwater.kube.api.client import Client
from slackwater.kube.manifests import PodReferences
from slackwater.kube.objects import Kind, Object, View
from slackwater.kube.pods import PODS
from slackwater.kube.workloads import DAEMON_SETS, DEPLOYMENTS, STATEFUL_SETS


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


class _Template(View):
    spec: PodReferences = PodReferences()


class _ControllerSpec(View):
    template: _Template = _Template()


class _Controller(Object):
    spec: _ControllerSpec = _ControllerSpec()


def _viewed(kind: Kind[Any], view: Any) -> Kind[Any]:
    return Kind(api_version=kind.api_version, name=kind.name, plural=kind.plural, view=view)


def users_in(client: Client, namespace: str, *, stack: str) -> Users:
    """A pod that is still stopping counts, since it may need its token."""
    users: Users = defaultdict(list)
    for kind in (DEPLOYMENTS, STATEFUL_SETS, DAEMON_SETS):
        for each in client.list(_viewed(kind, _Controller), namespace=namespace):
            mark = WorkloadMark.read(each) or ObjectMark.read(each)
            is_foreign = not (each.metadata.owner_references or (mark and mark.stack == stack))
            for reference in each.spec.template.spec.references():
                users[reference.kind, reference.name].append(User(f"the {kind.name} {each.name}", is_foreign))
    for pod in client.list(_viewed(PODS, _Pod), namespace=namespace):
        for reference in () if pod.status.phase in ("Succeeded", "Failed") else pod.spec.references():
            users[reference.kind, reference.name].append(User(f"the pod {pod.name}"))
    return users
