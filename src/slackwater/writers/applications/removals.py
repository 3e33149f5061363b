"""Removes the copies that the plan lists, in the reverse of the order in which objects need each other."""

import time
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor

from slackwater.declaration.manifests import references_of
from slackwater.errors import SlackwaterError
from slackwater.federation.members.ownership import MemberObject
from slackwater.federation.model.plan import Copy, ObjectGoal, Removal
from slackwater.writers.applications.client import MemberClient
from slackwater.writers.applications.members import AT_ONCE, POLL_SECONDS, Members, Phase
from slackwater.writers.applications.users import USED_BY_PODS, User, Users, users_in


class Remover:
    def __init__(
        self,
        removals: Mapping[str, Iterable[Removal]],
        goals: Mapping[str, ObjectGoal],
        members: Members,
        *,
        is_destroy: bool = False,
    ) -> None:
        """`goals` has the objects that stay too, since they may use what is to go."""
        self.left = {
            (key, removal.member): removal
            for key, listed in removals.items()
            for removal in listed
            if not removal.is_rerun
        }
        """What has not been removed yet."""
        self._goals = goals
        self._members = members
        self._is_destroy = is_destroy

    def remove(self, *, staying: Collection[Copy], seconds: float) -> None:
        """Wait so long for the pods that use an object to stop."""
        deadline = time.monotonic() + seconds
        for phase in reversed(Phase):
            serving = self._serving(staying)
            copies = {copy for copy in self.left if Phase.of(self._goals[copy[0]]) is phase and copy not in staying}
            if phase is not Phase.PODS:
                copies = {
                    (key, member) for key, member in copies if (member, self._goals[key].namespace) not in serving
                }
            while copies := self._try(copies, is_last_try=time.monotonic() >= deadline):
                time.sleep(POLL_SECONDS)

    def _serving(self, staying: Collection[Copy]) -> set[tuple[str, str]]:
        """Each member and namespace in which something that was to be replaced has not been."""
        stuck = [copy for copy in (*staying, *self._members.failed) if copy[0] in self._goals]
        if self._is_destroy:
            stuck = [(key, member) for key, member in stuck if Phase.of(self._goals[key]) is Phase.PODS]
        return {(member, namespace) for key, member in stuck for namespace in (self._goals[key].namespace, "")}

    def _try(self, copies: Collection[Copy], *, is_last_try: bool) -> set[Copy]:
        """Remove what nothing needs any more. Return the copies for which waiting may help."""
        waiting: set[Copy] = set()
        users = self._users(copies)

        def remove(key: str, client: MemberClient) -> None:
            copy, goal = (key, client.member), self._goals[key]
            if found := self._find(self.left[copy], goal, client):
                is_used = goal.kind_name in USED_BY_PODS and not self.left[copy].is_release
                needing = (
                    users[client.member, goal.namespace].result().get((goal.kind, goal.name), []) if is_used else []
                )
                if not self._remove_unless_needed(key, client, found, needing, is_last_try=is_last_try):
                    waiting.add(copy)
                    return
            del self.left[copy]

        self._members.each(remove, sorted(copies), "removing")
        return set() if is_last_try else waiting

    def _find(self, removal: Removal, goal: ObjectGoal, client: MemberClient) -> MemberObject | None:
        """Return the very object that the plan saw, if it is still ours."""
        if removal.cluster_id != client.cluster_id:
            raise SlackwaterError(f"the plan is for the cluster {removal.cluster_id}, and this is {client.cluster_id}")
        found = client.read(goal)
        is_ours = found and found.claims.is_ours and not found.claims.reconciler
        return found if found and is_ours and found.live.metadata.uid == removal.uid else None

    def _users(self, copies: Iterable[Copy]) -> dict[tuple[str, str], Future[Users]]:
        """By member and namespace. A failed read is raised for the objects that needed it."""
        clients = self._members.clients

        def read(member: str, namespace: str) -> Users:
            found = users_in(clients[member].client, namespace, stack=self._members.stack)
            for key, goal in self._goals.items():
                if goal.manifest and goal.namespace == namespace and member in goal.members:
                    for reference in references_of(goal.manifest_for(member)):
                        found.setdefault((reference.kind, reference.name), []).append(User(key))
            return found

        used = ((member, self._goals[key]) for key, member in copies if member in clients)
        places = {(member, goal.namespace) for member, goal in used if goal.kind_name in USED_BY_PODS}
        with ThreadPoolExecutor(AT_ONCE) as threads:
            return {place: threads.submit(read, *place) for place in places}

    def _remove_unless_needed(
        self, key: str, client: MemberClient, found: MemberObject, users: list[User], *, is_last_try: bool
    ) -> bool:
        goal, metadata = self._goals[key], found.live.metadata
        user = next((user for user in users if user.is_foreign), users[0] if users else None)
        if user and not (user.is_foreign or (self._is_destroy and is_last_try)):
            if is_last_try:
                self._members.warn(f"{key} stays in {client.member} for a later run, since {user.name} still uses it")
            return False
        if user:
            self._members.warn(f"{key} is released in {client.member} and not deleted, since {user.name} uses it")
        is_moving = goal.split is not None and bool(goal.manifest)
        # Someone may have asked for it to be kept since the plan.
        if self.left[key, client.member].is_release or user or (found.is_kept and not is_moving):
            client.release(goal, found, empty=is_moving)
            return True
        if not metadata.deletion_timestamp:
            client.delete(goal, metadata.uid)
        # The operator that must remove a custom resource's finalizer may be the next to go.
        return is_last_try or not (metadata.finalizers and Phase.of(goal) is Phase.AFTER_PODS)
