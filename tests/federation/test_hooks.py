"""Helm's hooks, with the real planner and writers on a fleet in memory."""

from contextlib import suppress
from datetime import timedelta

import pytest

from slackwater.report.messages import object_errors, shared_change_lines
from testkit.manifests import failing_over, hook, manifest, mounts, placed, policy, service, workload
from testkit.objects import NOW
from tests.federation.world import World, is_settled, nodes
from tests.simulation.cluster.errors import ApiError

MIGRATE = "Job shop/migrate"


class KilledError(Exception):
    pass


def release(version=1, *hooks, replicas=10, rules=None):
    hooks = hooks or [hook("migrate", "pre-install,pre-upgrade")]
    return [*workload(replicas=replicas, image=f"web:{version}", rules=rules), service(policy="web"), *hooks]


def all_four():
    names = ("post-upgrade", "post-install", "pre-upgrade", "pre-install")
    return [hook(name, name) for name in names]


def installed(*hooks, world=None, **options):
    world = world or World()
    world.documents = release(1, *hooks, **options)
    world.settle()
    return world


def steps(world, member="east"):
    """The Jobs that the last run started and the Deployments that it wrote, in order."""
    writes = (each for each in world.servers[member].log if each.is_write and each.method != "DELETE" and each.after)
    return [each.after["metadata"]["name"] for each in writes if each.after["kind"] in ("Job", "Deployment")]


def run(world, documents=None, **options):
    world.documents = documents or world.documents
    world.apply_objects(**options)
    return steps(world)


def images(world):
    return {
        name: world.live(name)["spec"]["template"]["spec"]["containers"][0]["image"]
        for name in world.having("Deployment shop/web")
    }


def test_install_hooks_run_at_the_first_install_and_upgrade_hooks_when_the_release_changes():
    world = World()

    assert run(world, release(1, *all_four())) == ["pre-install", "web", "post-install"]
    assert is_settled(world.plan())
    assert run(world, release(2, *all_four())) == ["pre-upgrade", "web", "post-upgrade"]
    assert is_settled(world.plan())
    assert run(world, release(1, *all_four())) == ["pre-upgrade", "web", "post-upgrade"]
    assert steps(world, "west") == steps(world)


def test_hooks_run_by_weight_and_then_by_name():
    hooks = [hook("a", "pre-install", weight=5), hook("c", "pre-install"), hook("b", "pre-install", weight="x")]

    assert run(World(), release(1, *hooks, hook("z", "pre-install", weight=-10))) == ["z", "b", "c", "a", "web"]


def test_the_plan_shows_the_run_and_lists_the_job_that_it_replaces():
    world = installed()
    world.documents = release(2)

    planned = world.plan().objects[MIGRATE]

    assert list(shared_change_lines(planned)) == [
        "run as a pre-upgrade hook in east, west, after deleting its last run"
    ]
    assert [each.uid for each in planned.removals] == [
        world.get(member, MIGRATE)["metadata"]["uid"] for member in ("east", "west")
    ]


def test_scaling_a_removal_and_a_repair_are_no_upgrade():
    world = World()
    run(world, [*release(), manifest("ConfigMap", policy="web")])

    assert run(world, [*release(replicas=20), manifest("ConfigMap", policy="web")]) == ["web"]
    assert run(world, release(replicas=20)) == []
    world.delete("east", "Deployment shop/web")
    assert run(world) == ["web"]


def test_a_finished_hook_that_is_deleted_does_not_run_again():
    world = installed()
    world.delete("east", MIGRATE)

    assert is_settled(world.plan())


def test_a_change_of_the_hook_alone_or_a_new_object_is_an_upgrade():
    world = installed()
    changed = release(1, hook("migrate", "pre-install,pre-upgrade", image="migrate:2"))

    assert run(world, changed) == ["migrate"]
    assert run(world, [*changed, manifest("ConfigMap", policy="web")]) == ["migrate"]
    assert is_settled(world.plan())


def test_an_install_hook_that_joins_an_installed_release_does_not_run():
    world = installed()
    world.documents = [*release(), hook("seed", "post-install")]

    assert "does not run" in world.apply_objects().objects["Job shop/seed"].warnings[0]
    assert not world.having("Job shop/seed")
    assert is_settled(world.plan())


def test_new_code_does_not_go_out_where_its_migration_fails():
    world = installed()
    world.outcome = lambda member, job: "Failed" if member == "east" else "Complete"

    run(world, release(2), may_fail=True)

    assert images(world) == {"east": "web:1", "west": "web:2"}
    assert "Job shop/migrate in east: the hook has failed: BackoffLimitExceeded" in world.failure
    assert run(world, may_fail=True) == []
    assert "the hook has failed" in world.failure

    world.outcome = lambda member, job: "Complete"
    world.delete("east", MIGRATE)
    assert run(world) == ["migrate", "web"]
    assert steps(world, "west") == []


def test_what_has_left_git_stays_while_the_hook_fails():
    world = World()
    run(world, [*release(), *workload("worker")])
    world.outcome = lambda member, job: "Failed"

    run(world, release(2), may_fail=True)

    assert world.having("Deployment shop/worker") == ["east", "west"]


def test_a_later_run_carries_on_after_a_slow_hook():
    world = installed()
    world.outcome = lambda member, job: None
    run(world, release(2), may_fail=True)
    assert "has not finished yet" in world.failure

    for member in ("east", "west"):
        world.get(member, MIGRATE)["status"] = {"conditions": [{"type": "Complete", "status": "True"}]}

    assert run(world) == ["web"]


def test_a_migration_that_is_at_work_is_not_ended_for_a_newer_one():
    world = installed()
    world.outcome = lambda member, job: None
    run(world, release(2), may_fail=True)
    working = world.get("east", MIGRATE)
    working["status"] = {"ready": 1}

    run(world, release(3), may_fail=True)

    assert world.get("east", MIGRATE)["metadata"]["uid"] == working["metadata"]["uid"]
    assert images(world) == {"east": "web:1", "west": "web:1"}


def once(moments="pre-install,pre-upgrade"):
    return [hook("migrate", moments, policy="once"), policy("once", maxClusters=1)]


def test_a_hook_under_max_clusters_runs_once_for_all_members():
    world = installed(*once())
    [home] = world.having(MIGRATE)
    world.outcome = lambda member, job: "Failed"

    run(world, release(2, *once()), may_fail=True)
    assert images(world) == {"east": "web:1", "west": "web:1"}

    world.outcome = lambda member, job: "Complete"
    run(world, release(3, *once()))
    assert images(world) == {"east": "web:3", "west": "web:3"}
    assert world.having(MIGRATE) == [home]


def test_a_new_member_installs_the_release_unless_another_runs_the_hook_for_it():
    for hooks, expected in [(all_four(), ["pre-install", "web", "post-install"]), (once(), ["web"])]:
        world = World(east=nodes(), west=nodes(), north=nodes())
        del world.settings["north"]
        installed(*hooks, world=world)
        world.settings["north"] = {}

        run(world, rebalance=True)

        assert steps(world, "north") == expected
        assert set(steps(world)) <= {"web"}


def test_a_member_that_was_down_for_an_upgrade_runs_its_own_hooks_when_it_returns():
    world = installed()
    world.down.add("west")
    run(world, release(2))
    world.down.clear()
    world.delete("east", MIGRATE)

    assert run(world) == []
    assert steps(world, "west") == ["migrate", "web"]


def test_a_hook_runs_only_where_the_rest_of_its_release_is():
    world = World()
    hooks = [hook("migrate", "pre-install", policy="all"), policy("all")]

    run(world, release(1, *hooks, rules=placed(west={})))

    assert world.having(MIGRATE) == ["west"]
    assert is_settled(world.plan())


def test_a_hook_gets_what_it_needs_first_and_the_old_configuration_otherwise():
    def chart(version):
        settings = manifest("ConfigMap", "settings", data={"version": str(version)})
        return [
            *release(version, hook("migrate", "pre-install,pre-upgrade", volumes=mounts(configMap="settings"))),
            settings,
        ]

    world, seen = World(east=nodes()), []
    world.outcome = lambda member, job: (
        seen.append(world.get(member, "ConfigMap shop/settings")["data"].copy()) or "Complete"
    )

    run(world, chart(1))
    run(world, chart(2))

    assert seen == [{"version": "1"}, {"version": "1"}]
    assert world.get("east", "ConfigMap shop/settings")["data"] == {"version": "2"}


def test_a_secret_that_is_an_install_hook_keeps_its_first_value():
    def chart(password):
        annotations = {"helm.sh/hook": "pre-install"}
        return [*release(), manifest("Secret", policy="web", annotations=annotations, data={"password": password})]

    world = World()
    run(world, chart("b25l"))
    world.documents = chart("dHdv")

    plan = world.apply_objects()

    assert world.get("east", "Secret shop/web")["data"] == {"password": "b25l"}
    assert "stays as it was installed" in plan.objects["Secret shop/web"].warnings[0]


@pytest.mark.parametrize("moments", ["pre-upgrade", "post-upgrade"])
def test_a_release_waits_for_a_hook_that_cannot_start(moments):
    world = installed(hook("migrate", moments))
    world.documents = release(2, hook("migrate", moments, volumes=mounts(secret="missing")))

    plan = world.apply_objects(may_fail=True)

    assert "missing" in next(iter(object_errors(plan.objects[MIGRATE])))
    assert images(world) == {"east": "web:1", "west": "web:1"}


def test_no_migration_runs_for_a_release_that_would_be_refused():
    world = installed()
    world.refusal = lambda member, request: (
        ApiError(422, "invalid") if request.method == "PATCH" and request.target.plural == "deployments" else None
    )

    assert run(world, release(2), may_fail=True) == []

    world.refusal = lambda member, request: None
    world.documents = release(1)
    assert is_settled(world.plan())


def test_no_migration_runs_for_a_release_that_has_an_error_in_the_plan():
    world = installed()
    world.documents = release(2, hook("migrate", "pre-install,pre-upgrade", image="migrate:2"))
    world.documents[0]["spec"]["template"]["spec"]["volumes"] = mounts(secret="missing")

    assert run(world, may_fail=True) == []


def test_adopting_a_release_upgrades_it_and_does_not_install_it():
    world = World()
    world.put("east", 5)
    world.put("west", 5)
    world.adopt = ("shop/web",)

    assert run(world, release(2, *all_four())) == ["pre-upgrade", "web", "post-upgrade"]


@pytest.mark.parametrize("is_upgrade", [False, True])
def test_each_hook_runs_once_whichever_write_the_run_is_killed_at(is_upgrade):
    event = "upgrade" if is_upgrade else "install"
    for survived in range(100):
        world, started, writes = World(east=nodes()), [], []
        if is_upgrade:
            installed(*all_four(), world=world)
        world.outcome = lambda member, job, started=started: started.append(job["metadata"]["name"]) or "Complete"

        def kill(member, request, writes=writes, survived=survived):
            writes.extend([request] if request.is_write else [])
            if len(writes) > survived:
                raise KilledError

        world.documents, world.refusal = release(2, *all_four()), kill
        with suppress(KilledError):
            world.apply_objects()
        world.refusal = lambda member, request: None
        world.settle()

        assert started == [f"pre-{event}", f"post-{event}"], survived
        assert images(world) == {"east": "web:2"}
        if len(writes) <= survived:
            break
    assert 5 < survived < 99


def test_a_member_that_joins_in_an_upgrade_waits_for_the_others_migration():
    migrate = hook("migrate", "pre-upgrade")
    world = installed(migrate, rules=placed(east=1))
    world.outcome = lambda member, job: "Failed"
    world.documents = release(2, migrate, rules=placed(east=1, west=1))

    for _ in range(2):
        world.apply_objects(may_fail=True, rebalance=True)
        assert images(world) == {"east": "web:1"}


def test_a_new_value_of_an_ignored_field_is_no_change_and_a_move_takes_the_one_in_use():
    def chart(password, member):
        secret = manifest("Secret", policy="web", data={"password": password})
        return [*release(rules=placed(**{member: None})), secret]

    world = World()
    world.ignored = {"Secret shop/web": ("data.password",)}
    run(world, chart("b25l", "east"))

    world.documents = chart("dHdv", "east")
    assert is_settled(world.plan())

    world.documents = chart("dHdv", "west")
    world.settle()
    assert world.having("Secret shop/web") == ["west"]
    assert world.get("west", "Secret shop/web")["data"] == {"password": "b25l"}


def lost_during_a_failed_migration(migrate, **rules):
    def documents(version):
        web, own = workload(replicas=4, image=f"web:{version}", rules=rules)
        return [web, failing_over("5m", own), migrate]

    world = World()
    run(world, documents(1))
    lost = world.having("Deployment shop/web")[-1]
    world.outcome = lambda member, job: "Failed"
    run(world, documents(2), may_fail=True)
    world.down.add(lost)
    for minutes in (0, 6, 7):
        world.apply_objects(may_fail=True, now=NOW + timedelta(minutes=minutes))
    return world, lost


def test_a_failed_migration_does_not_stop_the_failover_of_the_old_release():
    world, _ = lost_during_a_failed_migration(hook("migrate", "pre-upgrade"))

    assert (world.running()["east"], images(world)["east"]) == (4, "web:1")


@pytest.mark.parametrize("moments", ["pre-upgrade", "pre-install,pre-upgrade"])
def test_a_stand_in_in_a_fresh_member_waits_for_the_migration_that_the_lost_one_owed(moments):
    world, lost = lost_during_a_failed_migration(hook("migrate", moments), maxClusters=1)
    assert images(world) == {lost: "web:1"}

    [other] = world.servers.keys() - {lost}
    world.outcome = lambda member, job: "Complete"
    world.delete(other, MIGRATE)
    world.apply_objects(now=NOW + timedelta(minutes=8))
    assert steps(world, other) == ["migrate", "web"]


def test_a_hook_under_max_clusters_runs_in_another_member_while_its_own_is_down():
    world = installed(*once(), hook("seed", "post-install", policy="once"))
    [home] = world.having(MIGRATE)
    [other] = world.servers.keys() - {home}
    world.down.add(home)
    world.settle()
    assert world.having(MIGRATE) == [home]

    world.documents = release(2, *once(), hook("seed", "post-install", policy="once"))
    world.apply_objects()
    assert steps(world, other) == ["migrate", "web"]

    world.down.clear()
    world.apply_objects()
    assert steps(world, home) == ["web"]
    assert is_settled(world.plan())


@pytest.mark.parametrize("hook_policy", ["once", "web"])
def test_a_changed_hook_that_ran_in_another_member_does_not_run_again_when_its_own_returns(hook_policy):
    def documents(version):
        migrate = hook("migrate", "pre-install,pre-upgrade", policy=hook_policy, image=f"web:{version}")
        web, own = workload(image=f"web:{version}", rules={"maxClusters": 1} if hook_policy == "web" else None)
        return [web, failing_over("5m", own), migrate, policy("once", maxClusters=1)]

    world, started, later = World(), [], NOW + timedelta(minutes=6)
    run(world, documents(1))
    world.down.update(world.having(MIGRATE))
    world.apply_objects()
    world.apply_objects(now=later)
    world.outcome = lambda member, job: started.append(member) or "Complete"
    run(world, documents(2), now=later)
    world.down.clear()

    for _ in range(4):
        world.apply_objects(now=later)

    assert len(started) == 1
    assert set(images(world).values()) == {"web:2"}
    assert is_settled(world.plan(now=later))
