"""Filters the members for one object. A member that has it already is harder to remove than a new one."""

from collections.abc import Collection

from slackwater.declaration.propagation import Policy
from slackwater.federation.katalyst import KATALYST_RESOURCES
from slackwater.federation.model.plan import Objection
from slackwater.federation.placement.context import Eligibility, ObjectContext
from slackwater.federation.placement.filters import (
    AFFINITY,
    API_RESOURCES,
    HOST_UNREACHABLE,
    PLACEMENT,
    TOGETHER,
    VOLUME,
)

_TAINTS_UNKNOWN = Objection(
    filter=HOST_UNREACHABLE, reason="its taints and labels are on the host, which is unreachable"
)
_APART = Objection(filter=TOGETHER, reason="the other objects of its file are elsewhere")
NO_VOLUME = Objection(filter=VOLUME, reason="the workload's data is in other members")
_UNSERVED = Objection(filter=API_RESOURCES, reason="it does not serve the kind")


def eligible(context: ObjectContext, policy: Policy, present: Collection[str]) -> Eligibility:
    """Do not change the result, which many objects may share."""
    member_set = context.member_set
    requests = [replica.requests for replica in context.replicas.values()] if member_set.katalyst else ()
    needs_katalyst = bool(requests) and not any(map(KATALYST_RESOURCES.isdisjoint, requests))
    usual = member_set.eligibility(policy, needs_katalyst=needs_katalyst)
    is_blind = member_set.host_unreachable and present
    together = member_set.together.get(context.declared.application)
    # As for a workload that runs, only a placement that leaves them out parts it from its data.
    with_data = {member for member in context.data_members if usual.filtered.get(member) != PLACEMENT}
    if not (is_blind or together or with_data or context.unserved or usual.filtered.keys() & present):
        return usual

    result = Eligibility([], {}, {})
    for member in member_set.members:
        objections = usual.objections.get(member, ())
        # Labels and taints that cannot be read must neither remove a member nor let a new one in.
        if is_blind and member in present:
            objections = tuple(objection for objection in objections if objection.filter != AFFINITY)
        elif is_blind:
            objections += (_TAINTS_UNKNOWN,)
        if member in context.unserved:
            objections += (_UNSERVED,)
        if together and member not in together:
            objections += (_APART,)
        if with_data and member not in with_data:
            objections += (NO_VOLUME,)
        if objections:
            result.objections[member] = objections
        excluding = _evicting(context, member, objections) if member in present else objections
        if excluding:
            result.filtered[member] = excluding[0].filter
        else:
            result.passing.append(member)
    return result


def _evicting(context: ObjectContext, member: str, objections: tuple[Objection, ...]) -> tuple[Objection, ...]:
    if member in context.member_set.unreachable or context.stays_put:
        return ()
    # Only a placement that leaves the member out parts an object from its data.
    if context.holds_data:
        # Of several copies, the one that is with the rest of its file is the one to keep.
        together = context.member_set.together.get(context.declared.application, frozenset())
        parting = (PLACEMENT,) if together.isdisjoint(context.present) else (PLACEMENT, TOGETHER)
        return tuple(objection for objection in objections if objection.filter in parting)
    return tuple(objection for objection in objections if objection.evicts)
