"""Each fault that was seen in a release, and a small change that brings it back."""

from typing import NamedTuple

from tests.simulation.faults.patches import Patch, begins_with, edited, set_to


class Fault(NamedTuple):
    promise: int
    name: str
    description: str
    shows_as: tuple[str, ...] = ()
    """The findings that count as having found it, by how their kinds begin."""
    patches: tuple[Patch, ...] = ()
    out_of_reach: str = ""
    """Why no history can show it."""


_DISRUPTIONS = "tide.model.disruption:Disruptions"
_SURGE_RENAMES_THE_LABEL = edited(
    "writers.surges:surge",
    "mark.encode()}",
    "mark.encode()}, labels={TEMPLATE_HASH: None, DETACHED: pod.metadata.labels.get(TEMPLATE_HASH)}",
)
_SURGES_ARE_LEFT = (begins_with("writers.surges:put_back", "return"),)
_NO_USAGE = "no pod's usage is simulated, so Mid never comes from Prometheus"

FAULTS = (
    Fault(
        1,
        "unready-counted",
        "Of two replicas one is unready, and the ready one is evicted",
        ("too few ready", "taken down"),
        (begins_with("kube.owners:Workload.available", "return self.replicas + len(self.surged)"),),
    ),
    Fault(
        1,
        "evicts-first",
        "A Deployment that can spare no pod loses one before its replacement starts",
        ("too few ready: Deployment",),
        (begins_with(f"{_DISRUPTIONS}.surges", "return False"),),
    ),
    Fault(
        1,
        "two-at-once",
        "A StatefulSet loses two pods at once",
        ("too few ready: StatefulSet",),
        (
            begins_with(
                f"{_DISRUPTIONS}._can_spare",
                "if workload.name.kind == 'StatefulSet': return workload.available(self._now) - earlier > 1",
            ),
        ),
    ),
    Fault(
        1,
        "earlier-pod-unready",
        "Under OrderedReady, a pod is evicted while an earlier one is unready",
        ("too few ready: StatefulSet",),
        (
            begins_with(
                f"{_DISRUPTIONS}._can_spare",
                "if workload.name.kind == 'StatefulSet' and str(workload.name) not in self.moved: return not earlier",
            ),
        ),
    ),
    Fault(
        1,
        "groups-unknown",
        "The pods of a LeaderWorkerSet's group, or a Ray cluster's head, count as replicas of their own",
        ("too few ready: Leader", "too few ready: Ray", "taken down"),
        (set_to("kube.owners:_SET_NAME", "unknown"), set_to("kube.owners:_RAY_NODE_TYPE", "unknown")),
    ),
    Fault(
        1,
        "template-ignored",
        "A replacement is planned at the pod's size, and not its template's",
        ("no room for the replacement",),
        (begins_with("kube.owners:Owners.replacement", "return pod"),),
    ),
    Fault(
        1,
        "down-unannounced",
        "The plan does not say that a workload will be down",
        ("taken down unannounced",),
        (begins_with(f"{_DISRUPTIONS}.takes_down", "return False"),),
    ),
    Fault(
        1,
        "old-release-serves",
        "A rollout during a surge leaves the old version serving",
        ("a stray pod: an old release",),
        _SURGES_ARE_LEFT,
    ),
    Fault(
        1,
        "service-emptied",
        "A surge empties a Service that selects pod-template-hash",
        ("a Service was emptied",),
        (_SURGE_RENAMES_THE_LABEL,),
    ),
    Fault(
        1,
        "identity-changed",
        "A surge changes the pod's labels, and so its network identity",
        ("a pod's labels changed",),
        (_SURGE_RENAMES_THE_LABEL,),
    ),
    Fault(
        1,
        "outlives-reclaim-all",
        "A surged pod outlives `reclaim --all`",
        ("a stray pod outlives",),
        (begins_with("writers.controls:end_surges", "return"),),
    ),
    Fault(
        1, "outlives-scale-to-0", "A surged pod outlives a scale to 0", ("a stray pod: scaled to 0",), _SURGES_ARE_LEFT
    ),
    Fault(
        1,
        "drift-misses-surge",
        "`drift` exits 0 beside a surged pod that a killed run has left",
        ("drift misses",),
        (begins_with("plan.drift:_unattended_drains", "return"), *_SURGES_ARE_LEFT),
    ),
    Fault(
        1,
        "put-back-too-soon",
        "After two rollouts in a row, a surged pod goes back to a ReplicaSet that deletes it",
        ("too few ready: put back too soon",),
        (begins_with(f"{_DISRUPTIONS}.must_stay_out", "return False"),),
    ),
    Fault(
        2,
        "gives-up-at-timeout",
        "A drain gives up at drainTimeout, though its replacement is starting",
        ("given up while",),
        (edited("writers.drain:Drain._end_if_idle", "is_starting = any(", "is_starting = False and any("),),
    ),
    Fault(
        2,
        "holds-the-lock",
        "A drain holds the stack's lock while pods start",
        ("the lock is held",),
        (set_to("writers.drain:_SECONDS_TO_WAIT_FOR_A_START", 1e9),),
    ),
    Fault(
        2,
        "failures-forgotten",
        "A loan that keeps failing is tried again as soon as before",
        ("a failed loan is tried again",),
        (set_to("tide.state.node_pods:_MOST_DOUBLINGS", 0),),
    ),
    Fault(
        2,
        "failures-unreported",
        "Loans keep failing, and every run counts as ok",
        ("failing loans raise no alert",),
        (edited("watch.metrics:_pool_gauges", "pool.failing.items()", "()"),),
    ),
    Fault(
        2,
        "swings",
        "Demand that swings has the same node lent and reclaimed again and again",
        ("a short loan is made again",),
        (begins_with("tide.lend.back_off:nodes_held_back", "return 0"),),
    ),
    Fault(
        2,
        "before-a-window",
        "A node is drained shortly before a window takes it back",
        ("drained just before a window",),
        (begins_with("tide.lend.margins:_coming_rails", "return"),),
    ),
    Fault(
        3,
        "lost-gpus",
        "A lent node that has lost its device plugin never comes back",
        ("a lent node has lost",),
        (begins_with("tide.reclaim.lost_devices:find_lost_devices", "return"),),
    ),
    Fault(
        3,
        "lent-before-plugin",
        "A new node is lent before its device plugin has started",
        ("lent before its device plugin",),
        (begins_with("tide.state.daemons:Daemons.hold_awaiting_nodes", "return"),),
    ),
    Fault(
        3,
        "unlisted-gpus",
        "A GPU that a DeviceClass or an extender serves gets no reclaim",
        ("not reclaimed: a GPU",),
        (begins_with("tide.state.unlisted_devices:with_unknown_devices", "return None"),),
    ),
    Fault(
        3,
        "gt-misread",
        "A toleration with Gt or Lt is misread",
        ("not reclaimed: a toleration",),
        (begins_with("kube.taints:Toleration.tolerates", "if self.operator in ('Gt', 'Lt'): return False"),),
    ),
    Fault(
        3,
        "pod-level-resize",
        "A resize of pod-level resources is misread",
        ("no room for the replacement", "not reclaimed"),
        (begins_with("kube.pods:_resized_pod_level", "return resources"),),
    ),
    Fault(
        3,
        "forecast-blocked",
        "A policy violation, a broken commit or a held lock stops the forecast's reclaims",
        ("the forecast reclaimed nothing",),
        (edited("tide.stages:run_stages", "if not scope.has_forecast:", "if is_full:"),),
    ),
    Fault(
        3,
        "headroom-in-scraps",
        "headroom is met by room in which no replica fits",
        ("headroom that no replica fits",),
        (
            begins_with("tide.state.pod_sizes:PodSizes.usable", "return free.clip(min=0)"),
            begins_with("tide.state.pod_sizes:PodSizes.in_whole_requests", "return free.clip(min=0)"),
        ),
    ),
    Fault(
        4,
        "missing-volume",
        "A pod whose local volume does not exist ends batch work",
        ("batch work ended for a missing volume",),
        (begins_with("scheduling.volumes:Storage._add_local", "return"),),
    ),
    Fault(
        4,
        "trials-unbounded",
        "Trials end the work of every lent node",
        ("trials end too much",),
        (begins_with("tide.reclaim.trials:TrialRecord.spend", "return True"),),
    ),
    Fault(
        4,
        "trials-forgotten",
        "Trials end work again when the pod is recreated",
        ("trials end too much",),
        (edited("tide.reclaim.trials:TrialRecord.__init__", "trial.at >= since or", "trial.at >= since or False and"),),
    ),
    Fault(
        4,
        "critical-pod-offline",
        "A toleration alone makes a critical pod offline, and it is deleted",
        ("an online pod was deleted",),
        (
            set_to("declaration.pools:_HIGH_PRIORITY", 2**63),
            begins_with("declaration.pools:offline_rank", "return -math.inf"),
        ),
    ),
    Fault(
        4,
        "never-preempts",
        "Production pods are evicted for pods with preemptionPolicy: Never",
        ("evicted for a pod that never preempts",),
        (edited("tide.reclaim.make_room:_RoomMaker.serve", '== "Never"', '== ""'),),
    ),
    Fault(
        4,
        "room-not-kept",
        "Batch work with no selector takes the room that was freed for a waiting pod",
        ("batch work takes the freed room",),
        (begins_with("tide.reclaim.keep_room:keep_room", "return"),),
    ),
    Fault(
        4,
        "whole-node-ended",
        "All the batch work of an online node is ended for one small pod",
        ("more batch work ended",),
        (begins_with("tide.reclaim.reprieve:reprieve", "return"),),
    ),
    Fault(
        4,
        "impossible-sample",
        "One impossible sample in Prometheus marks Mid pods for eviction on every node",
        out_of_reach=_NO_USAGE,
    ),
    Fault(
        4,
        "neighbour-left",
        "A Mid pod is evicted from a nearly idle node, because its production neighbour has left",
        out_of_reach=_NO_USAGE,
    ),
    Fault(
        4,
        "mid-job-holds",
        "A Mid Job holds its node against a loan",
        ("a Mid Job holds",),
        (begins_with("tide.model.pods:is_mid_batch", "return False"),),
    ),
    Fault(
        4,
        "mid-on-lent-nodes",
        "Mid is offered on lent nodes",
        ("Mid is offered",),
        (begins_with("mid.lent_nodes:closed_to_mid", "return set()"),),
    ),
    Fault(
        5,
        "slow-requests-hang",
        "With 1.2 s added to each request, a wait for the cache never ends",
        ("a stuck reclaim", "a fence outlasts"),
        (
            edited(
                "kube.api.informer:Informer._has_every_event_after",
                "monotonic() - opened_at <=",
                "monotonic() - began <=",
            ),
            begins_with("kube.api.informer:Informer._proof_failed", "return 0"),
            set_to("kube.api.cache:_SECONDS_TO_CONFIRM", 1e7),
        ),
    ),
    Fault(
        5,
        "retry-after-ignored",
        "A watch that gets 429 becomes lists, whatever Retry-After says",
        ("Retry-After is ignored",),
        (edited("kube.api.informer:Informer._refused", "if error.is_overload:", "if False:"),),
    ),
    Fault(
        5,
        "idle-requests",
        "An idle watcher watches each kind for five seconds at a time",
        ("an idle watcher",),
        (set_to("kube.api.cache:_WATCH_SECONDS", {}), set_to("kube.api.cache:_OTHER_WATCH_SECONDS", 5)),
    ),
    Fault(
        5,
        "drain-requests",
        "A drain proves every kind current every second",
        ("a drain sends",),
        (
            begins_with("writers.drain:Drain._read", "self._cache.confirm(TIDE_KINDS, since=self._clock.monotonic())"),
            set_to("writers.drain:_LONGEST_QUIET_SECONDS", 0),
        ),
    ),
    Fault(
        5,
        "back-off-not-reset",
        "Only a success resets the back-off of full runs",
        ("a new commit waits",),
        (edited("watch.controller:Watcher._full_run", "min(self._period, math.inf if", "(self._period if"),),
    ),
    Fault(
        5,
        "one-object-slows-all",
        "One object's failure slows the whole stack to every five minutes",
        ("one object's failure",),
        (begins_with("watch.back_off:Failure.holds_back", "return now < self.retry_at"),),
    ),
    Fault(
        5,
        "plugins-outlive-apply",
        "SIGTERM to `apply` leaves Pulumi's plugins running",
        out_of_reach="Pulumi's engine is a stand-in, and starts no process",
    ),
    Fault(
        5,
        "pod-events-leak",
        "Pod events leak once a member's last pool is gone",
        out_of_reach="it shows only in the process's memory, which no check reads",
    ),
    Fault(
        5,
        "stale-series",
        "slackwater_nodes keeps the series of a pool that has gone",
        ("slackwater_nodes is stale",),
        (
            edited(
                "watch.reclaimer:Reclaimer._report",
                "pool_statuses(state, pools)",
                "{**self._status.pools, **pool_statuses(state, pools)}",
            ),
        ),
    ),
    Fault(
        6,
        "advice-unplanned",
        "An `evictable` entry is said to free nodes, and frees none",
        ("advice frees less",),
        (
            begins_with(
                "plan.advice:_remedy", "if change.setting == EVICTABLE: after = replace(before, lendable=before.idle)"
            ),
        ),
    ),
    Fault(
        6,
        "guard-rail-unnamed",
        "surviveNodeLoss keeps idle nodes online, and is not named",
        ("a guard rail is not named",),
        (begins_with("plan.advice:_guard_rails", "return"),),
    ),
    Fault(
        6,
        "no-gpus-shown",
        "The report shows no GPUs",
        ("the report shows no GPUs",),
        (begins_with("plan.capacity:_gpus", "return 0"),),
    ),
    Fault(
        6,
        "tainted-nodes-left-out",
        "The report leaves tainted nodes out of its counts",
        ("the report leaves nodes out",),
        (edited("plan.capacity:capacity_of", "node.spec.unschedulable", "node.spec.taints"),),
    ),
)
