import msgspec
import pytest

from slackwater.declaration.pools import Pool
from slackwater.kube.nodes import Node
from slackwater.tide.model.plan import Action, RolesGoal, Step
from slackwater.tide.model.roles import Role
from slackwater.writers.progress import move_event
from testkit.objects import node


@pytest.mark.parametrize(
    ("action", "before", "goal_role", "reason", "words"),
    [
        (Action.DRAIN, Role.ONLINE, Role.OFFLINE, "Lent", "online -> offline"),
        (Action.DRAIN, None, Role.OFFLINE, "Lent", "outside the pool -> offline"),
        (Action.DRAIN, Role.ONLINE, Role.ONLINE, "Drained", "it stays online"),
        (Action.DRAIN, None, Role.ONLINE, "Drained", "outside the pool -> online"),
        (Action.DRAIN, Role.OFFLINE, Role.OFFLINE, "Drained", "it stays offline"),
        (Action.RECLAIM, Role.OFFLINE, Role.ONLINE, "Reclaimed", "offline -> online"),
        (Action.RECLAIM, Role.ONLINE, Role.ONLINE, "Reclaimed", "it stays online"),
        (Action.WRITE, Role.ONLINE, Role.RESERVE_ONLINE, "RoleChanged", "online -> reserve-online"),
        (Action.WRITE, Role.ONLINE, Role.ONLINE, "Repaired", "it stays online"),
        (Action.RELEASE, Role.ONLINE, None, "Released", "online -> outside the pool"),
        (Action.RELEASE, None, None, "Released", "it stays outside the pool"),
        (Action.UNFENCE, None, None, "LoanGivenUp", "its drain ends"),
        (Action.UNFENCE, Role.ONLINE, Role.ONLINE, "LoanGivenUp", "its drain ends, and it stays online"),
        (Action.UNFENCE, Role.ONLINE, Role.OFFLINE, "LoanGivenUp", "its drain ends, and it stays online"),
    ],
)
def test_an_event_tells_of_a_move_only_where_the_role_changes(action, before, goal_role, reason, words):
    pool = Pool(name="general", node_selector={"pool": "general"})
    goal = RolesGoal(stack="prod", pool=pool, roles={"n1": goal_role} if goal_role else {})
    step = Step(node="n1", role=before, action=action, reason="why")

    event = move_event(msgspec.convert(node("n1"), Node), step, goal)

    assert (event.reason, event.message) == (reason, f"Pool general of the stack prod: {words}: why")
