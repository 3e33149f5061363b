"""A plan's warnings about taints: those that a node must go without, and the pods that they keep out."""

from collections.abc import Iterator

from slackwater.kube.workloads import workload_of
from slackwater.scheduling import Family
from slackwater.scheduling.census import UNBOUND
from slackwater.tide.drafts import Draft, Member
from slackwater.tide.outfits import is_taint_withheld
from slackwater.tide.scene import Scene
from slackwater.tide.tolerations import mismatches
from slackwater.wording import listed


def described_hold(scene: Scene, member: Member) -> str | None:
    if member.hold and not member.role.serves_online:
        taint = scene.draft_of[member.index].pool.keys.evict_online_taint
        return f"it cannot be given the taint {taint}, because {member.hold}"
    return member.hold


def taint_warnings(scene: Scene, draft: Draft) -> Iterator[str]:
    strays: list[str] = []
    for member in draft.members:
        tenants = scene.tenants[member.index]
        if is_taint_withheld(scene, member):
            pods, taint = listed([pod.key for _, pod in tenants.unshielded]), draft.pool.keys.evict_offline_taint
            yield f"{member.node.name} goes without the taint {taint}, which would delete {pods}"
        elif scene.needs_taint(member) and not member.drained:
            yield f"{member.node.name} is lent, but {described_hold(scene, member)}"
        elif not (member.role.serves_online or member.drained):
            strays += [pod.key for _, pod in tenants.movers]
    if strays:
        yield f"online pods run on offline nodes, and stay there until they are replaced: {listed(strays, most=5)}"
    yield from _kept_out(scene, draft)


def _kept_out(scene: Scene, draft: Draft) -> Iterator[str]:
    """One that does no harm is told only by a plan that lends."""
    members, lends = scene.mask(draft.members), any(member.drained for member in draft.members)

    def may_run_here(family: Family) -> bool:
        if family.nodes[0] != UNBOUND:
            return bool(members[family.nodes].any())
        sides = (scene.all_online, scene.live.away)
        return any((side.admission(family.shape).selected & members).any() for side in sides)

    pods = (family.pods[0] for family in scene.census.families if not family.shape.terminating and may_run_here(family))
    for each in mismatches(draft.pool, ((workload_of(pod), pod) for pod in pods)):
        if each.harmful or lends:
            yield f"{each.problem}; {each.remedy}"
