"""Compares an object's copies with what git declares, and lists each change with its cause."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from functools import partial

from msgspec.structs import replace

from slackwater.changes import Cause, Change, Target
from slackwater.federation.members.ownership import MemberObject
from slackwater.federation.model.marks import OBJECT_MARK, WORKLOAD_MARK, ObjectMark, object_mark
from slackwater.federation.model.outline import OUTLINE, Difference, differences
from slackwater.federation.model.plan import NEW_NAMESPACE, PRESENT, SharedChange, Split
from slackwater.federation.model.rendering import RAISED, Rendering
from slackwater.federation.objects.managed_fields import hand_edits, takeover_warnings
from slackwater.federation.placement.context import ObjectContext
from slackwater.federation.replicas.migration import next_mark
from slackwater.federation.replicas.planner import Shares
from slackwater.kube.fields import is_within
from slackwater.kube.hooks import Event
from slackwater.kube.manifests import containers_of, pod_template
from slackwater.kube.objects import NAMESPACES
from slackwater.kube.workloads import LiveWorkload
from slackwater.text import listed

_MOST_FIELDS = 20
_UNSHOWN = Difference("manifest", "(as applied)", "(as declared)")
_RAISING = ("spec.minReplicas", f"metadata.annotations.{RAISED}")


class Changes(defaultdict[Change, list[str]]):
    """The members that have each change."""

    def __init__(self) -> None:
        super().__init__(list)

    def shared(self) -> tuple[SharedChange, ...]:
        return tuple(SharedChange(change=change, members=tuple(sorted(members))) for change, members in self.items())


def change_to(kind: str, target: Target, old: object, new: object, cause: Cause, *, key: str = "") -> Change:
    old, new = (None if value is None else str(value) for value in (old, new))
    return Change(kind=kind, name="", target=target, key=key, old=old, new=new, cause=cause)


def replica_steps(changes: Iterable[Change]) -> dict[str, tuple[int, int | None]]:
    """Return each member's old and new replica count, except for reverted edits. `None` is a deletion."""
    return {
        each.name: (
            int(each.old or 0),
            int(each.new or 0) if each.new or each.target == Target.MIGRATED_REPLICAS else None,
        )
        for each in changes
        if each.target in (Target.REPLICAS, Target.MIGRATED_REPLICAS) and each.cause is not Cause.EDIT
    }


class Diff:
    def __init__(self, context: ObjectContext, shares: Shares | None, cause: Cause, *, had: Collection[str]) -> None:
        """`cause` is why its members or their counts change, and `had` are those that were given it before."""
        self.changes = Changes()
        self.warnings: list[str] = []
        self.stalled: list[str] = []
        self._immutable: dict[str, list[str]] = defaultdict(list)
        self._context = context
        self._shares = shares
        self._cause = cause
        self._had = had
        self._change = partial(change_to, context.declared.kind)

    def compare(self, members: Collection[str]) -> None:
        declared, found = self._context.declared, self._context.found
        # A hook's runs are planned with its release.
        if declared.is_run_as_hook:
            return
        self._add_creations([member for member in members if member not in found])
        having = [member for member in members if member in found]
        if declared.hook and not declared.hook.is_for(Event.UPGRADE):
            self._leave_as_installed(having)
            return
        for rendering, alike in self._context.renderings.by_rendering(having).items():
            if alike:
                self._add_updates(rendering, alike)

    def write_unseen(self, members: list[str]) -> None:
        if members:
            self.changes[self._change(Target.FIELD, "(not read)", _UNSHOWN.new, Cause.DEMAND, key=_UNSHOWN.path)] += (
                members
            )
            self.warnings.append(
                f"these credentials may not list it in {listed(members)}, so its changes are not shown"
            )

    @property
    def errors(self) -> list[str]:
        return [
            f"{path} cannot be changed in {listed(members)}; give the object a new name, or delete it there by hand"
            for path, members in self._immutable.items()
        ]

    def _leave_as_installed(self, members: list[str]) -> None:
        """An install hook may hold a password that each rendering of its chart makes anew."""
        marks = ((member, self._context.found[member].mark) for member in members)
        if older := [name for name, mark in marks if mark and mark.digest != self._context.renderings.of(name).digest]:
            self.warnings.append(
                f"it is an install hook, so it stays as it was installed in {listed(older)}; "
                "to have it made anew, delete it there"
            )

    def _add_creations(self, members: list[str]) -> None:
        declared = self._context.declared
        if not self._shares:
            if new := [member for member in members if member not in self._had]:
                self.changes[self._change(Target.OBJECT, None, PRESENT, self._cause)] += new
            # A Job that has gone has finished, or was stopped on purpose.
            if len(new) < len(members) and not declared.row.runs_once:
                lost = (member for member in members if member in self._had)
                self.changes[self._change(Target.OBJECT, None, PRESENT, Cause.EDIT)] += lost
            return
        by_count: dict[tuple[int, bool], list[str]] = defaultdict(list)
        for member in members:
            by_count[self._shares.split.count_for(member), member in self._had].append(member)
        for (count, is_lost), alike in by_count.items():
            cause = Cause.EDIT if is_lost else self._cause
            if lacking := [member for member in alike if self._lacks_the_namespace(member)]:
                change = change_to(NAMESPACES.name, Target.FIELD, None, declared.namespace, cause, key=NEW_NAMESPACE)
                self.changes[change] += lacking
            self.changes[self._change(Target.REPLICAS, None, count, cause)] += alike

    def _lacks_the_namespace(self, member: str) -> bool:
        namespaces = self._context.member_set.members[member].namespaces
        return bool(namespaces) and self._context.declared.namespace not in namespaces

    def _add_updates(self, rendering: Rendering, members: list[str]) -> None:
        created = object_mark(rendering.declared.key, rendering.manifest, rendering.digest, stack=rendering.stack)
        split = self._shares.split if self._shares else None
        intact: tuple[object, ...] = ()
        for member in members:
            copy = self._context.found[member]
            mark, metadata = copy.mark, copy.live.metadata
            if mark and mark.template != created.template:
                self.warnings.append(f"it was started in {member} with another pod template; to run that, rename it")
                continue
            updates: list[Change] = []
            # Members mostly hold an object alike, and comparing it with the manifest is slow.
            held = (mark and (mark.digest, mark.key), [entry.fields_v1 for entry in metadata.managed_fields])
            if held != intact and (not split or member in split.shares):
                updates += self._manifest_changes(member, copy, rendering, created)
                intact = () if updates or copy.autoscaled else held
            if self._shares:
                updates += self._count_changes(member, copy, created, self._shares, is_written=bool(updates))
            for change in updates:
                self.changes[change].append(member)
            if updates and not created.keep and (not split or member in split.shares):
                self.warnings += takeover_warnings(member, metadata, rendering.manifest)
            is_current = mark and mark.digest == created.digest
            if is_current and isinstance(copy.live, LiveWorkload) and copy.live.has_missed_its_deadline:
                self.stalled.append(member)

    def _manifest_changes(
        self, member: str, copy: MemberObject, rendering: Rendering, created: ObjectMark
    ) -> Iterator[Change]:
        mark, metadata = copy.mark, copy.live.metadata
        split = self._shares.split if self._shares else None
        if mark is None:
            is_lost = not copy.was_adopted(split, member) if split else copy.claims.is_ours and member in self._had
            if is_lost and copy.kind != NAMESPACES.name:
                key = WORKLOAD_MARK if split else OBJECT_MARK
                yield self._change(Target.ANNOTATION, None, created.stack, Cause.EDIT, key=key)
                return
            yield self._change(Target.OWNER, None, created.stack, Cause.DECLARATION)
            if metadata.labels.get("app.kubernetes.io/managed-by") == "Helm":
                self.warnings.append(
                    f"a Helm release in {member} may hold it, and `helm uninstall` would still delete it; "
                    "to end that release, delete its sh.helm.release Secrets"
                )
        elif mark.digest != created.digest or mark.key not in ("", created.key):
            yield from self._declared_changes(member, copy, rendering)
        else:
            spec = copy.live.spec if isinstance(copy.live, LiveWorkload) else None
            edits = (edit for edit in hand_edits(metadata, rendering.manifest, spec=spec) if self._is_ours(edit.key))
            yield from (edit for edit in edits if not (copy.autoscaled and edit.key == "spec.replicas"))

    def _is_ours(self, field: str) -> bool:
        return not any(is_within(field, path) for path in self._context.declared.ignored)

    def _declared_changes(self, member: str, copy: MemberObject, rendering: Rendering) -> Iterator[Change]:
        """No digest is shown, since it would let someone test a guess at a secret value."""
        applied = copy.live.metadata.annotations.get(OUTLINE, "")
        fields = differences(applied, rendering.outline) if applied else _new_images(copy, rendering)
        fields = [field for field in fields if self._is_ours(field.path)] or [_UNSHOWN]
        for path in rendering.declared.row.immutable:
            if any(_is_changed(field, path) for field in fields):
                self._immutable[path].append(member)
        # An autoscaler's minimum rises and falls with a move of its workload.
        is_raised = RAISED in applied or rendering.min_replicas
        cause = Cause.DEMAND if is_raised and all(field.path in _RAISING for field in fields) else Cause.DECLARATION
        shown = fields if len(fields) <= _MOST_FIELDS else [*fields[:_MOST_FIELDS], _UNSHOWN]
        return (self._change(Target.FIELD, field.old, field.new, cause, key=field.path) for field in shown)

    def _count_changes(
        self, member: str, copy: MemberObject, created: ObjectMark, shares: Shares, *, is_written: bool
    ) -> Iterator[Change]:
        split, mark = shares.split, copy.workload_mark
        live, count = copy.wanted, shares.counts[member]
        final = split.count_for(member) if member in split.shares else None
        if live != count and live != copy.desired_replicas:
            editor = copy.live.metadata.editor_of("spec", "replicas")
            yield replace(self._change(Target.REPLICAS, live, count, Cause.EDIT), manager=editor)
        elif (final is None or not copy.autoscaled) and count != (final or 0) and not (mark and mark.split == split):
            yield self._change(Target.MIGRATED_REPLICAS, live, final, self._cause)
        elif live != count:
            yield self._change(Target.REPLICAS, live, count, self._cause)
        elif not is_written and copy.mark:
            wanted = next_mark(created, split, member, copy, count)
            if copy.mark != wanted and replace(copy.mark, key=wanted.key) != wanted:
                yield self._change(Target.SPLIT, mark and _format_split(mark.split), _format_split(split), self._cause)


def _is_changed(field: Difference, path: str) -> bool:
    """A default that is written out, or left out, changes nothing. A selector and parameters have no defaults."""
    if not is_within(field.path, path):
        return False
    return (field.old is not None and field.new is not None) or path.endswith(("selector", "parameters"))


def _new_images(copy: MemberObject, rendering: Rendering) -> list[Difference]:
    """Without an outline, only the live object tells what was applied."""
    if not (isinstance(copy.live, LiveWorkload) and (template := pod_template(rendering.manifest))):
        return []
    pod = copy.live.spec.template.spec
    images = {container.name: container.image for container in (*pod.init_containers, *pod.containers)}
    return [
        Difference(f"spec.template.spec.{field}[{name}].image", images.get(name), container.get("image"))
        for (field, _), container in containers_of(template["spec"])
        if images.get(name := container.get("name", "")) != container.get("image")
    ]


def _format_split(split: Split) -> str:
    return f"#{split.serial} " + ", ".join(f"{member} {count}" for member, count in split.shares.items())
