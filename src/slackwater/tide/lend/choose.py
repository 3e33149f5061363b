"""Decides which nodes are drained: to repair a taint, to fill the offline reserve, and to be lent.

Says why each node is drained, or is not.
"""

from collections import defaultdict
from collections.abc import Sequence

from slackwater.kube.pods import Pod
from slackwater.scheduling.pod_index import UNBOUND
from slackwater.text import listed
from slackwater.tide.lend.bounds import Limits
from slackwater.tide.lend.candidates import LEAST_GAIN, is_trifling, shrink, take
from slackwater.tide.lend.fingerprint import AT_REST, is_at_rest, situation
from slackwater.tide.lend.outlook import outlook
from slackwater.tide.lend.pacing import first_step, is_on_demand, withhold_drains
from slackwater.tide.lend.search import search
from slackwater.tide.lend.simulation import Outcome, Trial
from slackwater.tide.model.roles import Role
from slackwater.tide.reserves import offline_rule, offline_shortfall
from slackwater.tide.state.context import Scene
from slackwater.tide.state.pools import Draft, Member
from slackwater.tide.state.projection import projected
from slackwater.tide.state.work_budget import Effort

_NOT_FOUND = "no plan was found that drains it as well as the others"


def lend(scene: Scene, *, budgeted: bool) -> None:
    """Choose the whole goal, and then this run's part of it. Only a `budgeted` run keeps to `maxDrainsPerRun`."""
    trial = Trial(scene, projected(scene))
    candidates = _candidates(scene, trial)
    limits = Limits(trial)

    outcome = goal = possible = trial.attempt([])
    at_rest = is_at_rest(scene, outcome)
    if not at_rest:
        withheld = withhold_drains(scene, candidates, budgeted=budgeted)
        owed = _owed(trial, limits, outcome, candidates)
        goal = _choose(trial, limits, owed, [member for member in candidates if not member.hold], withheld)
        trial.allow(0.1)
        possible = take(trial, limits, goal, _emptiest_first(scene, withheld))
        outcome = first_step(trial, goal, first=set(owed.nodes), budgeted=budgeted)

    for draft in (draft for draft in scene.drafts if draft.members):
        draft.outlook = outlook(scene, draft, limits, lendable=possible.nodes)
    record_loans(scene, outcome)
    held = [member for member in candidates if not (member.drained or member.hold)]
    explain_holds(trial, limits, goal, outcome, held, otherwise=AT_REST if at_rest else _NOT_FOUND)
    for draft in scene.drafts:
        _finish_reserve(scene, draft)
    # The digest leaves out offline pods, which are what an `onDemand` pool waits for.
    if outcome.nodes and outcome is goal and not any(map(is_on_demand, scene.drafts)):
        left = situation(scene, outcome)
        for node in outcome.nodes:
            scene.members[node].situation = left


def _candidates(scene: Scene, trial: Trial) -> list[Member]:
    """The nodes that nothing of their own holds. A lent node with nothing to evict needs no room to be repaired."""
    candidates = []
    for member in scene.members.values():
        if member.role is not Role.ONLINE and not scene.needs_taint(member):
            continue
        tenants = scene.tenants[member.index]
        if not (member.role.serves_online or tenants.evictions or tenants.holds):
            member.drained = True
            continue
        member.hold = scene.hold(member) or trial.frozen.get(scene.draft_of[member.index])
        if not member.hold:
            candidates.append(member)
    return candidates


def _owed(trial: Trial, limits: Limits, outcome: Outcome, candidates: list[Member]) -> Outcome:
    """The drains that come before any loan: to repair a taint, and to fill the offline reserve."""
    scene = trial.scene
    repairs = [member for member in candidates if not (member.role.serves_online or member.hold)]
    outcome = take(trial, limits, outcome, _emptiest_first(scene, repairs))
    for draft in scene.drafts:
        online = [member for member in draft.having(Role.ONLINE) if not member.hold]
        outcome = take(trial, limits, outcome, _emptiest_first(scene, online), most=offline_shortfall(draft))
    return outcome


def _choose(trial: Trial, limits: Limits, base: Outcome, candidates: list[Member], withheld: list[Member]) -> Outcome:
    scene, taken = trial.scene, set(base.nodes)
    rest = [member.index for member in candidates if member.role is Role.ONLINE and member.index not in taken]
    # Where drains may never come, no empty node is kept online to receive their pods.
    sparing = {*filter(is_on_demand, scene.drafts), *(scene.draft_of[member.index] for member in withheld)}
    if empty := {node for node in rest if scene.draft_of[node] in sparing and not scene.evictions[node]}:
        base, rest = search(trial, limits, base, sorted(empty)), [node for node in rest if node not in empty]
    best = search(trial, limits, base, rest)
    loans = best.nodes[len(base.nodes) :]
    if not (loans and is_trifling(scene, loans, candidates=len(rest))):
        return best
    # Waiting offline pods are reason enough for a small loan.
    trifles = [node for node in loans if scene.evictions[node] and not is_on_demand(scene.draft_of[node])]
    for node in trifles:
        gain = f"all the loans found would add less than {LEAST_GAIN:.0%} to the lent capacity"
        scene.members[node].hold = f"{gain}, which is too little to evict {tenants_named(scene, node)} for"
    return shrink(trial, base, [node for node in loans if not scene.members[node].hold])[0]


def _emptiest_first(scene: Scene, members: list[Member]) -> list[int]:
    nodes = (member.index for member in members)
    return sorted(nodes, key=lambda node: (scene.online_load[node], scene.tenants[node].evictions, -node))


def _finish_reserve(scene: Scene, draft: Draft) -> None:
    for member in draft.having(Role.OFFLINE):
        if member.hold and member.was is Role.RESERVE_OFFLINE:
            member.role = Role.RESERVE_OFFLINE
    drained = [member for member in draft.having(Role.OFFLINE) if member.drained]
    drained.sort(key=lambda member: (scene.online_load[member.index], len(member.evicts), -member.index))
    for member in drained[: max(offline_shortfall(draft), 0)]:
        member.becomes(Role.RESERVE_OFFLINE, f"{offline_rule(draft)}, and it is among the emptiest: {member.reason}")
    if (short := offline_shortfall(draft)) > 0:
        draft.warnings.append(f"{offline_rule(draft)} and is {short} short, as the other nodes are held")


_EFFORT = 200_000
_NAMES = 3


def record_loans(scene: Scene, outcome: Outcome) -> None:
    names = scene.census.node_names
    for _, pod, source, target in outcome.replay.landings():
        if source != UNBOUND:
            scene.members[source].evicts[pod.key] = names[target]
    for node in outcome.nodes:
        member, draft = scene.members[node], scene.draft_of[node]
        work = listed(list(member.evicts), most=_NAMES)
        member.evicts |= dict.fromkeys(pod.key for _, pod in scene.tenants[node].displaced)
        member.drained = True
        fits = f"there is room elsewhere for {work}" if work else "it has no online work"
        if not member.role.serves_online:
            taint = draft.pool.keys.evict_online_taint
            member.reason = "; ".join(filter(None, (member.reason, f"it needs the taint {taint}, and {fits}")))
        else:
            rails = (
                draft.rail("headroom", draft.rails.headroom),
                draft.rail("minOnlineNodes", draft.rails.min_online_nodes),
            )
            member.becomes(Role.OFFLINE, f"{fits}, and {rails[0]} and {rails[1]} are kept")


def explain_holds(
    trial: Trial, limits: Limits, goal: Outcome, outcome: Outcome, members: Sequence[Member], *, otherwise: str
) -> None:
    """What stands in the way of lending each of the members on top of the `goal`, of which this run lends `outcome`."""
    guests: dict[int, list[Pod]] = defaultdict(list)
    for _, pod, _, target in outcome.replay.landings():
        guests[target].append(pod)
    left = limits.left(goal.nodes)
    trial.effort = Effort(_EFFORT)
    is_affordable = trial.effort.affords(goal.replay, times=30)
    for member in members:
        node = member.index
        limit = limits.broken_by(node, left)
        causes = [f"it receives {_some(guests[node])} in this plan"] if node in guests else []
        if limit and not limit.resource:
            causes.insert(0, limit.reason)
        elif is_affordable and trial.effort and not (failed := trial.attempt([*goal.nodes, node])).works:
            causes.insert(0, trial.obstacle(failed, node))
        else:
            pods = tenants_named(trial.scene, node)
            causes += [f"it runs {pods}"] if pods else []
            causes.insert(0, limit.reason if limit else otherwise)
        member.hold = "; ".join(causes)


def tenants_named(scene: Scene, node: int) -> str:
    tenants = scene.tenants[node]
    return _some([pod for _, pod in (*tenants.movers, *tenants.displaced)])


def _some(pods: Sequence[Pod]) -> str:
    """Only the names that are shown are spelt out."""
    return listed([pod.key for pod in pods[:_NAMES]] + [""] * (len(pods) - _NAMES), most=_NAMES)
