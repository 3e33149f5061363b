"""Decides which copies may be removed now. A writer deletes only what is listed here."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

from slackwater.changes import Cause, Change, Target
from slackwater.declaration.workloads import DeclaredObject
from slackwater.federation.members.inventory import ObservedObjects
from slackwater.federation.members.ownership import MemberObject
from slackwater.federation.model.plan import PRESENT, Copy, Removal, Split
from slackwater.federation.objects.diff import Changes, change_to
from slackwater.federation.objects.successors import Unready
from slackwater.federation.placement.context import MemberSet
from slackwater.kube.object_kinds import is_custom, kind_named
from slackwater.kube.workloads import LiveWorkload
from slackwater.text import counted, grouped, listed

_MOST_UNREVIEWED = 25
_LARGEST_UNREVIEWED_SHARE = 1 / 3


@dataclass
class Leaving:
    """What becomes of one object's copies in the members that are not to have it."""

    changes: Changes
    removals: list[Removal] = field(default_factory=list)
    staying: dict[str, str] = field(default_factory=dict)
    """By member, why it cannot go yet. That is empty if another object's warning says it."""
    held: list[str] = field(default_factory=list)

    @property
    def warnings(self) -> Iterator[str]:
        by_cause = grouped((cause, member) for member, cause in sorted(self.staying.items()) if cause)
        return (f"it stays in {listed(members)}, {cause}" for cause, members in by_cause.items())


class Removals:
    """Ask about what runs pods first, since the rest of a namespace stays wherever such an object must."""

    def __init__(
        self,
        declared: Mapping[str, DeclaredObject],
        observed: ObservedObjects,
        member_set: MemberSet,
        *,
        only: str,
        is_unattended: bool,
    ) -> None:
        self._declared = declared
        self._observed = observed
        self._member_set = member_set
        self._only = only
        self._is_unattended = is_unattended
        self._serving: dict[str, set[str]] = defaultdict(set)
        """By namespace, the members in which pods must go on serving, whatever git says."""
        self._awaited: dict[str, set[Copy]] = defaultdict(set)
        """By member, the successors for which a workload that has left git is waiting there."""

    @cached_property
    def undeclared(self) -> dict[str, dict[str, MemberObject]]:
        """This stack's objects that git no longer declares, by key and member."""
        found: dict[str, dict[str, MemberObject]] = defaultdict(dict)
        for found_as, copies in self._observed.by_key.items():
            # Only a cluster knows that a custom kind has no namespace, so its key may have changed with its file's.
            if found_as in self._declared or found_as in self._cluster_wide or self._only:
                continue
            for member, copy in copies.items():
                if copy.mark and copy.is_managed:
                    found[copy.mark.key or found_as][member] = copy
        return found

    @cached_property
    def _cluster_wide(self) -> set[str]:
        return {f"{declared.kind} {declared.name}" for declared in self._declared.values()}

    def keep_serving(self, namespace: str, members: Collection[str]) -> None:
        for scope in (namespace, "") if members else ():
            self._serving[scope].update(members)

    def awaited_in(self, member: str, declared: DeclaredObject) -> tuple[Copy, ...]:
        """Return the successors that the object may be about: those of its file or its namespace."""
        successors = ((copy, self._declared[copy[0]]) for copy in sorted(self._awaited.get(member, ())))
        return tuple(
            copy
            for copy, successor in successors
            if successor.application == declared.application or successor.namespace == declared.namespace
        )

    def plan(
        self,
        key: str,
        copies: Mapping[str, MemberObject],
        changes: Changes,
        *,
        cause: Cause,
        split: Split | None = None,
        successors: Callable[[MemberObject], list[Unready]] = lambda _: [],
        covering: Collection[str] = (),
    ) -> Leaving:
        """`covering` are the members whose replicas have yet to become available elsewhere."""
        leaving = Leaving(changes)
        has_left_git = key not in self._declared
        running = [copy for copy in copies.values() if copy.wanted]
        is_sole = has_left_git and len(running) == 1 and running[0].is_singleton
        for member, copy in sorted(copies.items()):
            row, metadata = kind_named(copy.kind), copy.live.metadata
            is_moving = split is not None and not has_left_git
            is_release = copy.was_adopted(split, member) or (copy.is_kept and not is_moving)
            # A Job is never ended for a move. A hook moves only between its runs.
            is_release |= row.runs_once and not (has_left_git or self._declared[key].hook)
            # A release waits too, since the Services of its pods go with it.
            awaited = successors(copy) if copy.wanted else []
            if has_left_git and not is_sole:
                self._awaited[member].update(successor.copy for successor in awaited)
            stops_first = is_sole and not is_release and _starts_anew(awaited)
            if stops_first:
                awaited = [successor for successor in awaited if successor.is_new]
            hold = None if is_release else self._why_held(key, member, copy, is_replaced=stops_first)
            if hold:
                leaving.held.append(member)
                leaving.staying[member] = f"until a reviewed `slackwater apply` deletes it, as {hold}"
            elif awaited and not any(successor.is_written for successor in awaited):
                leaving.staying[member] = f"until {_described(awaited)} is ready"
            elif row.template is None and member in self._serving[metadata.namespace]:
                leaving.staying[member] = ""
            else:
                removal = Removal(
                    member=member,
                    cluster_id=self._member_set.members[member].cluster_id,
                    uid=metadata.uid,
                    is_release=is_release,
                    after=tuple(successor.copy for successor in awaited),
                    follows_replicas=member in covering,
                    stops_first=stops_first,
                )
                leaving.removals.append(removal)
                if member not in covering:
                    changes[self._change(copy, cause, is_release=is_release)].append(member)
            if member in leaving.staying and row.template is not None:
                self.keep_serving(metadata.namespace, [member])
        return leaving

    def _change(self, copy: MemberObject, cause: Cause, *, is_release: bool) -> Change:
        if is_release:
            return change_to(copy.kind, Target.OWNER, self._member_set.stack, None, cause)
        if copy.workload_mark or (kind_named(copy.kind).is_divided and not copy.mark):
            return change_to(copy.kind, Target.REPLICAS, copy.wanted, None, cause)
        return change_to(copy.kind, Target.OBJECT, PRESENT, None, cause)

    def _why_held(self, key: str, member: str, copy: MemberObject, *, is_replaced: bool) -> str | None:
        """A singleton that `is_replaced` is no loss, and would run beside its successor if it were held."""
        if not self._is_unattended:
            return None
        if key not in self._declared and not self._observed.was_watched(key):
            return "no commit that a watcher has read declared it"
        if self._may_own_data(member, copy):
            return "data may go with it"
        if key not in self._declared and self._net_deletions and not is_replaced:
            return f"{counted(self._net_deletions, 'object')} of the stack would go at once"
        if key not in self._declared and self._observed.was_held(key) and not is_replaced:
            return "it has been held before"
        return None

    def _may_own_data(self, member: str, copy: MemberObject) -> bool:
        """An operator may delete claims that it does not own, or, with a finalizer, data outside the cluster."""
        live, metadata = copy.live, copy.live.metadata
        if isinstance(live, LiveWorkload):
            return bool(live.spec.volume_claim_templates)
        if not is_custom(self._observed.versions.get(copy.kind, "")):
            return False
        with_claims = self._member_set.members[member].namespaces_with_claims
        return bool(metadata.finalizers or (metadata.namespace in with_claims if metadata.namespace else with_claims))

    @cached_property
    def _net_deletions(self) -> int:
        """How many more objects go than come, if that is much of the stack. A rename is no loss."""
        going = Counter(
            key.partition(" ")[0]
            for key, copies in self.undeclared.items()
            if self._observed.was_watched(key) and not self._observed.was_held(key)
            if any(copy.is_deletable for copy in copies.values())
        )
        new = (declared for key, declared in self._declared.items() if not self._observed.applied_in(key))
        coming = Counter(declared.kind for declared in new)
        net = (going - coming).total()
        before = len(self._declared) - coming.total() + going.total()
        is_much = net > _MOST_UNREVIEWED or (net > 1 and net > before * _LARGEST_UNREVIEWED_SHARE)
        return net if is_much else 0


def _starts_anew(awaited: list[Unready]) -> bool:
    """Whether this run is to create a successor, and none exists yet."""
    return any(successor.is_new for successor in awaited) and not any(successor.exists for successor in awaited)


def _described(awaited: list[Unready]) -> str:
    key, member = awaited[0].copy
    return f"the {key} in {member}" if member else f"the {key}"
