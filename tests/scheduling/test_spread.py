"""The closed form of topology spread, which federation uses, against placing pods one by one."""

import random

import pytest

from slackwater.declaration.workloads import WorkloadFile, read_workloads
from slackwater.declaration.yaml.documents import Document
from slackwater.federation.capacity.nodes import CapacityTable
from slackwater.federation.capacity.template import Replica
from slackwater.kube.quantity import amounts
from slackwater.scheduling.allocation import Allocation
from slackwater.scheduling.node_filters import NodeTable
from slackwater.scheduling.placement import NOWHERE, place
from slackwater.scheduling.pod_index import UNBOUND, PodIndex
from testkit.manifests import workload
from testkit.objects import HOSTNAME, ZONE, node, pod, spread, state_of


def random_cluster(chance):
    items = []
    for index in range(chance.randrange(8)):
        made = node(
            f"n{index}",
            cpu=chance.randint(1, 12),
            zone=chance.choice("abc"),
            labels={"disk": "ssd"} if chance.random() < 0.85 else {},
            taints=[{"key": "team", "effect": "NoSchedule"}] * (chance.random() < 0.1),
            cordoned=chance.random() < 0.1,
        )
        if chance.random() < 0.15:
            del made["metadata"]["labels"][ZONE]
        items += [made, *(pod(f"web-{index}x{each}", f"n{index}", side=None) for each in range(chance.randrange(3)))]
    return state_of(items)


def simulated(state, replica):
    pod_index = PodIndex(state, templates=[replica.pod])
    targets = place(Allocation.of(pod_index, NodeTable(state.nodes)), pod_index.template_shapes[0], [UNBOUND] * 50)
    return sum(target != NOWHERE for target in targets)


@pytest.mark.parametrize("seed", range(60))
def test_the_capacity_of_each_member_is_what_the_simulation_places(seed):
    chance = random.Random(seed)
    constraints = spread(
        "web", chance.choice([ZONE, HOSTNAME]), maxSkew=chance.randint(1, 3), minDomains=chance.choice([None, 2, 3])
    )
    documents = workload(
        "web", requests={"cpu": "2"}, nodeSelector={"disk": "ssd"}, topologySpreadConstraints=constraints
    )
    (declared,) = read_workloads(
        [WorkloadFile([Document(each, "shop.yaml") for each in documents])], members=None, adopt=()
    )
    replica = Replica(declared.short_key, declared.manifest)
    states = {member: random_cluster(chance) for member in ("east", "north", "south", "west")}
    sizes = {name: {each.name: amounts(each.status.allocatable) for each in states[name].nodes} for name in states}
    held = {name: [each.spec.node_name for each in state.pods] for name, state in states.items()}

    assert replica.spread
    assert CapacityTable(states, sizes).spare(replica, held) == {
        name: simulated(state, replica) for name, state in states.items()
    }
