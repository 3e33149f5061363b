"""Promise 11, for Helm's hooks: each runs once for its event, in order, before or after the rest."""

from collections import Counter, defaultdict
from dataclasses import dataclass

from tests.simulation.applications.checks import limits
from tests.simulation.applications.checks.audit import Audit, Check, Run, Write, is_marked
from tests.simulation.applications.histories.manifests import (
    HOOKS,
    WORKLOADS,
    Key,
    application_of,
    hook_name,
    image_of,
    key_of,
    objects_of,
    workload,
)
from tests.simulation.applications.histories.model import Application
from tests.simulation.applications.member.cluster import MemberCluster
from tests.simulation.cluster.objects import Json, condition_of, uid_of
from tests.simulation.cluster.patches import merged
from tests.simulation.cluster.store import Change

_ORDER = list(HOOKS)


@dataclass
class _Start:
    hook: str
    key: Key
    cluster: str
    image: str
    uid: str
    revision: int
    has_succeeded: bool = False
    is_uninstalled: bool = False


class Hooks(Check):
    """An application has a new revision whenever an update goes by other manifests than the update before it."""

    promise = 11

    def __init__(self, audit: Audit) -> None:
        super().__init__(audit)
        self._manifests: dict[str, list[Json]] = {}
        self._revisions: Counter[str] = Counter()
        self._starts: defaultdict[str, list[_Start]] = defaultdict(list)
        self._upgrades: dict[tuple[str, str], int] = {}
        """By application and cluster, the revision at which its workload last got a new image."""

    def on_run(self, run: Run) -> None:
        with_hooks = (application for application in run.commit.applications if application.hook_seconds)
        manifests = {application.name: _release(application) for application in with_hooks}
        self._revisions.update(name for name in manifests if manifests[name] != self._manifests.get(name))
        self._manifests = manifests
        for start in (start for starts in self._starts.values() for start in starts):
            start.is_uninstalled |= start.key not in run.declared

    def on_change(self, cluster: MemberCluster, change: Change) -> None:
        if change.plural == "jobs" and change.new and condition_of(change.new, "Complete"):
            for start in self._starts[application_of(change.new)]:
                start.has_succeeded |= start.uid == uid_of(change.new)

    def on_write(self, write: Write) -> None:
        application = write.application
        if not (application and application.hook_seconds and write.key in write.run.declared):
            return
        # Only a reviewed apply has the Secret that git ignores, so the release that it sees is another.
        is_ignored = write.kind == "Secret" and application.layout == "ignored"
        if is_ignored and not write.before and self._starts[application.name]:
            self._revisions[application.name] += 1
        if hook_name(write.item) and not write.before:
            self._check_start(write, application)
        elif hook_name(write.item) and not write.after and write.before.get("status", {}).get("ready"):
            self.fail("a hook is ended while it is at work", str(write))
        elif write.rolls_out:
            self._check_rollout(write, application)
        elif (write.kind in WORKLOADS and not write.after) or _is_uninstall(write):
            self._upgrades.pop((application.name, write.cluster.name), None)
            for start in self._starts[application.name]:
                start.is_uninstalled |= start.cluster == write.cluster.name

    def on_end(self) -> None:
        if not self.audit.is_at_rest or self.audit.last_apply.exit_code:
            return
        for application in self.world.product.repository.head.applications:
            name = application.name
            done = [start for start in self._starts[name] if start.has_succeeded]
            is_installed = application.is_adopted or any(start.hook == "seed" for start in done)
            if application.hook_seconds and not is_installed:
                self.fail("a hook never runs: post-install", name)
            for cluster in ("", *self.world.clusters):
                revision = self._upgrades.get((name, cluster))
                after = (start for start in _acting_for(cluster, application, done) if start.hook == "notify")
                if revision == self._revisions[name] and not any(start.revision == revision for start in after):
                    self.fail("a hook never runs: post-upgrade", f"{name} in {cluster}")

    def _check_start(self, write: Write, application: Application) -> None:
        hook = hook_name(write.after)
        revision = self._revisions[application.name]
        starts = self._starts[application.name]
        earlier = [start for start in starts if start.cluster == write.cluster.name and not start.is_uninstalled]
        # What only a lost member had seems new, which is an upgrade.
        is_one_lost = any(map(self.audit.has_left_unread, self.world.clusters.values()))
        was_installed = any(start.revision == revision and start.hook == "seed" for start in earlier)
        if hook == _ORDER[0] and is_one_lost and was_installed:
            self.tolerate(limits.LEFT_UNREAD)
            self._revisions[application.name] += 1
            revision += 1
        if any(start.key == write.key and start.revision == revision for start in earlier):
            self.fail("a hook runs twice for one release", str(write))
        if hook == "seed" and any(start.key == write.key and start.has_succeeded for start in earlier):
            self.fail("an install hook runs at an upgrade", str(write))
        if "install" not in HOOKS[hook][0] and revision == 1 and not application.is_adopted:
            self.fail("an upgrade hook runs at the first install", str(write))
        for start in (start for start in earlier if start.revision == revision and start.hook != hook):
            is_later = HOOKS[start.hook][0].startswith("pre") and _ORDER.index(start.hook) > _ORDER.index(hook)
            if is_later or not start.has_succeeded:
                self.fail("hooks run out of order", f"{write}, and {start.hook}")
        if HOOKS[hook][0].startswith("post"):
            self._check_follows(write, application)
        starts.append(_Start(hook, write.key, write.cluster.name, image_of(write.after), uid_of(write.after), revision))

    def _check_follows(self, write: Write, application: Application) -> None:
        key = key_of(workload(application))
        copies = {cluster: copy for cluster in self.world.clusters.values() if (copy := cluster.find(key))}
        old = [cluster for cluster, copy in copies.items() if image_of(copy) != image_of(write.after)]
        # A copy whose replicas are moving away keeps its old manifest.
        current = sum(copy["spec"]["replicas"] for cluster, copy in copies.items() if cluster not in old)
        if current >= application.replicas and (application.is_divided or application.is_in_one_cluster):
            return
        if application.is_in_one_cluster and any(map(self.world.may_be_unread, old)):
            self.tolerate(limits.HOOKS_DOWN)
        elif write.cluster in old or (old and application.is_in_one_cluster):
            self.fail("a hook runs before the release that it is to follow", str(write))

    def _check_rollout(self, write: Write, application: Application) -> None:
        image = image_of(write.after)
        if write.before and image_of(write.before) == image:
            return
        # A taint keeps the hooks out of a member that the data stays in, so another member runs them for it.
        cluster = "" if self.world.is_tainted(write.cluster.name) else write.cluster.name
        if write.before:
            self._upgrades[application.name, cluster] = self._revisions[application.name]
        starts = _acting_for(cluster, application, self._starts[application.name])
        if any(start.hook == "migrate" and start.image == image and start.has_succeeded for start in starts):
            return
        homes = (self.world.clusters[start.cluster] for start in starts if start.cluster != write.cluster.name)
        if not write.before and any(map(self.world.may_be_unread, homes)):
            self.tolerate(limits.HOOKS_DOWN)
        else:
            self.fail("new code goes out without its migration", str(write))


def _is_uninstall(write: Write) -> bool:
    """An install hook that has succeeded is deleted, or released, only when its application leaves the member."""
    if hook_name(write.item) == "seed" and not write.after:
        return bool(condition_of(write.before, "Complete"))
    return bool(hook_name(write.item) and write.after) and not is_marked(write.after)


def _release(application: Application) -> list[Json]:
    """A Deployment's scaling is no upgrade. A Secret that git ignores is a file of its own, and no part of it."""
    objects = (item for item in objects_of(application) if (item["kind"], application.layout) != ("Secret", "ignored"))
    return [merged(item, {"spec": {"replicas": None}}) if item["kind"] == "Deployment" else item for item in objects]


def _acting_for(cluster: str, application: Application, starts: list[_Start]) -> list[_Start]:
    """Under maxClusters, one member runs a hook for all."""
    return [start for start in starts if application.is_in_one_cluster or cluster in ("", start.cluster)]
