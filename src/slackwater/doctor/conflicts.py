"""Finds other controllers and stacks that write the same objects as this stack."""

from collections.abc import Iterator
from datetime import datetime

from slackwater.changes import Refusal
from slackwater.declaration.model import Cluster, Declaration
from slackwater.doctor.controllers import find_controllers
from slackwater.doctor.findings import Check, Finding
from slackwater.federation.members.ownership import reconciler_of
from slackwater.federation.members.status import kept_up_by_kubeadmiral
from slackwater.federation.model.kinds import FEDERATED_CLUSTERS
from slackwater.federation.model.marks import MEMBER_MARK, MemberMark
from slackwater.federation.model.plan import FederationPlan
from slackwater.kube.state import ClusterState
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.mid.decision import Decider
from slackwater.report.messages import STOP_MID_PLUGIN, handover_advice, problem_and_remedy
from slackwater.text import listed
from slackwater.tide.model.ownership import pool_refusal


def check_pool_writers(cluster: Cluster, state: ClusterState, *, stack: str, now: datetime) -> Iterator[Finding]:
    if not cluster.pools:
        return
    live = state.by_key(TIDE_POOLS)
    for pool in cluster.pools:
        if refused := pool_refusal(pool.name, state, stack=stack, now=now):
            problem, remedy = problem_and_remedy(refused)
            yield Check.WRITERS.fault(f"pool {pool.name}: {problem}", remedy)
        if pool.name in live and (reconciler := reconciler_of(live[pool.name].metadata)):
            yield Check.WRITERS.fault(
                f"the TideNodePool {pool.name} is managed by {reconciler}", handover_advice(reconciler)
            )


def check_mid_writers(cluster: Cluster, state: ClusterState, *, stack: str, now: datetime) -> Iterator[Finding]:
    if not cluster.colocation:
        return
    for manager in find_controllers(state, "koord-manager"):
        if manager.enables("controllers", "noderesource") and manager.enables("noderesource-plugins", "MidResource"):
            yield Check.WRITERS.fault(
                f"koord-manager ({manager.deployment}) runs its Mid plugin, which writes or deletes the same keys",
                STOP_MID_PLUGIN,
            )
    decider = Decider(cluster, state, stack=stack, now=now)
    refused: dict[Refusal, list[str]] = {}
    for node in decider.published:
        if refusal := decider.decide(node).refusal:
            refused.setdefault(refusal, []).append(node)
    for refusal, nodes in refused.items():
        problem, remedy = problem_and_remedy(refusal)
        yield Check.WRITERS.fault(f"{problem}, on {listed(nodes)}", remedy)


def check_workload_writers(member: str, federation: FederationPlan) -> Iterator[Finding]:
    for planned in federation.objects.values():
        for refused in (refusal for refusal in planned.refusals if refusal.member == member):
            problem, remedy = problem_and_remedy(refused)
            yield Check.WRITERS.fault(f"{refused.workload}: {problem}", remedy)


def check_host_writers(declaration: Declaration, host: ClusterState, *, now: datetime) -> Iterator[Finding]:
    federated = host.by_key(FEDERATED_CLUSTERS)
    names = [cluster.name for cluster in declaration.clusters]
    if missing := [name for name in names if name not in federated]:
        yield Check.CRDS.fault(
            f"there is no FederatedCluster for {listed(missing)}",
            "join the member with KubeAdmiral, under the name that it has in fleet.yaml",
        )
    found = [federated[name] for name in names if name in federated]
    period = declaration.cluster_health_check_period
    if kept_up := [live.name for live in found if kept_up_by_kubeadmiral(live, period=period, now=now)]:
        yield Check.WRITERS.advice(
            f"KubeAdmiral keeps the status of {listed(kept_up)} up, so only the labels and the plugins annotation "
            "will be written",
            "run its controller manager with --enable-katalyst-support if CNR figures are to follow",
        )
    for live in found:
        mark = MemberMark.read(live)
        if mark and mark.stack != declaration.stack:
            yield Check.WRITERS.fault(
                f"the FederatedCluster {live.name} belongs to the stack {mark.stack!r}",
                f"declare it in one stack only; if that stack is gone, remove the annotation {MEMBER_MARK}",
            )
        if reconciler := reconciler_of(live.metadata):
            yield Check.WRITERS.advice(
                f"the FederatedCluster {live.name} is also managed by {reconciler}",
                "leave the labels that fleet.yaml declares, and the plugins annotation, out of that manifest",
            )
