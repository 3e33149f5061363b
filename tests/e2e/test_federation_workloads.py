"""Whose a Deployment is, moves between members, and outages, through `pulumi up`. Each test has its own stack."""

import json
import re

import pytest
from msgspec.structs import replace

from slackwater.federation.model.inventory import INVENTORY, inventory_in, inventory_lease
from slackwater.federation.model.kinds import AUTOSCALERS, FEDERATED_CLUSTERS
from slackwater.federation.model.marks import WORKLOAD_MARK
from slackwater.kube.kinds import LEASES, OUR_NAMESPACE
from slackwater.kube.nodes import NODES
from slackwater.kube.objects import NAMESPACES
from slackwater.kube.workloads import DEPLOYMENTS
from slackwater.sandbox import Cluster, Host, Sandbox, node
from testkit.manifests import autoscaler, deployment, placed, workload
from testkit.project import Project, eventually

MEMBERS = ("east", "west")
EVEN = placed(east=1, west=1)
SECRET = "hunter2-hunter2"


@pytest.fixture(scope="module")
def sandbox():
    with Sandbox([Cluster(member, nodes=[node(f"{member}-1", cpu="64")]) for member in MEMBERS]) as running:
        yield running


class Shop(Project):
    """A stack whose workloads are in a namespace of the same name."""

    def __init__(self, path, sandbox, name):
        super().__init__(path, sandbox, stack=name)

    def declare(self, *, members=MEMBERS, adopt=(), **workloads):
        """Each workload is its replicas, its policy's spec and, perhaps, further options."""
        documents = [
            document
            for name, (replicas, rules, *options) in workloads.items()
            for document in workload(name, replicas, namespace=self.stack, rules=rules, **dict(*options))
        ]
        self.write("shop.yaml", documents or "# nothing")
        fleet = {"clusters": {member: {} for member in members}, "workloads": ["shop.yaml"]}
        self.write("fleet.yaml", fleet | {"adopt": [f"{self.stack}/{name}" for name in adopt]})

    def path_of(self, name):
        return DEPLOYMENTS.path(name, namespace=self.stack)

    def live(self, member, name):
        return self.sandbox.client(member).get(DEPLOYMENTS, name, namespace=self.stack)

    def split(self, name, members=MEMBERS):
        return {member: live.spec.replicas for member in members if (live := self.live(member, name))}

    def available(self, member, name):
        return self.live(member, name).status.available_replicas

    def by_hand(self, member, method, path, body):
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        self.sandbox.client(member).request(
            method, path, query={"fieldManager": "someone"}, body=body, content_type=kind
        )

    def create_by_hand(self, member, name, replicas, **labels):
        if not self.sandbox.client(member).get(NAMESPACES, self.stack):
            self.by_hand(member, "POST", NAMESPACES.path(), {"metadata": {"name": self.stack}})
        manifest = deployment(name, replicas, namespace=self.stack, image="theirs:1")
        manifest["metadata"]["labels"] = labels
        self.by_hand(member, "POST", self.path_of(""), manifest)

    def inventory(self, member):
        return inventory_in(
            self.sandbox.client(member).get(LEASES, inventory_lease(self.stack), namespace=OUR_NAMESPACE)
        )

    def recorded_splits(self):
        return [key for inventory in filter(None, map(self.inventory, MEMBERS)) for key in inventory.splits]


def image_of(live):
    return live.spec.template.spec.containers[0].image


def test_hand_edits_are_repaired_but_an_autoscalers_count_is_kept(tmp_path, sandbox):
    shop = Shop(tmp_path, sandbox, "edits")
    declared = {"gone": (4, EVEN), "edited": (4, EVEN, {"env": {"TOKEN": SECRET}}), "elastic": (4, EVEN)}
    shop.declare(**declared)
    shop.up()
    only_up = autoscaler("elastic", namespace="edits")
    only_up["spec"]["behavior"] = {"scaleDown": {"selectPolicy": "Disabled"}}
    shop.by_hand("east", "POST", AUTOSCALERS.path(namespace="edits"), only_up)
    shop.by_hand("east", "PATCH", shop.path_of("elastic"), {"spec": {"replicas": 7}})
    assert not shop.plan()["changed"]

    sandbox.client("west").delete(shop.path_of("gone"))
    container = {"name": "main", "image": "web:hotfix", "env": [{"name": "TOKEN", "value": "another-secret"}]}
    shop.by_hand("east", "PATCH", shop.path_of("edited"), {"spec": {"template": {"spec": {"containers": [container]}}}})
    shop.by_hand("west", "PATCH", shop.path_of("edited"), {"spec": {"replicas": 9}})
    shop.declare(**declared | {"elastic": (4, EVEN, {"image": "web:2"})})
    planned = shop.plan()
    changes = planned["workloads"]["edits/edited"]["changes"]
    assert [(each["name"], each["field"], each["old"], each["manager"]) for each in changes] == [
        ("east", "spec.template.spec.containers[main].env[TOKEN].value", "(another value)", "someone"),
        ("east", "spec.template.spec.containers[main].image", "web:hotfix", "someone"),
        ("west", "replicas", "9", "someone"),
    ]

    output = shop.up().output
    assert shop.split("gone") == shop.split("edited") == {"east": 2, "west": 2}
    assert image_of(shop.live("east", "edited")) == "web:1"
    assert shop.split("elastic") == {"east": 7, "west": 2}
    assert image_of(shop.live("east", "elastic")) == "web:2"
    assert not shop.plan()["changed"]
    assert SECRET not in json.dumps([planned, shop.state(), output])


def test_someone_elses_deployment_is_neither_taken_nor_deleted_and_an_adopted_one_is_released(tmp_path, sandbox):
    shop = Shop(tmp_path, sandbox, "owners")
    shop.create_by_hand("east", "theirs", 1)
    shop.create_by_hand("east", "flux", 1, **{"kustomize.toolkit.fluxcd.io/name": "apps"})
    shop.create_by_hand("east", "legacy", 3)
    declared = dict.fromkeys(("theirs", "flux", "legacy"), (4, EVEN))
    shop.declare(
        **declared, ours=(1, placed(west=1)), rejected=(2, EVEN, {"dnsPolicy": "No"}), adopt=["flux", "legacy"]
    )
    run = shop.up(check=False)
    assert run.returncode
    assert all(words in run.output for words in ("someone else's", "managed by Flux", "dnsPolicy"))
    assert shop.split("theirs") == shop.split("flux") == {"east": 1}
    assert image_of(shop.live("east", "theirs")) == image_of(shop.live("east", "flux")) == "theirs:1"
    assert (shop.split("legacy"), image_of(shop.live("east", "legacy"))) == ({"east": 3, "west": 1}, "web:1")
    assert (shop.split("ours"), shop.recorded_splits()) == ({"west": 1}, ["Deployment owners/ours"])

    shop.declare()
    shop.up()
    assert shop.split("theirs") == shop.split("flux") == {"east": 1}
    assert shop.split("legacy") == {"east": 3}
    assert WORKLOAD_MARK not in shop.live("east", "legacy").metadata.annotations
    assert (shop.split("ours"), shop.recorded_splits()) == ({}, [])
    assert sandbox.client("west").get(NAMESPACES, "owners").metadata.deletion_timestamp is None


def test_a_deployment_made_by_an_update_that_failed_elsewhere_is_still_deleted_with_its_workload(tmp_path, sandbox):
    shop = Shop(tmp_path, sandbox, "partial")
    shop.declare(members=["east"], web=(2, {}))
    shop.up()
    # East refuses what west takes as new.
    shop.by_hand("east", "PATCH", shop.path_of("web"), {"metadata": {"finalizers": ["example.com/hold"]}})
    sandbox.client("east").delete(shop.path_of("web"))
    shop.declare(web=(4, EVEN, {"image": "web:2"}))
    assert "it is being deleted" in shop.up(check=False).output
    assert shop.split("web") == {"east": 2, "west": 2}

    sandbox.client("east").merge_patch(shop.path_of("web"), {"metadata": {"finalizers": None}})
    shop.declare()
    shop.up()
    assert shop.split("web") == {}


def test_a_source_shrinks_only_as_the_destinations_replicas_become_available(tmp_path, sandbox):
    shop = Shop(tmp_path, sandbox, "moves")
    moving = {"reschedulePolicy": {"replicaRescheduling": {"avoidDisruption": False}}}
    big = {"requests": {"cpu": "20"}}
    shop.declare(web=(4, placed(east=1)), half=(4, placed(east=1) | moving))
    shop.up()
    shop.by_hand("west", "PATCH", NODES.path("west-1"), {"spec": {"unschedulable": True}})
    try:
        shop.declare(web=(4, placed(west=1), big), half=(4, placed(east={"maxReplicas": 2}, west=None) | moving))
        assert "east stays at 4 replicas" in shop.up().output
        assert (shop.split("web"), shop.split("half")) == ({"east": 4, "west": 4}, {"east": 4, "west": 2})
        assert shop.available("east", "web") == shop.available("east", "half") == 4
        assert not shop.plan()["changed"]
    finally:
        shop.by_hand("west", "PATCH", NODES.path("west-1"), {"spec": {"unschedulable": False}})

    # West has room for three of the four big pods.
    eventually(lambda: (shop.available("west", "web"), shop.available("west", "half")) == (3, 2))
    shop.up()
    assert (shop.split("web"), shop.split("half")) == ({"east": 1, "west": 4}, {"east": 2, "west": 2})

    # East's inventory still names west once fleet.yaml drops it.
    shop.declare(members=["east"], web=(4, {}), half=(4, moving))
    shop.up()
    if shop.live("west", "web") or shop.live("west", "half"):  # a busy machine outlasts the writer's short wait
        eventually(lambda: shop.available("east", "web") == shop.available("east", "half") == 4)
        shop.up()
    assert shop.split("web") == shop.split("half") == {"east": 4}
    assert shop.recorded_splits() == []
    shop.preview("--expect-no-changes")


def test_new_weights_move_nothing_until_a_rebalance(tmp_path, sandbox):
    shop = Shop(tmp_path, sandbox, "weights")
    shop.declare(web=(4, EVEN))
    shop.up()
    shop.declare(web=(4, placed(east=3, west=1)))
    shop.up()
    assert shop.split("web") == {"east": 2, "west": 2}

    shop.slackwater("apply", "--rebalance", "--yes")

    assert shop.split("web")["east"] == 3
    eventually(lambda: shop.available("east", "web") == 3)
    shop.up()  # a busy machine outlasts the writer's short wait
    assert shop.split("web") == {"east": 3, "west": 1}
    shop.preview("--expect-no-changes")


def test_with_the_host_down_the_members_still_get_their_replicas(tmp_path):
    clusters = [Cluster("east", nodes=[node("e1")])]
    with Sandbox(clusters, host=Host("hub", {"east": "east"})) as sandbox:
        fleet = {
            "host": {"context": "hub"},
            "clusters": {"east": {"labels": {"tier": "gold"}}},
            "workloads": ["shop.yaml"],
        }
        shop = Shop(tmp_path, sandbox, "hostless")
        shop.declare(web=(2, {}))
        shop.write("fleet.yaml", fleet)
        shop.up()
        recorded = {each["urn"] for each in shop.state()["resources"]}
        sandbox.stop_api_server("hub")
        shop.declare(web=(3, {}))
        shop.write("fleet.yaml", fleet)

        output = shop.pulumi("up", "--yes").output

        assert re.search("warning: .*host.* unreachable", output), output
        assert shop.split("web", ["east"]) == {"east": 3}
        assert {each["urn"] for each in shop.state()["resources"]} == recorded
        sandbox.start_api_server("hub")
        shop.up()
        assert sandbox.client("hub").get(FEDERATED_CLUSTERS, "east").metadata.labels["tier"] == "gold"


def test_a_member_that_is_down_loses_nothing_and_catches_up(tmp_path, sandbox):
    shop = Shop(tmp_path, sandbox, "outage")
    west_first = placed(east=1, west=1000)
    # With the others' image, `retired` would be taken for a former name of theirs, and wait for west.
    unchanged = {"single": (2, west_first), "blind": (2, west_first), "retired": (2, EVEN, {"image": "old:1"})}
    shop.declare(web=(4, EVEN), **unchanged)
    shop.up()
    inventory = shop.inventory("east")
    lost = replace(inventory, splits={key: split for key, split in inventory.splits.items() if "blind" not in key})
    lease = LEASES.path(inventory_lease("outage"), namespace=OUR_NAMESPACE)
    sandbox.client("east").merge_patch(lease, {"metadata": {"annotations": {INVENTORY: lost.encode()}}})

    sandbox.stop_api_server("west")
    try:
        shop.declare(web=(6, EVEN, {"image": "web:2"}), **unchanged)
        output = shop.up(check=False).output
        assert "west is unreachable" in output
        assert "no reachable member knows that" in output
        assert (shop.split("web", ["east"]), image_of(shop.live("east", "web"))) == ({"east": 4}, "web:2")
        assert shop.split("single", ["east"]) == shop.split("blind", ["east"]) == {}

        shop.declare(web=(6, EVEN, {"image": "web:2"}), single=(2, west_first))
        shop.up()
        (applications,) = (each["outputs"] for each in shop.state()["resources"] if "Applications" in each["type"])
        kept = {key: json.loads(goal)["members"] for key, goal in applications["objects"].items()}
        assert kept == {
            "Deployment outage/web": ["east", "west"],
            **{f"Deployment outage/{name}": ["west"] for name in ("single", "blind", "retired")},
        }
    finally:
        sandbox.start_api_server("west")

    assert image_of(shop.live("west", "web")) == "web:1"
    shop.up()
    assert (shop.split("web"), image_of(shop.live("west", "web"))) == ({"east": 4, "west": 2}, "web:2")
    assert (shop.split("single"), shop.split("retired"), shop.split("blind")) == ({"west": 2}, {}, {})
    assert not shop.plan()["changed"]


@pytest.mark.parametrize("how", [["apply"], ["apply", "--server-side", "--field-manager=helm"], ["create"]])
def test_an_adopted_deployment_keeps_its_count_and_loses_the_fields_that_leave_git(tmp_path, sandbox, how):
    def declare(**options):
        shop.declare(members=["east"], adopt=["web"])
        manifest, rules = workload("web", namespace=shop.stack, **options)
        del manifest["spec"]["replicas"]
        shop.write("shop.yaml", [manifest, rules])

    def live():
        return sandbox.client("east").get_json(shop.path_of("web"))

    shop = Shop(tmp_path, sandbox, f"fields-{how[0]}-{len(how)}")
    theirs = deployment(
        "web", 12, namespace=shop.stack, env={"A": "1", "B": "2", "STALE": "3"}, nodeSelector={"a": "b"}
    )
    shop.kubectl("east", "create", "namespace", shop.stack)
    shop.kubectl("east", *how, "-f", "-", input=json.dumps(theirs))
    shop.kubectl("east", "-n", shop.stack, "set", "env", "deploy/web", "C=4")
    shop.by_hand("east", "PATCH", shop.path_of("web"), {"metadata": {"annotations": {"someone": "else's"}}})
    declare(env={"A": "1", "B": "2", "C": "4"}, nodeSelector={"a": "b"})

    assert "as with spec.template.spec.containers[main].env[STALE]\n" in shop.slackwater("plan", "--no-preview").stdout
    shop.up()
    declare(env={"A": "1"})
    shop.up()

    pod = live()["spec"]["template"]["spec"]
    assert (pod["containers"][0]["env"], pod.get("nodeSelector")) == ([{"name": "A", "value": "1"}], None)
    assert (live()["spec"]["replicas"], live()["metadata"]["annotations"]["someone"]) == (12, "else's")
    shop.kubectl("east", "-n", shop.stack, "scale", "deploy/web", "--replicas=5")
    assert shop.slackwater("drift").returncode == 0
    shop.up()
    assert shop.split("web") == {"east": 5}
    shop.preview("--expect-no-changes")
