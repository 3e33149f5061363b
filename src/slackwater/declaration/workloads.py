"""Workloads: each Deployment, joined to the policy that its label names."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import msgspec

from slackwater.declaration.deployments import read_deployment
from slackwater.declaration.documents import Document
from slackwater.declaration.policies import Policy, read_policy
from slackwater.declaration.validation import suggestion
from slackwater.kube.workloads import KUBEADMIRAL

_POLICY_LABELS = {
    "PropagationPolicy": f"{KUBEADMIRAL}propagation-policy-name",
    "ClusterPropagationPolicy": f"{KUBEADMIRAL}cluster-propagation-policy-name",
}
_KINDS = ("Deployment", *_POLICY_LABELS)

_Identity = tuple[str, str, str]
"""Kind, namespace and name."""


class Workload(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    namespace: str
    name: str
    replicas: int | None
    """`None` where the manifest gives no count, so that the live one is kept."""
    policy: Policy
    manifest: dict[str, Any]
    """The Deployment to apply. It has no `spec.replicas`, which differs from member to member."""
    adopt: bool = False
    """Take a Deployment of this name that a member already has."""

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


def read_workloads(
    documents: Sequence[Document], *, members: Collection[str] | None, adopt: Collection[str]
) -> tuple[Workload, ...]:
    """The workloads in order of key. With `members=None`, a placement may name any member."""
    declared: dict[_Identity, Document] = {}
    policies: dict[_Identity, Policy] = {}
    deployments: list[tuple[Document, dict[str, Any]]] = []
    for document in documents:
        if document.kind not in _KINDS:
            found = f"a {document.kind}" if document.kind else "a document without a kind"
            raise document.error(["kind"], f"a workload file holds Deployments and their policies, not {found}")
        if document.kind == "Deployment":
            deployments.append((document, read_deployment(document)))
        else:
            policy = read_policy(document, members=members)
            policies[_identity(document)] = policy
        if (identity := _identity(document)) in declared:
            message = f"the {document.kind} {identity[2]!r} is already declared at {declared[identity].location()}"
            raise document.error(["metadata", "name"], message)
        declared[identity] = document
    workloads = (_workload(document, manifest, policies, adopt) for document, manifest in deployments)
    return tuple(sorted(workloads, key=lambda workload: workload.key))


def _identity(document: Document) -> _Identity:
    kind, metadata = document.data["kind"], document.data["metadata"]
    return kind, _scope(kind, metadata.get("namespace") or "default"), metadata["name"]


def _scope(kind: str, namespace: str) -> str:
    return "" if kind == "ClusterPropagationPolicy" else namespace


def _workload(
    document: Document, manifest: dict[str, Any], policies: Mapping[_Identity, Policy], adopt: Collection[str]
) -> Workload:
    namespace, name = manifest["metadata"]["namespace"], manifest["metadata"]["name"]
    return Workload(
        namespace=namespace,
        name=name,
        replicas=int(manifest["spec"]["replicas"]) if "replicas" in manifest["spec"] else None,
        policy=_policy_of(document, manifest["metadata"], policies),
        manifest=manifest | {"spec": {key: value for key, value in manifest["spec"].items() if key != "replicas"}},
        adopt=f"{namespace}/{name}" in adopt,
    )


def _policy_of(document: Document, metadata: Mapping[str, Any], policies: Mapping[_Identity, Policy]) -> Policy:
    # As in KubeAdmiral, the namespaced policy wins where both labels are set.
    for kind, label in _POLICY_LABELS.items():
        if (name := metadata.get("labels", {}).get(label)) is None:
            continue
        scope = _scope(kind, metadata["namespace"])
        if (kind, scope, name) in policies:
            return policies[kind, scope, name]
        known = [identity[2] for identity in policies if identity[:2] == (kind, scope)]
        where = f" in the namespace {scope!r}" if scope else ""
        message = f"no {kind} {name!r} is declared{where}; {suggestion(name, known)}"
        raise document.error(["metadata", "labels", label], message)
    message = f"the Deployment {metadata['name']!r} has no policy; name one in the label "
    raise document.error(["metadata", "labels"], message + " or ".join(_POLICY_LABELS.values()))
