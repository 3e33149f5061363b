"""How each online pod may be moved, and when, so that its workload notices no more than in its own rollout.

Plans, drains and making room all ask here. Every answer comes from the cluster, so it holds across runs.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from functools import cached_property

from slackwater.kube.kinds import BUDGETS, CLAIMS, VOLUMES, Budget
from slackwater.kube.objects import Owner
from slackwater.kube.owners import Owners, Workload, is_head, replica_of
from slackwater.kube.pods import Pod
from slackwater.kube.quotas import QUOTAS, Quota, quota_usage
from slackwater.kube.selectors import SelectorIndex
from slackwater.kube.state import ClusterState
from slackwater.kube.surges import controller_of, is_surged
from slackwater.kube.workloads import DEPLOYMENTS, REPLICA_SETS
from slackwater.text import counted, grouped
from slackwater.tide.model.marks import FENCE, Failure, Fence, Moved, NodeRoleMark, recent_failures

_HOSTNAME = "kubernetes.io/hostname"
_SHAREABLE = {"ReadWriteMany", "ReadOnlyMany"}
# A model may load for longer than any deadline says. A pod that is unready for longer than this is taken to be broken.
_LONGEST_START = timedelta(hours=1)


class Disruptions:
    def __init__(
        self, state: ClusterState, *, now: datetime, owners: Owners | None = None, unfenced: Mapping[str, Moved] = {}
    ) -> None:
        """`unfenced` has the workloads whose pods are being moved with no fence to record it."""
        self._unfenced = unfenced
        self.owners = owners or Owners(state)
        self._state = state
        self._now = now

    @cached_property
    def moved(self) -> dict[str, Moved]:
        """By workload, what the cluster's drains have recorded. Of several records, the most demanding counts."""
        moved = dict(self._unfenced)
        fences = (Fence.read(node) for node in self._state.nodes if FENCE in node.metadata.annotations)
        for fence in filter(None, fences):
            for name, record in fence.moved.items():
                moved[name] = record.merged(moved.get(name))
        return moved

    @cached_property
    def failures(self) -> dict[str, Failure]:
        """By workload, the loans that have failed for it in a row, in any pool."""
        records = recent_failures(map(NodeRoleMark.read, self._state.nodes), self._now)
        return {workload: failure for workload, failure in records.items() if failure.count}

    def count_failures(self, workload: str) -> int:
        return self.failures[workload].count if workload in self.failures else 0

    def desired(self, workload: Workload) -> int:
        """Where no controller says, only a drain's record shows that an evicted pod has not been made again."""
        if workload.controllers or not self.moved:
            return workload.desired
        record = self.moved.get(str(workload.name))
        return max(workload.desired, record.replicas if record else 0)

    def is_sole(self, pod: Pod) -> bool:
        """Whether the workload has no other replica to serve while this pod is away."""
        return is_head(pod) or self.desired(self.owners.of(pod)) <= 1

    def needs_surge(self, pod: Pod) -> bool:
        """Whether the workload's rollout would never go without this pod."""
        return pod.ready and not self.owners.of(pod).rollout.max_unavailable

    def surges(self, pod: Pod) -> bool:
        """Whether a drain starts the pod's replacement first. A Deployment that can spare a pod does without."""
        workload = self.owners.of(pod)
        is_wanted = self.needs_surge(pod) or workload.name.kind != DEPLOYMENTS.name
        return bool(workload.rollout.max_surge) and is_wanted and pod.ready and not self.why_no_surge(pod)

    def takes_down(self, pod: Pod) -> bool:
        return self.is_sole(pod) and not self.surges(pod)

    @cached_property
    def outages(self) -> dict[str, str]:
        """By pod, what its eviction would cost that a rollout does not."""
        outages: dict[str, str] = {}
        for workload in self.owners:
            can_spare = workload.rollout.max_unavailable and workload.desired > 1 and not workload.restarts_in_groups
            for group in () if can_spare or not workload.desired else workload.groups:
                if self.takes_down(group.example):
                    cost = "will be down"
                elif self.needs_surge(group.example) and not self.surges(group.example):
                    cost = "will be one pod short"
                else:
                    continue
                for pod in group.pods:
                    outages[pod.key] = f"{workload.name} {cost} until the replacement of {pod.name} is ready"
            for pod in workload.staged:
                updated = f"{workload.name} will get {pod.name} back with its newer template"
                outages[pod.key] = f"{outages[pod.key]}; {updated}" if pod.key in outages else updated
        return outages

    def why_no_surge(self, pod: Pod) -> str | None:
        """Return why the pod and its replacement could not run at once."""
        workload = self.owners.of(pod)
        if not workload.rollout.max_surge:
            return "its strategy allows no surge"
        claims = self._state.by_key(CLAIMS)
        for name in pod.spec.claim_names:
            claim = claims.get(f"{pod.metadata.namespace}/{name}")
            if claim is None or _SHAREABLE.isdisjoint(claim.spec.access_modes):
                return f"two nodes cannot share its claim {name}"
        for term in pod.spec.repelling_terms:
            repels_itself = term.label_selector and term.label_selector.matches(pod.metadata.labels)
            is_wide = term.topology_key != _HOSTNAME
            if repels_itself and is_wide and self._count_domains(term.topology_key) <= max(workload.desired, 1):
                return f"its anti-affinity leaves no {term.topology_key} for one more pod"
        return None if self.surge_controller(pod) else "nothing else could control the pod meanwhile"

    def full_quota(self, pod: Pod) -> str | None:
        """Return the ResourceQuota that would refuse the pod's replacement."""
        quotas = self._quotas.get(pod.metadata.namespace)
        # A surge that is under way has itself taken what was left.
        if not quotas or self.owners.of(pod).surged:
            return None
        usage = quota_usage(pod.spec)
        # An evicted pod gives back what its replacement takes, so only a quota that is overdrawn refuses that.
        needed = usage if self.surges(pod) else dict.fromkeys(usage, 0)
        for quota in quotas:
            if any(usage.get(name) and needed[name] > left for name, left in quota.left().items()):
                return quota.key
        return None

    def claim_on_host_path(self, pod: Pod) -> str | None:
        """Return a claim whose data would stay behind, since nothing ties its hostPath volume to the node."""
        claims, volumes = self._state.by_key(CLAIMS), self._state.by_key(VOLUMES)
        for name in pod.spec.claim_names:
            claim = claims.get(f"{pod.metadata.namespace}/{name}")
            volume = volumes.get(claim.spec.volume_name) if claim else None
            if volume and volume.spec.host_path is not None and not volume.spec.node_affinity.required:
                return name
        return None

    def claim_shared_on_node(self, pod: Pod) -> str | None:
        """Return a claim that only one node can attach, and that other pods would keep on this one."""
        claims = self._state.by_key(CLAIMS)
        for name in pod.spec.claim_names:
            key = f"{pod.metadata.namespace}/{name}"
            nodes = self._nodes_by_claim.get(key, [])
            is_exclusive = key in claims and _SHAREABLE.isdisjoint(claims[key].spec.access_modes)
            if is_exclusive and len(nodes) > 1 and len(set(nodes)) == 1:
                return name
        return None

    @cached_property
    def _nodes_by_claim(self) -> dict[str, list[str]]:
        """The node of each pod that mounts it, and is not on its way out."""
        nodes: dict[str, list[str]] = {}
        for group in self._state.pod_groups:
            pod = group.example
            if pod.spec.node_name and not (pod.finished or pod.metadata.deletion_timestamp):
                for name in set(pod.spec.claim_names):
                    nodes.setdefault(f"{pod.metadata.namespace}/{name}", []).extend(group.nodes)
        return nodes

    @cached_property
    def _quotas(self) -> dict[str, list[Quota]]:
        """The view of a pod does not say which scopes it is in, so only the quotas without any count."""
        plain = (
            each
            for each in self._state.all(QUOTAS)
            if not (each.spec.scopes or each.spec.scope_selector.match_expressions)
        )
        return grouped((quota.metadata.namespace, quota) for quota in plain)

    def surge_controller(self, pod: Pod, *, replacement: Pod | None = None) -> Owner | None:
        """Choose what controls the pod while it is outside its ReplicaSet.

        A Deployment keeps it whatever becomes of the ReplicaSet, which a rollout shrinks when it finds no ready pod
        there. With no Deployment it is another pod, but a PodDisruptionBudget that needs a scale fails on that.
        """
        workload = self.owners.of(pod)
        if workload.name.kind == DEPLOYMENTS.name and workload.controllers:
            metadata = workload.controllers[0].metadata
            return Owner(api_version="apps/v1", kind=DEPLOYMENTS.name, name=metadata.name, uid=metadata.uid)
        is_scale_needed = any(budget.needs_scale for budget in self.budgets(pod))
        replica_set = controller_of(pod)
        if is_scale_needed or not replica_set or replica_set.kind != REPLICA_SETS.name:
            return None
        siblings = (other for other in workload.pods if other.metadata.controller == replica_set and other is not pod)
        holder = replacement or next(siblings, None)
        return Owner(api_version="v1", kind="Pod", name=holder.name, uid=holder.metadata.uid) if holder else None

    def obstacle(self, pod: Pod, *, after: Sequence[Pod] = (), surging: bool | None = None) -> str | None:
        """Return why the pod may not be moved now, as the rest of a sentence that starts with its name.

        `after` are pods that have just been moved, which the state does not show yet. `surging` overrides `surges`.
        """
        workload = self.owners.of(pod)
        if not (after or workload.surged) and pod.ready and workload.available(self._now) >= self.desired(workload):
            return None
        earlier = {replica_of(other) for other in after if self.owners.of(other) is workload}
        if replica_of(pod) in earlier:
            return None
        if not pod.ready and self._may_still_start(workload):
            return "is not ready yet, and would have to start again"
        if self._can_spare(pod, workload, len(earlier), surging=self.surges(pod) if surging is None else surging):
            return None
        available = workload.available(self._now) - len(workload.surged) - len(earlier)
        replicas = counted(self.desired(workload), "replica")
        return f"cannot be spared, as {workload.name} has {max(available, 0):,} of its {replicas} available"

    def is_replaced(self, pod: Pod, *, after: Sequence[Pod] = ()) -> bool:
        """Whether a surged pod may now be evicted, its workload having all its replicas without it."""
        workload = self.owners.of(pod)
        earlier = sum(self.owners.of(other) is workload for other in after)
        serving = workload.available(self._now) - earlier - workload.is_available(pod, self._now)
        return serving >= workload.desired

    def why_stale(self, pod: Pod) -> str | None:
        """Return why a surged pod must go back to its ReplicaSet, which may then delete it."""
        workload = self.owners.of(pod)
        if is_surged(pod) and workload.is_rolling_out:
            return f"{workload.name} is being rolled out"
        if is_surged(pod) and workload.controllers and not workload.desired:
            return f"{workload.name} has been scaled to 0"
        return None

    def must_stay_out(self, pod: Pod, *, replica_set_size: int | None = None) -> bool:
        """Whether a rollout has shrunk the surged pod's ReplicaSet, which would delete a pod that is still needed.

        Where the size is not given, the ReplicaSet is taken to want the pods that it has.
        """
        workload = self.owners.of(pod)
        # A strategy that no longer surges, such as `Recreate`, may forbid two versions at once.
        if not (pod.ready and workload.name.kind == DEPLOYMENTS.name and workload.rollout.max_surge):
            return False
        siblings = [other for other in workload.pods if controller_of(other) == controller_of(pod)]
        inside = [other for other in siblings if not is_surged(other)]
        size = len(inside) if replica_set_size is None else replica_set_size
        if size >= workload.desired or (replica_set_size is None and not workload.is_rolling_out):
            return False
        # The ReplicaSet deletes its unready pods first, so each of their places takes one surged pod.
        places = max(size - sum(other.ready for other in inside), 0)
        surplus = sorted(other.key for other in siblings if is_surged(other) and other.ready)[places:]
        spare = max(workload.available(self._now) - workload.desired, 0)
        return pod.key in surplus[spare:]

    def budgets(self, pod: Pod) -> list[Budget]:
        index = self._budgets.get(pod.metadata.namespace)
        return index.matching(pod.metadata.labels) if index else []

    @cached_property
    def _budgets(self) -> dict[str, SelectorIndex[Budget]]:
        by_namespace = grouped(
            (budget.metadata.namespace, (budget.spec.selector, budget))
            for budget in self._state.all(BUDGETS)
            if budget.spec.selector
        )
        return {namespace: SelectorIndex(entries) for namespace, entries in by_namespace.items()}

    def _can_spare(self, pod: Pod, workload: Workload, earlier: int, *, surging: bool) -> bool:
        rollout = workload.rollout
        missing = self.desired(workload) - workload.available(self._now)
        if not pod.ready:
            # Its workload loses nothing. But a StatefulSet makes it again only once the others are ready.
            return not rollout.needs_the_rest or missing + earlier <= 1
        if surging:
            return missing <= 0 and len(workload.surged) + earlier < rollout.max_surge
        # A surged pod is on its way out, so it covers for no other.
        missing += len(workload.surged)
        if rollout.needs_the_rest and missing > 0:
            return False
        return missing + earlier < max(rollout.max_unavailable, 1)

    def _may_still_start(self, workload: Workload) -> bool:
        since = workload.unready_since
        patience = max(_LONGEST_START, timedelta(seconds=workload.rollout.progress_deadline))
        return since is not None and self._now - since < patience

    def _count_domains(self, topology_key: str) -> int:
        return len({node.metadata.labels.get(topology_key) for node in self._state.nodes} - {None})
