"""Finds what a new workload continues: itself under a former name, and the claims that hold its data."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import NamedTuple

from slackwater.declaration.workloads import DeclaredObject
from slackwater.federation.members.inventory import ObservedObjects
from slackwater.federation.members.member import Member
from slackwater.federation.members.ownership import MemberObject
from slackwater.kube.kinds import CLAIMS
from slackwater.kube.manifests import Manifest, containers_of, pod_template
from slackwater.kube.object_kinds import CLAIM
from slackwater.kube.workloads import LiveWorkload
from slackwater.text import grouped


class Former(NamedTuple):
    member: str
    copy: MemberObject


class Predecessors:
    def __init__(self, declared: Iterable[str], observed: ObservedObjects, members: Mapping[str, Member]) -> None:
        """`declared` are the keys in git."""
        self._declared = declared
        self._observed = observed
        self._members = members

    @cached_property
    def left_git(self) -> list[Former]:
        """The stack's workloads that git no longer declares."""
        undeclared = self._observed.by_key.keys() - self._declared
        copies = (Former(*each) for key in sorted(undeclared) for each in self._observed.by_key[key].items())
        return [each for each in copies if each.copy.is_managed and isinstance(each.copy.live, LiveWorkload)]

    def of(self, declared: DeclaredObject, found: Mapping[str, MemberObject]) -> list[Former]:
        """Return the copies of the one older workload that is most like it, by its programs, name and namespace."""
        if not (self.left_git and declared.row.counts):
            return []
        created = [copy.live.metadata.creation_timestamp for copy in found.values()]
        older = [
            each for each in self.left_git if all(each.copy.live.metadata.creation_timestamp < at for at in created)
        ]
        programs = set(map(repository, declared_images(declared.manifest)))

        def likeness(copy: MemberObject) -> tuple[bool, bool, bool, bool]:
            is_here, is_namesake = copy.live.metadata.namespace == declared.namespace, copy.live.name == declared.name
            is_alike = set(map(repository, live_images(copy))) == programs
            return is_here and is_namesake, is_alike, is_alike and is_namesake, is_alike and is_here

        by_key = grouped(((each.copy.kind, each.copy.live.key), each) for each in older if any(likeness(each.copy)))
        ranked = (
            (likeness(copies[0].copy), sum(each.copy.wanted for each in copies), key) for key, copies in by_key.items()
        )
        return by_key[max(ranked)[-1]] if by_key else []

    def data_members(self, namespace: str, claims: Iterable[str]) -> set[str]:
        """Return where the claims are in use. Failing that, where the stack has them, and then where any are left."""
        keys = [f"{namespace}/{name}" for name in claims]
        if mounting := {member for key in keys for member in self._mounted.get(key, ())}:
            return mounting
        if given := {member for key in keys for member in self._observed.applied_in(f"{CLAIM} {key}")}:
            return given & self._members.keys()
        return {name for name, member in self._members.items() if member.state.by_key(CLAIMS).keys() & keys}

    @cached_property
    def _mounted(self) -> dict[str, set[str]]:
        mounted = defaultdict(set)
        for name, member in self._members.items():
            for group in member.state.pod_groups:
                for claim in group.example.spec.claim_names:
                    mounted[f"{group.example.metadata.namespace}/{claim}"].add(name)
        return mounted


def declared_images(manifest: Manifest) -> set[str]:
    pod = (pod_template(manifest) or {}).get("spec", {})
    return {container.get("image", "") for (field, _), container in containers_of(pod) if field == "containers"}


def live_images(copy: MemberObject) -> set[str]:
    containers = copy.live.spec.template.spec.containers if isinstance(copy.live, LiveWorkload) else ()
    return {container.image for container in containers}


def repository(image: str) -> str:
    """The registry may change too, so only the last part of the name counts."""
    return versioned(image).partition("@")[0].partition(":")[0]


def versioned(image: str) -> str:
    return image.rpartition("/")[2]
