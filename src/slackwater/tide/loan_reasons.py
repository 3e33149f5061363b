"""Says why each node is drained, or is not."""

from collections import defaultdict
from collections.abc import Sequence

from slackwater.kube.pods import Pod
from slackwater.scheduling.census import UNBOUND
from slackwater.tide.drafts import Member
from slackwater.tide.effort import Effort
from slackwater.tide.limits import Limits
from slackwater.tide.roles import Role
from slackwater.tide.scene import Scene
from slackwater.tide.trial import Outcome, Trial
from slackwater.wording import listed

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
