"""A file whose entry says `together: true`."""

from datetime import timedelta

from testkit.manifests import deployment, failing_over, manifest, placed, policy, service, stateful_set
from testkit.objects import NOW
from tests.federation.world import World, is_settled, nodes

KEYS = ("Deployment shop/web", "Deployment shop/worker", "StatefulSet shop/db", "Service shop/web")


def chart(rules=None, *, db=True):
    worker = deployment("worker", 3)
    worker["metadata"]["labels"] = deployment()["metadata"]["labels"]
    data = [stateful_set(policy="web")] if db else []
    return [deployment(), worker, service(policy="web"), *data, rules or policy()]


def kept_together(documents):
    world = World(east=nodes(), west=nodes(), north=nodes())
    world.entry, world.documents = {"together": True}, documents
    world.settle()
    return world


def places(world):
    return {tuple(world.having(key)) for key in KEYS if world.having(key)}


def test_under_divide_all_of_it_goes_to_one_member_without_a_warning():
    world = kept_together(chart())

    [(_,)] = places(world)
    assert not any(planned.warnings for planned in world.plan().objects.values())


def test_max_clusters_gives_all_of_it_the_same_members():
    [(_, _)] = places(kept_together(chart(policy(maxClusters=2))))


def test_the_pods_stay_with_their_data_when_another_member_gains_room():
    world = kept_together(chart())
    [(home,)] = places(world)
    for name in world.objects.keys() - {home}:
        world.objects[name] += nodes(20, prefix="more")

    assert is_settled(world.plan(rebalance=True))


def test_new_pods_join_a_custom_resource_that_is_in_place():
    database = manifest("Cluster", api_version="postgresql.cnpg.io/v1", policy="web", spec={"instances": 3})
    world = kept_together([database, policy()])
    [home] = world.having("Cluster.postgresql.cnpg.io shop/web")
    for name in world.objects.keys() - {home}:
        world.objects[name] += nodes(20, prefix="more")

    world.documents = [database, *chart()]
    world.settle()

    assert places(world) == {(home,)}


def test_a_placement_moves_all_of_it():
    world = kept_together(chart(policy(**placed(east={}))))

    world.documents = chart(policy(**placed(west={}, north={})))
    world.settle()

    [(home,)] = places(world)
    assert home != "east"


def test_a_file_that_ran_everywhere_is_gathered_in_one_member():
    world = World(east=nodes(), west=nodes(), north=nodes())
    world.documents = chart()
    world.settle()

    world.entry = {"together": True}
    world.settle()

    [(home,)] = places(world)
    assert world.running() == {home: 10}


def test_without_data_it_fails_over_to_one_member_and_with_data_it_waits():
    for has_data in (False, True):
        world = kept_together(chart(failing_over("5m", policy()), db=has_data))
        [(home,)] = places(world)
        world.down.add(home)

        world.apply_objects()
        world.apply_objects(now=NOW + timedelta(minutes=6), may_fail=True)

        [members] = places(world)
        assert len(members) == (1 if has_data else 2)
