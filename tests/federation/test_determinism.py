import os
import subprocess
import sys
from pathlib import Path

PROGRAM = """
import random, sys
import msgspec
from testkit.manifests import federated_cluster, placed, workload
from tests.federation.world import World, nodes
from testkit.objects import pod

names = [f"m{index}" for index in range(8)]
world = World(**{name: [*nodes(3, cpu=4), pod("web-1", "n0"), pod("api-1", "n1")] for name in names})
world.host = [federated_cluster(name) for name in names]
world.declare(21).apply()
world.down = {"m1", "m2"}
world.declare(30, {"maxClusters": 5}, requests={"cpu": "2", "memory": "1Gi"})
world.documents += workload("api", 5, rules=placed(**dict.fromkeys(names, {"maxReplicas": 3})))
for items in (*world.objects.values(), world.host, world.documents):
    random.Random(sys.argv[1]).shuffle(items)
sys.stdout.buffer.write(msgspec.json.encode(world.plan()))
"""


def test_the_plan_is_the_same_bytes_for_any_order_and_hash_seed():
    def plan(seed):
        environment = os.environ | {"PYTHONHASHSEED": seed}
        return subprocess.check_output(
            [sys.executable, "-c", PROGRAM, seed], cwd=Path(__file__).parents[2], env=environment
        )

    plans = {plan(seed) for seed in "123"}
    assert len(plans) == 1
    assert b"MaxCluster" in plans.pop()
