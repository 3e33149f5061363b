"""Reads the workload files, and joins each object in them to the policies that its labels, or its file, name."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple

from msgspec.structs import replace

from slackwater.declaration.manifests import FOLLOWERS, is_installed_by_helm, read_manifest, references_of
from slackwater.declaration.overrides import OverrideError, OverrideRule, overridden, read_override_policy
from slackwater.declaration.propagation import Policy, read_policy
from slackwater.declaration.yaml.documents import Document, Errors, Fault
from slackwater.declaration.yaml.validation import suggestion
from slackwater.kube.hooks import HOOK, Hook, hook_of
from slackwater.kube.manifests import CLUSTER_SCOPED, FOLLOWER_VERSIONS, Manifest, Reference
from slackwater.kube.object_kinds import (
    ASSUMED_KIND,
    CRD,
    ObjectKind,
    kind_name,
    kind_of,
    object_key,
    row_of,
    short_key,
)
from slackwater.kube.workloads import KUBEADMIRAL
from slackwater.value import Value

# As in KubeAdmiral, the namespaced propagation policy wins, and the cluster's overrides are applied first.
_POLICY_LABELS = {
    "PropagationPolicy": f"{KUBEADMIRAL}propagation-policy-name",
    "ClusterPropagationPolicy": f"{KUBEADMIRAL}cluster-propagation-policy-name",
}
_OVERRIDE_LABELS = {
    "ClusterOverridePolicy": f"{KUBEADMIRAL}cluster-override-policy-name",
    "OverridePolicy": f"{KUBEADMIRAL}override-policy-name",
}

_PolicyName = tuple[str, str, str]
"""Kind, namespace and name."""


class DeclaredObject(Value, dict=True):
    namespace: str
    """Empty for a kind that is known to be cluster-scoped."""
    name: str
    manifest: Manifest
    """If its replicas can be divided, it has no `spec.replicas`, which differs from member to member."""
    policy: Policy | None
    """None if it goes only where the workloads that refer to it go."""
    adopt: bool = False
    """Take over an object of this name that already exists in a member."""
    overrides: tuple[OverrideRule, ...] = ()
    references: tuple[Reference, ...] = ()
    leads: bool = True
    """The declared objects among its `references` follow it."""
    follows: bool = True
    replicas: int | None = None
    """The count to divide. Without one, the live count is kept."""
    least_replicas: int | None = None
    """The minimum of a declared autoscaler that scales it."""
    application: int = 0
    """The number of its file or chart. Its objects are tried together before any is written, and share their hooks."""
    is_together: bool = False
    """It goes to the same members as the rest of its application."""
    ignored: tuple[str, ...] = ()
    """The fields that are set at its creation, and then left to others."""

    @cached_property
    def kind(self) -> str:
        return kind_of(self.manifest)

    @cached_property
    def row(self) -> ObjectKind:
        return row_of(self.manifest)

    @cached_property
    def key(self) -> str:
        return object_key(self.kind, self.namespace, self.name)

    @cached_property
    def hook(self) -> Hook | None:
        return hook_of(self.manifest)

    @property
    def is_run_as_hook(self) -> bool:
        """Any other kind of hook is only written, before or with the rest."""
        return self.row.runs_once and self.hook is not None

    @property
    def can_fail_over(self) -> bool:
        return self.row.is_divided and self.policy is not None and self.policy.failover_after is not None

    @cached_property
    def short_key(self) -> str:
        return short_key(self.key)


@dataclass(frozen=True)
class WorkloadFile:
    """The documents of an entry of `workloads`, and what that entry says of all of them."""

    documents: Sequence[Document]
    entry: Document = field(default_factory=lambda: Document({}, ""))
    chart: str = ""
    """The folder that `helm template --output-dir` wrote it to, whose files are one application."""

    @property
    def namespace(self) -> str:
        return str(self.entry.data.get("namespace", "default"))


def read_workloads(
    files: Sequence[WorkloadFile], *, members: Mapping[str, Mapping[str, str]] | None, adopt: Collection[str]
) -> tuple[DeclaredObject, ...]:
    """Raise all errors as one. `members` has each member's labels; with `None`, a policy may name any member."""
    return _Reader(members, frozenset(adopt)).read(files)


def adoption_names(key: str) -> tuple[str, ...]:
    """Return the entries of `adopt` that mean the object. One without a kind means every kind of that name."""
    return key, key.partition(" ")[2]


class _Read(NamedTuple):
    file: WorkloadFile
    number: int
    document: Document
    manifest: Manifest
    references: tuple[Reference, ...]

    @property
    def namespace(self) -> str:
        return str(self.manifest["metadata"].get("namespace", ""))

    @property
    def key(self) -> str:
        return object_key(kind_of(self.manifest), self.namespace, self.manifest["metadata"]["name"])

    @property
    def is_hook(self) -> bool:
        return HOOK in self.manifest["metadata"].get("annotations", {})

    def annotation(self, name: str) -> object:
        return self.manifest["metadata"].get("annotations", {}).get(KUBEADMIRAL + name)


class _Reader:
    def __init__(self, members: Mapping[str, Mapping[str, str]] | None, adopt: Collection[str]) -> None:
        self._members, self._adopt, self._errors = members, adopt, Errors()
        self._declared: dict[str, Document] = {}
        self._policies: dict[_PolicyName, Any] = {}
        """A policy that has an error is `None`, so that the objects that name it report no second one."""
        self._without_followers: set[_PolicyName] = set()
        self._followed: set[str] = set()
        self._minimums: dict[tuple[str, str, str], int] = {}
        """By the kind, namespace and name that a declared autoscaler scales."""

    def read(self, files: Sequence[WorkloadFile]) -> tuple[DeclaredObject, ...]:
        read: list[_Read] = []
        charts: dict[str, int] = {}
        for index, file in enumerate(files):
            number = charts.setdefault(file.chart, index) if file.chart else index
            for document in filter(is_installed_by_helm, file.documents):
                with self._errors.collecting():
                    if document.kind in _POLICY_LABELS or document.kind in _OVERRIDE_LABELS:
                        self._read_policy(document, file)
                    else:
                        manifest = read_manifest(document, namespace=file.namespace)
                        read.append(_Read(file, number, document, manifest, references_of(manifest)))
        is_whole = not self._errors
        cluster_scoped = CLUSTER_SCOPED | set(_custom_cluster_scoped(each.manifest for each in read))
        for each in read:
            if kind_of(each.manifest) in cluster_scoped:
                del each.manifest["metadata"]["namespace"]
            self._followed.update(object_key(one.kind, each.namespace, one.name) for one in each.references)
            if scaled := scale_target(each.manifest):
                self._minimums[scaled.kind, each.namespace, scaled.name] = scaled.minimum
        read = _without_repeated_hooks(read)
        for each in read:
            with self._errors.collecting():
                self._declare(each.document, each.key)
        joined: list[DeclaredObject] = []
        for each in read:
            with self._errors.collecting():
                joined.append(self._join(each))
                # A follower that has an error of its own would look undeclared.
                each.document.refuse(self._undeclared_followers(each) if is_whole else ())
        self._errors.raise_any()
        return tuple(sorted(joined, key=lambda declared: declared.key))

    def _read_policy(self, document: Document, file: WorkloadFile) -> None:
        kind, metadata = document.data["kind"], document.data.get("metadata")
        metadata = metadata if isinstance(metadata, dict) else {}
        name = kind, _scope(kind, str(metadata.get("namespace") or file.namespace)), str(metadata.get("name"))
        self._policies.setdefault(name, None)
        read = read_policy if kind in _POLICY_LABELS else read_override_policy
        policy = read(document, members=self._members)
        self._declare(document, object_key(*name))
        self._policies[name] = policy
        if document.data["spec"].get("disableFollowerScheduling"):
            self._without_followers.add(name)

    def _declare(self, document: Document, key: str) -> None:
        if (first := self._declared.get(key)) is not None:
            message = f"the {document.kind} {document.data['metadata']['name']!r} is already declared at "
            raise document.error(["metadata", "name"], message + first.location())
        self._declared[key] = document

    def _join(self, read: _Read) -> DeclaredObject:
        manifest, follows = read.manifest, read.annotation("disable-following") != "true"
        policy = self._policy_of(read, follows=follows)
        of_file = self._named_by_file(read.file, "overridePolicy", _OVERRIDE_LABELS)
        overrides = list(self._named_by_labels(read, _OVERRIDE_LABELS)) or ([of_file] if of_file else [])
        is_adopted = read.file.entry.data.get("adopt") or read.annotation("conflict-resolution") == "adopt"
        name = manifest["metadata"]["name"]
        replicas = None
        if row_of(manifest).is_divided:
            manifest = manifest | {"spec": dict(manifest["spec"])}
            replicas = manifest["spec"].pop("replicas", None)
            if not isinstance(replicas, int | float | None):
                raise read.document.error(["spec", "replicas"], "must be a whole number")
        rules: Policy | None = self._policies[policy] if policy else None
        is_together = bool(rules and read.file.entry.data.get("together"))
        if rules and is_together and rules.divide and rules.max_clusters is None:
            rules = replace(rules, max_clusters=1)
        joined = DeclaredObject(
            namespace=read.namespace,
            name=name,
            manifest=manifest,
            policy=rules,
            adopt=is_adopted or any(each in self._adopt for each in adoption_names(read.key)),
            overrides=tuple(rule for each in overrides for rule in self._policies[each] or ()),
            references=read.references,
            leads=policy not in self._without_followers,
            follows=follows,
            replicas=None if replicas is None else int(replicas),
            least_replicas=self._minimums.get((manifest["kind"], read.namespace, name)),
            application=read.number,
            is_together=is_together,
        )
        self._try_overrides(read.document, joined)
        return joined

    def _policy_of(self, read: _Read, *, follows: bool) -> _PolicyName | None:
        """A label wins over the file's entry, which leaves a follower to go only where it is needed."""
        of_file, kind = self._named_by_file(read.file, "policy", _POLICY_LABELS), kind_of(read.manifest)
        if labelled := next(self._named_by_labels(read, _POLICY_LABELS), None):
            return labelled
        if read.key in self._followed:
            return None if follows and of_file not in self._without_followers else of_file
        if of_file or kind in (*FOLLOWER_VERSIONS, "Namespace"):
            return of_file
        places = f"in the label {' or '.join(_POLICY_LABELS.values())}, or in the file's entry in fleet.yaml"
        message = f"the {kind} {read.manifest['metadata']['name']!r} has no policy; name one {places}"
        raise read.document.error(["metadata", "labels"], message)

    def _undeclared_followers(self, read: _Read) -> Iterator[Fault]:
        """The plan can look for other followers in the members, but knows no API version for these."""
        for each in (each for each in read.references if each.kind not in FOLLOWER_VERSIONS):
            if object_key(each.kind, read.namespace, each.name) not in self._declared:
                yield ["metadata", "annotations", FOLLOWERS], f"no {each.kind} {each.name!r} is declared"

    def _named_by_labels(self, read: _Read, labels: Mapping[str, str]) -> Iterator[_PolicyName]:
        metadata = read.manifest["metadata"]
        for kind, label in labels.items():
            if (name := metadata.get("labels", {}).get(label)) is None:
                continue
            # Kustomize puts one label on all that it prints, so an object without a namespace takes its file's.
            scope = _scope(kind, metadata.get("namespace") or read.file.namespace)
            if (kind, scope, name) in self._policies:
                yield kind, scope, name
            elif "namespace" not in metadata and (only := self._only(name, [kind])):
                yield only
            else:
                known = [each[2] for each in self._policies if each[:2] == (kind, scope)]
                where = f" in the namespace {scope!r}" if scope else ""
                message = f"no {kind} {name!r} is declared{where}; {suggestion(name, known)}"
                raise read.document.error(["metadata", "labels", label], message)

    def _named_by_file(self, file: WorkloadFile, key: str, kinds: Collection[str]) -> _PolicyName | None:
        if (name := file.entry.data.get(key)) is None:
            return None
        nearest = ((kind, _scope(kind, file.namespace), name) for kind in sorted(kinds, reverse=True))
        if found := next(filter(self._policies.__contains__, nearest), None) or self._only(name, kinds):
            return found
        known = [each[2] for each in self._policies if each[0] in kinds]
        if name in known:
            raise file.entry.error([key], f"several namespaces have a policy {name!r}; choose one with `namespace`")
        raise file.entry.error([key], f"no policy {name!r} is declared; {suggestion(name, known)}")

    def _only(self, name: str, kinds: Collection[str]) -> _PolicyName | None:
        found = [each for each in self._policies if each[0] in kinds and each[2] == name]
        return found[0] if len(found) == 1 else None

    def _try_overrides(self, document: Document, declared: DeclaredObject) -> None:
        """The plan applies them again, when the host's labels are known too. Only here has an error a line."""
        if not declared.overrides:
            return
        is_divided = declared.row.is_divided and declared.policy and declared.policy.divide
        if is_divided and any(rule.sets_replicas for rule in declared.overrides):
            message = "an override of /spec/replicas is not supported where the policy divides the replicas"
            raise document.error(["metadata", "name"], f"{message}; use minReplicas and maxReplicas")
        tried = {
            tuple(index for index, rule in enumerate(declared.overrides) if rule.targets(member, labels)): member
            for member, labels in (self._members or {}).items()
        }
        for rules, member in tried.items():
            try:
                overridden(declared.manifest, map(declared.overrides.__getitem__, rules))
            except OverrideError as error:
                raise document.error(["metadata", "name"], f"its overrides for {member} fail: {error}") from error


class ScaleTarget(NamedTuple):
    kind: str
    name: str
    minimum: int


def scale_target(manifest: Manifest) -> ScaleTarget | None:
    """For a HorizontalPodAutoscaler or KEDA's ScaledObject, return what it scales."""
    match manifest.get("spec"):
        case {"scaleTargetRef": {"name": str(name), **target}, **spec}:
            minimum = spec.get("minReplicas") or spec.get("minReplicaCount")
            return ScaleTarget(str(target.get("kind", ASSUMED_KIND)), name, minimum if isinstance(minimum, int) else 1)
    return None


def _without_repeated_hooks(read: list[_Read]) -> list[_Read]:
    """A chart may make an object early as a hook, and again as a part of the release, which is what stays."""
    hooks = [each for each in read if each.is_hook]
    if not hooks:
        return read
    lasting = {each.key: each for each in hooks}
    lasting |= {each.key: each for each in read if not each.is_hook}
    return [each for each in read if not each.is_hook or lasting[each.key] is each]


def _scope(kind: str, namespace: str) -> str:
    return "" if kind.startswith("Cluster") else namespace


def defined_kind(manifest: Manifest) -> tuple[str, bool] | None:
    """For a CustomResourceDefinition, return the kind that it defines and whether that is cluster-scoped."""
    match manifest:
        case {"spec": {"group": str(group), "names": {"kind": str(kind)}, "scope": scope}} if manifest["kind"] == CRD:
            return (kind_name(f"{group}/", kind), scope == "Cluster") if "." in group else None
    return None


def _custom_cluster_scoped(manifests: Iterable[Manifest]) -> Iterator[str]:
    return (kind for kind, is_cluster_scoped in filter(None, map(defined_kind, manifests)) if is_cluster_scoped)
