"""Keeps traffic and permissions with a workload that has left git, until what takes its place is ready."""

from collections.abc import Collection, Mapping

from slackwater.federation.model.plan import Copy, ObjectGoal, Writes
from slackwater.kube.object_kinds import kind_named
from slackwater.writers.applications.client import MemberClient
from slackwater.writers.applications.members import Members


class Routes:
    def __init__(self, goals: Mapping[str, ObjectGoal], writes: Writes, members: Members) -> None:
        self.waiting = {
            (key, member): after for key, by_member in writes.routes.items() for member, after in by_member.items()
        }
        """Each copy that is to be switched, with the workloads that must be ready first."""
        self._goals = goals
        self._members = members

    def grant_to_both(self) -> None:
        """The new pods may need a binding to become ready, while the old ones still use it."""

        def grant(key: str, client: MemberClient) -> None:
            client.add_subjects(self._goals[key])

        bindings = [copy for copy in self.waiting if "subjects" in kind_named(self._goals[copy[0]].kind_name).routes]
        self._members.each(grant, bindings)

    def due(self, unready: Collection[Copy]) -> list[Copy]:
        due = []
        for (key, member), after in sorted(self.waiting.items()):
            if awaited := [copy for copy in after if copy in unready]:
                self._members.warn(f"{key} is not changed in {member} until the {awaited[0][0]} is ready")
            else:
                due.append((key, member))
        return due

    def unswitched(self, switched: Collection[Copy]) -> set[tuple[str, str]]:
        """Return each member and namespace whose old workloads may still get traffic."""
        left = (self.waiting.keys() - switched) | self._members.failed
        routes = ((member, self._goals[key]) for key, member in left if key in self._goals)
        return {(member, goal.namespace) for member, goal in routes if kind_named(goal.kind_name).routes}
