"""Plans skip the nodes that are `InOrder`, so it must never pass one that needs a write."""

from itertools import product

import msgspec
import pytest
from msgspec.structs import replace

from slackwater.kube.nodes import Node
from slackwater.kube.taints import Taint
from slackwater.tide.model.marks import FENCE, FENCE_TAINT, NodeRoleMark
from slackwater.tide.model.node_patch import InOrder, NodePatch, given_up, role_patch
from slackwater.tide.model.roles import Role, label_keys
from testkit.objects import KEYS, NO_EXECUTE, NOW, node
from testkit.tide import STACK, pool

FOREIGN = Taint(key="example.com/gpu", effect="NoSchedule")
POOLS = pool(keys=KEYS), pool(keys=NO_EXECUTE), pool("other")


def edits(view):
    def edit(labels=(), annotations=(), remove=(), add=()):
        patch = NodePatch(labels=dict(labels), annotations=dict(annotations), remove_taints=remove, add_taints=add)
        return patch.applied_to(view)

    yield from (view, edit(labels={"team": "a"}), edit(annotations={FENCE: "{}"}), edit(remove=view.spec.taints))
    yield from (edit(labels={key: value}) for key, value in product(label_keys(KEYS), (None, "edited")))
    for taint in (FOREIGN, FENCE_TAINT, *NO_EXECUTE.taints, *KEYS.taints):
        yield from (edit(add=(each,)) for each in (taint, replace(taint, value="x")) if each not in view.spec.taints)


@pytest.mark.parametrize("role", Role)
def test_a_node_is_in_order_only_if_its_role_needs_no_patch(role):
    verdicts = set()
    for applied, declared, tainted, stack in product(POOLS, POOLS, (False, True), (STACK, "another")):
        view = msgspec.convert(node("n1"), Node)
        view = role_patch(view, role, tainted=tainted, stack=stack, pool=applied, now=NOW).applied_to(view)
        mark = NodeRoleMark.read(view)
        keeps_taint = bool(mark.taints) or not role.serves_online
        for edited in edits(view):
            patch = role_patch(edited, role, tainted=keeps_taint, stack=STACK, pool=declared, now=NOW)
            verdicts.add((InOrder(declared, stack=STACK)(edited, mark), bool(patch)))

    assert verdicts == {(True, False), (False, True)}


def test_a_node_that_joins_as_its_loan_is_given_up_was_not_reclaimed():
    view = msgspec.convert(node("n1"), Node)
    online = role_patch(view, Role.ONLINE, tainted=False, stack=STACK, pool=pool(), now=NOW)

    mark = NodeRoleMark.read(given_up(view, online, {"Deployment shop/web": 0}, now=NOW).applied_to(view))

    assert (mark.online_since, mark.last_reclaim) == (NOW, None)
