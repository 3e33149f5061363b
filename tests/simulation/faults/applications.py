"""Each fault of applications that was seen in a release, and a small change that brings it back."""

from tests.simulation.faults.fault import Fault
from tests.simulation.faults.patches import begins_with, edited, set_to

_CLIENT = "writers.applications.client:MemberClient"
_UPDATE = "writers.applications.update:_Update"
_REMOVALS = "federation.objects.removals:Removals"
_REPLICAS = "federation.replicas.planner"

# The writer takes whatever the state has under a member's former name, and deletes it there.
_DELETES_BY_DIFFERENCE = """
known = previous.roster.members if previous else {}
former = {name: address for name, address in known.items() if name not in goal.roster.members}
for name, address in former.items():
    try:
        client = MemberClient(name, address.context, stack=goal.stack)
        for old in previous.objects.values():
            if name in old.members and (found := client.read(old)) and (WHEN):
                client.delete(old, found.live.metadata.uid)
    except SlackwaterError:
        waiting[name] = (address, previous.objects)
"""
_RENAME_DELETES = "waiting = {}" + _DELETES_BY_DIFFERENCE.replace(
    "WHEN", "address.context not in [new.context for new in goal.roster.members.values()]"
)
_DELETION_WAITS = """
from tests.simulation.runtime.kernel import KERNEL
waiting = KERNEL.outside.process.environment.setdefault("waiting", {})
for name, (address, objects) in list(waiting.items()):
    try:
        client = MemberClient(name, address.context, stack=goal.stack)
        for old in objects.values():
            if name in old.members and (found := client.read(old)):
                client.delete(old, found.live.metadata.uid)
        del waiting[name]
    except SlackwaterError:
        pass
""" + _DELETES_BY_DIFFERENCE.replace("WHEN", "False")
_UNSEEN_IS_GONE = edited(f"{_REMOVALS}._why_held", "not self._observed.was_watched(key)", "False")
_NO_BOOSTS = begins_with(f"{_REPLICAS}:_boosts", "return {}, {}")
_NO_DRY_RUN = begins_with("writers.applications.preflight:Preflight._try_releases", "return")
_NOTHING_REMEMBERED = begins_with(
    "writers.applications.records:Records._remembered",
    "return Inventory(stack=self._work.goal.stack, roster=self._work.goal.roster)",
)
_INVENTORY_IN_DEFAULT = """
from slackwater.changes import digest
text = inventory and FederationMark.encode(inventory)
if inventory != self.inventory:
    annotations = {f"{INVENTORY}-{digest(self._stack)}": text}
    self.client.merge_patch(NAMESPACES.path(OLD_HOME), {"metadata": {"annotations": annotations}})
self.inventory = inventory
return
"""
_OLD_HOME = (
    begins_with(
        f"{_CLIENT}.record", "from slackwater.federation.model.marks import FederationMark" + _INVENTORY_IN_DEFAULT
    ),
    edited(
        "federation.model.inventory:old_inventory",
        "    return Inventory(",
        "    return Inventory(**{field: getattr(old, field) for field in Inventory.__struct_fields__}) or Inventory(",
    ),
)
_NO_HOOKS = begins_with("kube.hooks:hook_of", "return None")

FAULTS = (
    Fault(
        7,
        "rename-deletes",
        "Renaming a member along with its context deletes its objects, under a plan with no change",
        ("a deletion that the plan did not list",),
        (begins_with("writers.applications.update:apply_applications", _RENAME_DELETES),),
    ),
    Fault(
        7,
        "deletion-waits",
        "With the old context missing, the deletion waits, and fires in a later run",
        ("a deletion that the plan did not list",),
        (begins_with("writers.applications.update:apply_applications", _DELETION_WAITS),),
    ),
    Fault(
        8,
        "submodule-unseen",
        "A watcher deletes what a folder has in a submodule",
        ("what git still has is deleted",),
        (set_to("declaration.fleet:MISSING_SUBMODULE", "another name"),),
    ),
    Fault(
        8,
        "ignored-file-unseen",
        "A watcher deletes what a decrypted file declares, which git ignores",
        ("what git still has is deleted",),
        (
            _UNSEEN_IS_GONE,
            begins_with("writers.applications.removals:Remover._remove_unless_needed", "users = []"),
        ),
    ),
    Fault(
        8,
        "stale-watcher",
        "A watcher that cannot fetch applies its old commit, and deletes what a newer apply has made",
        ("an older commit deletes",),
        (begins_with("watch.source:Source.newest", "applied = None"), _UNSEEN_IS_GONE),
    ),
    Fault(
        8,
        "failed-render",
        "An empty List, null or a lone --- passes as declaring nothing",
        ("what git still has is deleted",),
        (edited("declaration.yaml.documents:read_objects", "if roots and not objects", "if False"),),
    ),
    Fault(
        8,
        "link-skipped",
        "A linked subfolder is skipped in silence",
        ("the replicas are not as declared", "what git still has is deleted"),
        (edited("declaration.fleet:_manifests_in", "waiting.append(path)", "pass"),),
    ),
    Fault(
        8,
        "outer-entry-wins",
        "An outer folder's entry overrides an inner one's",
        ("an object that git does not mean",),
        (edited("declaration.fleet:_FleetReader._workload_files", "len(folder.parts)", "-len(folder.parts)"),),
    ),
    Fault(
        8,
        "foreign-cronjob",
        "A Secret is deleted though someone else's CronJob uses it",
        ("an object in use is deleted: by a CronJob",),
        (begins_with("writers.applications.users:_controllers", "if name == 'CronJob': return []"),),
    ),
    Fault(
        9,
        "namespace-changed",
        "A changed namespace takes the ready pods to 0",
        ("ready replicas are lost as it is replaced",),
        (
            begins_with(
                "federation.objects.successors:Successors.of",
                "if (old.kind, old.live.name) in self._by_name: return []",
            ),
        ),
    ),
    Fault(
        9,
        "rename-refused",
        "A rename that the API server refuses takes the ready pods to 0",
        ("ready replicas are lost as it is replaced",),
        (
            edited(
                "writers.applications.moves:Moves.finish",
                "    waiting = {",
                "    self.unready -= self._members.failed; self._members.failed.clear(); waiting = {",
            ),
        ),
    ),
    Fault(
        9,
        "autoscaled-member-leaves",
        "Taking a member out of the placement drops its autoscaled replicas",
        ("autoscaled replicas are lost as it moves",),
        (_NO_BOOSTS,),
    ),
    Fault(
        9,
        "one-stand-in",
        "A failover replaces the declared replicas, and not the live ones",
        ("a failover replaces fewer",),
        (_NO_BOOSTS,),
    ),
    Fault(
        9,
        "autoscaled-in-one-member",
        "A chart that leaves the count to its autoscaler runs in one member only",
        ("the replicas are not as declared: autoscaled",),
        (begins_with("federation.replicas.context:SplitContext.divides", "return self.policy.divide"),),
    ),
    Fault(
        9,
        "service-left-behind",
        "With the host down, a Deployment moves and its Service does not",
        ("a workload arrives without its Service",),
        (
            edited(
                "federation.placement.eligibility:eligible",
                "member_set.host_unreachable and present",
                "member_set.host_unreachable and present and not context.replicas",
            ),
            edited(
                "federation.placement.whole:place",
                "if doubtful and (declared.is_run_as_hook or not context.replicas)",
                "if False",
            ),
        ),
    ),
    Fault(
        9,
        "config-failed",
        "A Deployment rolls out though its ConfigMap has failed",
        ("a workload rolls out without its settings",),
        (begins_with(f"{_UPDATE}._require_references", "return"),),
    ),
    Fault(
        9,
        "stand-ins-not-renamed",
        "A member that is renamed as it recovers loses its stand-ins early",
        ("ready replicas are lost as it moves",),
        (
            edited(
                "federation.members.roster:renamed_split",
                "renamed(split.stand_ins.covered, renames),\n        failed=renamed(split.stand_ins.failed, renames)",
                "split.stand_ins.covered,\n        failed=split.stand_ins.failed",
            ),
        ),
    ),
    Fault(
        9,
        "adopted-stays",
        "An adopted Deployment stays in a member that its new template does not fit",
        ("replicas stay where they do not fit",),
        (
            edited(
                "federation.replicas.relocation:_unfit",
                "if copy.autoscaled or",
                "if not copy.mark or copy.autoscaled or",
            ),
        ),
    ),
    Fault(
        9,
        "singleton-twice",
        "A Recreate singleton starts elsewhere before it has stopped",
        ("a singleton runs twice",),
        (begins_with(f"{_REPLICAS}:_is_singleton", "return False"),),
    ),
    Fault(
        10,
        "database-follows",
        "An operator's object follows the web pods, and is deleted with its claim",
        ("what holds data",),
        (begins_with("federation.placement.context:ObjectContext.holds_data", "if not self.replicas: return False"),),
    ),
    Fault(
        11,
        "job-after-kill",
        "A Job runs again after a kill",
        ("a Job runs again",),
        (begins_with("writers.applications.client:without_ttl", "return manifest"),),
    ),
    Fault(
        11,
        "job-after-namespace",
        "A Job runs again after the default Namespace is replaced",
        ("a Job runs again",),
        (*_OLD_HOME, _NOTHING_REMEMBERED),
    ),
    Fault(
        11,
        "job-at-every-apply",
        "A Job runs at every apply once the default Namespace's annotations are full",
        ("a Job runs again",),
        (
            *_OLD_HOME,
            _NOTHING_REMEMBERED,
            edited(
                "writers.applications.members:Members.record",
                "del self.clients[client.member]",
                "client.inventory = inventory_for(client)",
            ),
        ),
    ),
    Fault(11, "no-migration", "New code ships without its migration", ("new code goes out without",), (_NO_HOOKS,)),
    Fault(
        11,
        "whole-copies-unwarned",
        "A StatefulSet is copied to every member under Divide, with no warning",
        ("no warning of whole copies",),
        (edited("federation.objects.planner:ObjectPlanner._placement_warnings", "declared.row.acts_alone", "False"),),
    ),
    Fault(
        11,
        "empty-service-unwarned",
        "A Service has no pod in a member, with no warning",
        ("no warning of a Service",),
        (begins_with("federation.placement.whole:RunningPods.served_by", "return []"),),
    ),
    Fault(
        12,
        "immutable-unseen",
        "A changed selector passes the plan",
        ("a green plan changes an immutable",),
        (begins_with("federation.objects.diff:_is_changed", "return False"),),
    ),
    Fault(12, "half-a-release", "Half of a release goes out", ("half of a release",), (_NO_DRY_RUN,)),
    Fault(
        12,
        "rollout-unnamed",
        "A new image for the whole fleet is `no node or replica moves`",
        ("a rollout is not in the headline",),
        (edited("report.effects:_workload_effects", "if workload.rolls_out", "if False"),),
    ),
    Fault(
        12,
        "fields-unshown",
        "A change shows only as one of the manifest",
        ("a new image is not shown",),
        (begins_with("federation.model.outline:differences", "return []"),),
    ),
    Fault(
        12,
        "stall-is-no-drift",
        "A rollout that has passed its progress deadline is `no drift`",
        ("`drift` misses",),
        (edited("plan.drift:find_drift", "planned.stalled", "()"),),
    ),
    Fault(
        12,
        "empty-key-dropped",
        "A Secret's key with nothing after it is left out",
        ("a null is not applied as Helm would: in a Secret",),
        (edited("declaration.manifests:_with_nulls_read", "_DATA_FIELDS.get(kind, ())", "()"),),
    ),
    Fault(
        12,
        "null-value-dropped",
        "A null in a custom object's chart values is left out",
        ("a null is not applied as Helm would: in values",),
        (edited("declaration.manifests:_with_nulls_read", 'if "." in kind', "if False"),),
    ),
    Fault(
        12,
        "variable-twice",
        "A variable that is listed twice is refused",
        ("a server refuses what Helm would apply",),
        (begins_with("declaration.manifests:_merge_variables", "return"),),
    ),
    Fault(
        12,
        "recreate-refused",
        "A change to Recreate is refused",
        ("a server refuses what Helm would apply",),
        (begins_with("writers.applications.client:_leaves_rolling_updates", "return False"),),
    ),
    Fault(
        12,
        "exported-token",
        "An exported token Secret is applied with its old token",
        out_of_reach="the stand-in has no token controller",
    ),
    Fault(
        12,
        "selector-key-removed",
        "The key that Argo Rollouts adds to a Service's selector is removed",
        ("a controller's field is erased: a selector",),
        (begins_with(f"{_CLIENT}._added_selector_keys", "return {}"),),
    ),
    Fault(
        12,
        "ca-erased",
        "An empty caBundle erases an injected CA",
        ("a controller's field is erased: a CA",),
        (begins_with("writers.applications.work:_without_empty_bundles", "return manifest"),),
    ),
    Fault(
        12,
        "helm-unwarned",
        "Adopting from Helm does not warn of its uninstall",
        ("no warning of Helm's",),
        (edited("federation.objects.diff:Diff._manifest_changes", '== "Helm"', '== ""'),),
    ),
    Fault(
        13,
        "no-leader",
        "No leader is elected when the dead member has the only pool",
        ("no failover",),
        (edited("watch.election:lease_contexts", " or can_fail_over", ""),),
    ),
    Fault(
        13,
        "typo-stops-failover",
        "One unrelated typo in git stops all failover",
        ("no failover under a broken commit",),
        (begins_with("watch.reconciler:Reconciler._fail_over", "return"),),
    ),
    Fault(
        13,
        "dead-member-unmeasured",
        "A dead member without a pool is in no metric",
        ("a dead member is in no metric",),
        (begins_with("watch.metrics:_cluster_gauges", "members = {}"),),
    ),
    Fault(
        14,
        "hash-in-plan",
        "A saved plan has a hash of a secret value",
        ("a saved plan depends on a secret",),
        (begins_with("engine.saved_plan:_public_digest", "return digest(declared)"),),
    ),
    Fault(
        14,
        "hash-in-snapshot",
        "A snapshot has a hash of a secret value",
        ("a secret's digest is in a snapshot",),
        (begins_with("observe.digests:with_public_digests", "return snapshot"),),
    ),
    Fault(
        14,
        "escaped-in-error",
        "A URL with &, quoted in an API error, reaches the log and the state",
        ("a secret value is in",),
        (edited("kube.manifests:without_secrets", "in _readings(encoded)", "in list(_readings(encoded))[:1]"),),
    ),
    Fault(
        14,
        "stringdata",
        "The values of a Secret with the typo `stringdata` reach the log and the state",
        ("a secret value is in",),
        (begins_with("declaration.manifests:_unknown_key_faults", "return"),),
    ),
    Fault(
        14,
        "tag-printed",
        "A YAML error prints a value that starts with !!",
        ("a secret value is in the output",),
        (edited("declaration.yaml.parse:_tagged", "_fault(event, _WRONG_TAG)", "_fault(event, event.tag)"),),
    ),
    Fault(
        14,
        "temporary-file",
        "SIGTERM leaves a temporary file with every value",
        out_of_reach="Pulumi's engine is a stand-in, and is handed the plan in memory",
    ),
    Fault(
        14,
        "prometheus-url",
        "A pull request has a variable or a file sent to a Prometheus of its choice",
        out_of_reach="no history has a Prometheus or a `--base`",
    ),
    Fault(
        14,
        "preview-lists-secrets",
        "A preview fails without `list` on Secrets",
        ("a preview needs to list",),
        (edited("observe.listings:_read_listings", "error.status == HTTPStatus.FORBIDDEN", "False"),),
    ),
)
