"""What one update of a stack's objects is to do, as each of its steps needs to know it."""

from typing import Any

from slackwater.declaration.manifests import references_of
from slackwater.federation.members.roster import renames_between
from slackwater.federation.model.marks import manifest_digest, object_mark
from slackwater.federation.model.outline import outline_of
from slackwater.federation.model.plan import ApplicationsGoal, Copy, Writes
from slackwater.kube.fields import without_fields
from slackwater.kube.manifests import Manifest
from slackwater.kube.object_kinds import object_key
from slackwater.writers.applications.client import Prepared


class Work:
    def __init__(self, goal: ApplicationsGoal, previous: ApplicationsGoal) -> None:
        self.goal = goal
        self.previous = previous
        self.writes = goal.pending or Writes()
        self.objects = self.writes.gone | goal.objects
        self.renames = renames_between(previous.roster.members, goal.roster.members)
        self.strangers = previous.roster.members.keys() - goal.roster.members.keys() - self.renames.keys()
        """The members that have left fleet.yaml, and that no member which the plan read remembers."""
        self.hook_keys = {run.key for release in self.writes.releases for run in release.runs}
        # A member that replicas leave keeps its manifest, and is only scaled.
        self.to_apply = [
            (key, member)
            for key, written in self.writes.objects.items()
            for member in written
            if not (split := self.objects[key].split) or member in split.shares
        ]
        self._prepared: dict[int, Prepared] = {}

    def holders(self, key: str) -> set[str]:
        return {*self.objects[key].members, *(removal.member for removal in self.writes.removals.get(key, ()))}

    def references(self, copy: Copy) -> list[Copy]:
        key, member = copy
        goal = self.objects[key]
        references = references_of(goal.manifest_for(member))
        return [(object_key(each.kind, goal.namespace, each.name), member) for each in references]

    def prepare(self, key: str, member: str) -> Prepared:
        manifest = self.objects[key].manifest_for(member)
        if id(manifest) not in self._prepared:
            stack = self.goal.stack
            managed = without_fields(manifest, self.objects[key].ignored)
            mark = object_mark(key, manifest, manifest_digest(managed, stack=stack), stack=stack)
            self._prepared[id(manifest)] = Prepared(_without_empty_bundles(manifest), mark, outline_of(managed))
        return self._prepared[id(manifest)]


def _without_empty_bundles(manifest: Manifest) -> Manifest:
    """A chart leaves `caBundle` empty for an injector to fill in, and applying that would erase its work."""

    def pruned(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: pruned(item) for key, item in value.items() if item != "" or key != "caBundle"}
        return list(map(pruned, value)) if isinstance(value, list) else value

    is_injected = manifest["kind"].endswith(("WebhookConfiguration", "APIService", "CustomResourceDefinition"))
    return pruned(manifest) if is_injected else manifest
