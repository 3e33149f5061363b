"""Decides which nodes are drained: to repair a taint, to fill the offline reserve, and to be lent."""

import numpy as np

from slackwater.tide.drafts import Draft, Member
from slackwater.tide.limits import Limits
from slackwater.tide.loan_reasons import explain_holds, record_loans, tenants_named
from slackwater.tide.outfits import projected
from slackwater.tide.reserves import offline_rule, offline_shortfall
from slackwater.tide.roles import Role
from slackwater.tide.scene import Scene
from slackwater.tide.search import search
from slackwater.tide.shrinking import shrink
from slackwater.tide.situation import AT_REST, is_at_rest, situation
from slackwater.tide.stability import LEAST_GAIN, is_trifling
from slackwater.tide.trial import Outcome, Trial

_NOT_FOUND = "no plan was found that drains it as well as the others"


def lend(scene: Scene) -> None:
    trial = Trial(scene, projected(scene))
    candidates = _candidates(scene, trial)
    limits = Limits(trial)

    outcome = trial.attempt([])
    at_rest = is_at_rest(scene, outcome)
    if not at_rest:
        outcome = _choose(trial, limits, outcome, candidates)

    record_loans(scene, outcome)
    held = [member for member in candidates if not (member.drained or member.hold)]
    explain_holds(trial, limits, outcome, held, otherwise=AT_REST if at_rest else _NOT_FOUND)
    for draft in scene.drafts:
        _finish_reserve(scene, draft)
    if outcome.nodes and not limits.could_defer([member.index for member in candidates]):
        left = situation(scene, outcome)
        for node in outcome.nodes:
            scene.members[node].situation = left


def _choose(trial: Trial, limits: Limits, outcome: Outcome, candidates: list[Member]) -> Outcome:
    scene = trial.scene
    repairs = [member for member in candidates if member.role is Role.OFFLINE]
    outcome = _take(trial, limits, outcome, repairs, most=len(repairs))
    for draft in scene.drafts:
        online = [member for member in draft.having(Role.ONLINE) if not member.hold]
        outcome = _take(trial, limits, outcome, online, most=offline_shortfall(draft))
    taken = set(outcome.nodes)
    rest = [member.index for member in candidates if member.role is Role.ONLINE and member.index not in taken]
    return _lend_more(trial, limits, outcome, rest)


def _candidates(scene: Scene, trial: Trial) -> list[Member]:
    """The nodes that nothing of their own holds. A lent node with nothing to evict needs no room to be repaired."""
    candidates = []
    for member in scene.members.values():
        if member.role is not Role.ONLINE and not scene.needs_taint(member):
            continue
        tenants = scene.tenants[member.index]
        if member.role is Role.OFFLINE and not (tenants.evictions or tenants.holds):
            member.drained = True
            continue
        member.hold = scene.hold(member) or trial.frozen.get(scene.draft_of[member.index])
        if not member.hold:
            candidates.append(member)
    return candidates


def _take(trial: Trial, limits: Limits, outcome: Outcome, members: list[Member], *, most: int) -> Outcome:
    """Add up to `most` of the members to the loans, the emptiest first."""
    scene, goal = trial.scene, len(outcome.nodes) + most
    nodes = (member.index for member in members)
    queue = sorted(nodes, key=lambda node: (scene.online_load[node], scene.tenants[node].evictions, -node))
    while len(outcome.nodes) < goal:
        batch = limits.fill(outcome.nodes, np.array(queue, dtype=np.intp))[: goal - len(outcome.nodes)]
        if not batch:
            break
        outcome, _ = shrink(trial, outcome, batch)
        tried = set(batch)
        queue = [node for node in queue if node not in tried] if trial.effort else []
    return outcome


def _lend_more(trial: Trial, limits: Limits, base: Outcome, candidates: list[int]) -> Outcome:
    scene, best = trial.scene, search(trial, limits, base, candidates)
    loans = best.nodes[len(base.nodes) :]
    if not (loans and is_trifling(scene, limits, loans, candidates=len(candidates))):
        return best
    for node in (node for node in loans if scene.evictions[node]):
        gain = f"all the loans found would add less than {LEAST_GAIN:.0%} to the lent capacity"
        scene.members[node].hold = f"{gain}, which is too little to evict {tenants_named(scene, node)} for"
    return shrink(trial, base, [node for node in loans if not scene.evictions[node]])[0]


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
