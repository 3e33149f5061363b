"""A headline leads with what is deleted or released, and counts only what will be done."""

import pytest

from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.plan.model import Plan
from slackwater.report.preview import Preview, PreviewStep
from slackwater.report.review import Review
from slackwater.tide.model.ownership import FINALIZER
from testkit.manifests import autoscaler, placed
from testkit.objects import NOW, node, pod
from tests.federation.world import World
from tests.support.offline import marked, node_metric

MID = {"kubernetes.io/mid-cpu": "1000", "kubernetes.io/mid-memory": "1Gi"}


def review_of(world, preview=None):
    plan = Plan(stack="test", now=NOW, clusters={}, objects=world.plan().objects, host_unreachable=None)
    return Review(plan, preview=preview)


def observe(offline, *parts, manifests=("east.yaml",)):
    offline.write("stacks/prod/fleet.yaml", {"clusters": {"east": {"manifests": manifests}}, "observeOnly": parts})


@pytest.mark.parametrize("form", ["text", "markdown", "html", "json"])
def test_a_released_pool_leads_every_format(offline, form):
    offline.declare(pool=False)
    offline.snapshot([marked(node("n1", "online")), marked(node("n2", "offline"))])

    report = offline.on_snapshot("plan", "--format", form).out

    assert "1 pool released, 2 nodes released" in report[:600]
    assert report.index("has left git, and releases n1, n2") < report.index("no longer declared")
    assert ("| Pools released | Nodes released | Nodes lent |" in report) == (form == "markdown")


def test_the_html_page_says_why_a_pool_is_refused(offline):
    claimed = {
        "apiVersion": TIDE_POOLS.api_version,
        "kind": TIDE_POOLS.name,
        "metadata": {"name": "general", "finalizers": [FINALIZER]},
    }
    offline.snapshot([node("n1", "online"), claimed])

    assert "Refused: Katalyst&#39;s tide controller runs" in offline.on_snapshot("plan", "--format", "html").out


def test_a_deleted_workload_is_counted_with_its_replicas():
    world = World().declare(12)
    world.settle()
    world.documents = []

    review = review_of(world)

    assert review.headline == "1 workload deleted, 12 replicas removed"
    assert review.removals() == [
        "Workload shop/web has left git, and is deleted: 6 replicas in east, 6 replicas in west"
    ]


def test_an_adopted_workload_that_leaves_git_loses_no_replica():
    world = World().declare(3, placed(east=1))
    world.put("east", 3)
    world.adopt = ["shop/web"]
    world.settle()
    world.documents, world.adopt = [], ()

    assert review_of(world).headline == "1 workload released"


def test_a_member_that_is_down_gains_no_replica_when_its_workload_leaves_git():
    world = World().declare(12)
    world.settle()
    world.documents, world.down = [], {"west"}

    assert review_of(world).headline == "1 workload deleted, 6 replicas removed"


def test_an_autoscalers_replicas_are_not_counted():
    world = World().declare(4)
    world.settle()
    world.objects["east"].append(autoscaler())
    world.live("east")["spec"]["replicas"] = 7

    assert review_of(world).headline == "no changes"


def test_what_only_pulumi_knows_to_have_left_git_is_counted():
    steps = [
        PreviewStep("delete", "NodeRoles", "west/general"),
        PreviewStep("delete", "PoolStatus", "west/general"),
        PreviewStep("delete", "MidResources", "west"),
    ]

    assert review_of(World(), Preview(steps=tuple(steps))).headline == "1 pool released, 1 cluster cleared of Mid"


def test_what_is_only_observed_is_counted_apart(offline):
    observe(offline, "tide")
    offline.snapshot([node(f"n{number}", "online") for number in range(4)])

    assert offline.on_snapshot("plan").out.startswith(
        "Stack prod: no changes; observed, and not applied: 3 nodes lent\n"
    )


def test_an_observed_part_still_takes_back_what_the_stack_gave(offline):
    offline.declare(mid={"degradeTimeMinutes": 15})
    observe(offline, "tide", "mid")
    offering = marked(node("n2", pool=None, resources=MID, ready=False), mid={"degradeTimeMinutes": 15})
    offline.snapshot([marked(node("n1", "offline")), offering, node_metric("n2", minutes_old=20), pod("web-1")])

    planned = offline.on_snapshot("plan", "--format", "json").json

    assert (planned["changed"], planned["headline"]) == (True, "1 node reclaimed, Mid -1.0 CPU, -1.0 GiB")


def test_a_pool_with_lent_nodes_may_not_leave_git_while_it_is_observed(offline):
    observe(offline, "tide", manifests=())
    offline.snapshot([marked(node("n1", "offline"))])

    result = offline.on_snapshot("plan")

    assert (result.code, "nothing would reclaim its offline nodes" in result.err) == (1, True)


def test_an_advisory_message_cannot_pass_for_a_mandatory_one(offline):
    offline.write(
        "policy/prod.yaml",
        {"freezeWindows": [{"name": "sale (mandatory)", "timeZone": "UTC"}], "advisory": ["freeze-windows"]},
    )
    offline.snapshot([node("n1", "online"), node("n2", "online")])

    result = offline.on_snapshot("plan", "--format", "markdown")

    assert (result.code, "- Policy: passed, with 1 advisory violation" in result.out) == (0, True)
