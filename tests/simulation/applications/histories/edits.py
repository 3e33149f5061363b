"""The events that make a commit. Each public method is one action, and does nothing if its subject has gone."""

from dataclasses import replace
from typing import TYPE_CHECKING

from tests.simulation.applications.histories.model import Application, Commit, Member
from tests.simulation.applications.histories.setting import names_of
from tests.simulation.runtime.kernel import KERNEL

if TYPE_CHECKING:
    from tests.simulation.applications.world import World


class Edits:
    def __init__(self, world: "World") -> None:
        self._world = world
        self._repository = world.product.repository

    @property
    def _head(self) -> Commit:
        return self._repository.head

    def edit(self, workload: str, **fields: object) -> None:
        self._change(workload, lambda application: replace(application, **fields))

    def release(self, workload: str, raises: tuple[str, ...]) -> None:
        """Give each of these fields its next version."""
        self._change(workload, lambda application: _raised(application, raises))

    def spoil(self, workload: str, flaw: str, seconds: float, **fields: object) -> None:
        """Commit a new release with a flaw, and mend that later."""
        self._change(workload, lambda old: replace(_raised(old, ("image", "settings", "secret")), flaw=flaw, **fields))
        self._later(seconds, f"the flaw of {workload} is mended", lambda: self._mend(workload))

    def change_selector(self, workload: str, seconds: float) -> None:
        """The remedy is a new name."""
        self.release(workload, ("selector", "image"))
        self._later(seconds, f"{workload} gets a new name", lambda: self._rename_for_its_selector(workload))

    def add(self, application: Application) -> None:
        if not self._head.application(application.name):
            self._commit(applications=(*self._head.applications, application))

    def remove(self, workload: str) -> None:
        self._commit(applications=tuple(other for other in self._head.applications if other.name != workload))

    def remove_all(self) -> None:
        self._commit(applications=())

    def revert(self) -> None:
        """A flaw or a selector is mended by its own event, so it is left out of this."""
        if len(self._repository.commits) < 2:
            return
        earlier = self._repository.commits[-2]
        now = {application.name: application for application in self._head.applications}
        applications = tuple(
            now[old.name] if old.name in now and _is_being_mended(old, now[old.name]) else replace(old, flaw="")
            for old in earlier.applications
        )
        self._commit(members=earlier.members, applications=applications)

    def break_commit(self, breakage: str, workload: str, seconds: float) -> None:
        self._commit(breakage=breakage, broken=workload)
        self._later(seconds, "the commit is fixed", lambda: self._commit(breakage="", broken=""))

    def add_member(self, cluster: str) -> None:
        if all(member.cluster != cluster for member in self._head.members):
            self._commit(members=(*self._head.members, Member(cluster, cluster, cluster)))

    def remove_member(self, cluster: str) -> None:
        if others := tuple(member for member in self._head.members if member.cluster != cluster):
            self._commit(members=others)

    def rename_member(self, cluster: str, with_context: bool, missing_for: float = 0) -> None:
        """The kubeconfig may lack the old context for a while."""
        members = list(self._head.members)
        for index, old in enumerate(members):
            if old.cluster == cluster:
                name = next(name for name in names_of(cluster) if name != old.name)
                members[index] = Member(cluster, name, name if with_context else old.context)
                if missing_for and members[index].context != old.context:
                    self._lose_context(old.context, missing_for)
        self._commit(members=tuple(members))

    def _lose_context(self, context: str, seconds: float) -> None:
        missing = self._world.product.missing_contexts
        missing.add(context)
        self._later(seconds, f"the context {context} is back", lambda: missing.discard(context))

    def _mend(self, workload: str) -> None:
        self._change(workload, lambda old: replace(_raised(old, ("image",)), flaw="") if old.flaw else old)

    def _rename_for_its_selector(self, workload: str) -> None:
        self._change(workload, lambda old: replace(old, release=f"{old.name}-s{old.selector}"))

    def _change(self, workload: str, change) -> None:
        applications = self._head.applications
        self._commit(applications=tuple(change(old) if old.name == workload else old for old in applications))

    def _commit(self, **fields: object) -> None:
        if (commit := replace(self._head, **fields)) != self._head:
            self._repository.commits.append(commit)
            self._world.audit.note(f"  that is commit {len(self._repository.commits) - 1}")

    def _later(self, seconds: float, what: str, action) -> None:
        KERNEL.call_later(seconds, self._world.happen, what, action)


def _raised(application: Application, fields: tuple[str, ...]) -> Application:
    return replace(application, **{field: getattr(application, field) + 1 for field in fields})


def _is_being_mended(old: Application, new: Application) -> bool:
    return bool(old.flaw or new.flaw) or old.selector > 1 or new.selector > 1
