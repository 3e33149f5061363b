"""A release that git has broken fails over as it last ran. tests/e2e/test_federation_unattended.py runs the watcher."""

from datetime import timedelta
from pathlib import Path
from types import SimpleNamespace

import pytest

from slackwater.federation.planner import plan_federation
from slackwater.watch.served import ServedReleases
from slackwater.watch.source import Revision
from testkit.manifests import failing_over, hook, manifest, mounts, placed, service, workload
from testkit.objects import NOW
from tests.federation.world import World
from tests.simulation.cluster.errors import ApiError

LATER = NOW + timedelta(minutes=6)
IN_WEST = {"maxClusters": 1, **placed(east={"priority": 1}, west={"priority": 10})}


def release(version, *, name="web", rules=IN_WEST):
    web, own = workload(name, 4, image=f"web:{version}", rules=rules, volumes=mounts(configMap=name))
    settings = manifest("ConfigMap", name, data={"version": str(version)})
    migration = hook(f"{name}-migrate", "pre-install,pre-upgrade", policy=name)
    migration["spec"]["template"]["spec"]["containers"][0]["image"] = f"migrate:{version}"
    return [web, failing_over("5m", own), settings, service(name, policy=name), migration]


def refusing(status):
    def refusal(member, request):
        is_deployment = request.method == "PATCH" and request.target.plural == "deployments"
        return ApiError(status, "no") if is_deployment and "web:2" in str(request.body) else None

    return refusal


class Watched(World):
    """It takes the reconciler's steps on a fleet in memory."""

    def __init__(self):
        super().__init__()
        self.served = ServedReleases()

    def reconcile(self, now=NOW, *, meanwhile=lambda: None):
        declaration, _ = self.inputs()
        revision = Revision(Path(), declaration)
        self.served.note(revision, self._plan(declaration, now))
        while as_served := self.served.as_served(declaration):
            planned = self._plan(as_served, now)
            if self.served.confirm(declaration, planned):
                if self.served.has_moves(planned):
                    self.apply_objects(planned.written, may_fail=True)
                break
        planned = self._plan(declaration, now)
        meanwhile()
        self.apply_objects(planned.written, may_fail=True)
        self.served.note(revision, planned, is_applied=not self.failure, has_failed=bool(self.failure))

    def image(self, member, key="Deployment shop/web"):
        return self.get(member, key)["spec"]["template"]["spec"]["containers"][0]["image"]

    def _plan(self, declaration, now):
        planned = plan_federation(declaration, self.inputs()[1], mid={}, now=now, is_unattended=True)
        clusters = {name: SimpleNamespace(unreachable=name in self.down) for name in self.settings}
        return SimpleNamespace(objects=planned.objects, clusters=clusters, written=planned)


def broken(documents, status, *, before=None):
    world = Watched()
    world.documents = before or release(1)
    world.reconcile()
    world.documents, world.refusal = documents, refusing(status)
    for _ in range(3):
        world.reconcile()
    return world


def lose_west(world):
    world.down = {"west"}
    for now in (NOW, LATER, LATER, LATER):
        world.reconcile(now)


@pytest.mark.parametrize("status", [422, 403])
def test_the_stand_ins_run_the_version_that_served(status):
    world = broken(release(2), status)

    lose_west(world)

    assert (world.running()["east"], world.image("east")) == (4, "web:1")
    assert world.get("east", "Service shop/web")


def test_a_member_that_dies_during_a_retry_is_replaced_without_the_new_migration():
    world = broken(release(2), 422)

    def fail_from_the_dry_run_on():
        def refusal(member, request):
            if member == "west" and request.method != "GET":
                return ApiError(504, "gone")
            return refusing(422)(member, request)

        world.refusal = refusal

    world.reconcile(meanwhile=fail_from_the_dry_run_on)
    lose_west(world)

    assert (world.running()["east"], world.image("east")) == (4, "web:1")
    assert not world.get("east", "Job shop/web-migrate")


def test_a_divided_workload_whose_new_name_is_refused_fails_over_under_its_old_one():
    world = broken(release(2, name="shop", rules={}), 422, before=release(1, rules={}))

    lose_west(world)

    assert world.running() == {"east": 4, "west": 2}


def test_a_workload_that_is_removed_during_the_outage_does_not_come_back():
    world = broken(release(2), 422)
    world.down = {"west"}
    world.documents = workload("other", 1, image="other:1")

    lose_west(world)

    assert world.having("Deployment shop/web") == ["west"]


def test_a_version_that_someone_else_has_applied_is_not_rolled_back():
    world = broken(release(2, rules={}), 422, before=release(1, rules={}))
    world.documents = release(3, rules={})
    world.apply_objects()
    world.documents = release(2, rules={})

    lose_west(world)

    assert world.image("east") == "web:3"


def test_replicas_that_went_out_beside_a_refused_service_are_not_taken_back_at_another_workloads_failover():
    def documents(replicas, port):
        route = service(policy="web")
        route["spec"]["ports"] = [{"port": port}]
        web, own = workload("web", replicas, rules=placed(east=None))
        api, its_own = workload("api", 2, image="api:1", rules=IN_WEST)
        return [web, failing_over("5m", own), api, failing_over("5m", its_own), route]

    def refusal(member, request):
        counts.append(world.running()["east"])
        return ApiError(422, "no") if "99999" in str(request.body) else None

    counts = []
    world = Watched()
    world.documents = documents(4, 80)
    world.reconcile()
    world.documents, world.refusal = documents(8, 99999), refusal
    for _ in range(3):
        world.reconcile()
    counts.clear()

    lose_west(world)

    assert set(counts) == {8}
    assert world.running("Deployment shop/api")["east"] == 2
