"""Which of Helm's events a member has when something other than the release changes. The simulation found these."""

from datetime import timedelta

import pytest

from slackwater.federation.model.marks import release_digest
from testkit.manifests import (
    autoscaler,
    failing_over,
    federated_cluster,
    hook,
    job,
    manifest,
    mounts,
    placed,
    policy,
    workload,
)
from testkit.objects import NOW
from tests.federation.test_hooks import all_four, installed, release, run, steps
from tests.federation.test_interruptions import killed_after
from tests.federation.test_promises import cleaned_up_job
from tests.federation.world import World
from tests.simulation.cluster.errors import ApiError

INSTALL = ["pre-install", "web", "post-install"]


def test_a_member_that_missed_the_install_gets_it_later():
    world = World()
    world.refusal = lambda member, request: ApiError(403, "no") if member == "west" and request.is_write else None
    run(world, release(1, *all_four()), may_fail=True)
    world.refusal = lambda member, request: None

    run(world)

    assert steps(world, "west") == INSTALL


def test_a_release_that_leaves_its_job_behind_is_installed_in_its_new_member():
    world = installed(*all_four(), job(policy="web"), rules=placed(east=None))

    run(world, release(1, *all_four(), job(policy="web"), rules=placed(west=None)))

    assert [step for step in steps(world, "west") if step != "encode"][:3] == INSTALL


def test_a_follower_that_arrives_with_a_stand_in_is_no_upgrade():
    web, own = workload("web", 1, volumes=mounts(configMap="settings"))
    world = World()
    world.documents = [*release(1, *all_four())[2:], web, failing_over("5m", own), manifest("ConfigMap", "settings")]
    (first,) = world.settle()
    world.down = {first}
    world.settle()

    plan = world.plan(now=NOW + timedelta(minutes=6))

    assert sum(plan.workloads["shop/web"].replicas.values()) == 2
    assert not any(planned.due for planned in plan.objects.values())


def test_an_install_that_is_cut_short_after_a_job_goes_on_as_an_install():
    world = World()
    world.documents = release(1, *all_four(), job(policy="web"), rules=placed(east=None))
    seen = []
    killed_after(world, lambda request: seen.append(request.target.name) or "post-install" in seen)

    assert run(world) == ["post-install"]


def test_a_hook_that_has_had_no_member_for_a_while_is_not_new():
    world = World()
    world.host = [federated_cluster("east")]
    installed(hook("backup", "pre-upgrade"), world=world, rules=placed(east=None))
    world.host = [federated_cluster("east", taints=[{"key": "closing", "effect": "NoExecute"}])]
    world.apply_objects()
    world.host = [federated_cluster("east")]

    assert not world.plan().objects["Job shop/backup"].due


def test_a_migration_runs_again_if_the_release_changes_before_it_is_installed():
    world = World()
    world.documents = release(1, rules=placed(east=None))
    killed_after(world, lambda request: request.target.plural != "leases" and world.get("east", "Job shop/migrate"))

    assert run(world, release(2, rules=placed(east=None))) == ["migrate", "web"]


def test_a_time_to_live_that_a_killed_run_left_out_is_no_upgrade():
    world = World()
    world.documents = [*release(1, *all_four(), rules=placed(east=None)), *cleaned_up_job()]
    killed_after(world, lambda request: world.get("east", "Job shop/encode"))

    assert not world.plan().objects["Job shop/pre-upgrade"].due


def test_no_hook_runs_while_no_member_can_have_the_workload():
    world = World()
    world.host = [federated_cluster("east", taints=[{"key": "closing", "effect": "NoExecute"}])]
    tolerant = policy("all", tolerations=[{"operator": "Exists"}], **placed(east=None))
    world.documents = release(1, hook("seed", "post-install", policy="all"), tolerant, rules=placed(east=None))

    assert run(world, may_fail=True) == []


def test_a_raised_minimum_does_not_make_it_another_release():
    web, own = workload()
    del web["spec"]["replicas"]
    scaler = autoscaler()
    scaler["metadata"]["labels"] = web["metadata"]["labels"]
    world = World()
    world.documents = [web, own, scaler]
    world.settle()

    def digest():
        return release_digest((planned.goal for planned in world.plan().objects.values()), "east", stack="test")

    before = digest()
    world.documents[1] = policy(**placed(east=None))

    assert world.plan().objects["HorizontalPodAutoscaler shop/web"].goal.variants
    assert digest() == before


@pytest.mark.parametrize("leaves_the_fleet", [False, True])
def test_a_release_that_returns_to_a_member_that_only_its_job_stayed_in_is_installed(leaves_the_fleet):
    def declared(version, member):
        hooks = hook("migrate", "pre-install,pre-upgrade"), hook("seed", "post-install")
        return release(version, *hooks, job(policy="web"), rules=placed(**{member: None}))

    world = World()
    world.documents = declared(1, "west")
    world.settle()
    world.delete("west", "Job shop/encode")
    world.documents = declared(1, "east")
    if leaves_the_fleet:
        del world.settings["west"]
    world.apply_objects()
    world.apply_objects()
    run(world, declared(2, "east"))
    world.settings["west"] = {}

    run(world, declared(2, "west"))

    assert [step for step in steps(world, "west") if step != "encode"][:2] == ["migrate", "web"]
