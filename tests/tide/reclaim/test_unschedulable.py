"""Pods that the scheduler refuses although the planner has a place for them."""

from datetime import timedelta

import pytest

from slackwater.kube.pods import SAFE_TO_EVICT
from testkit.objects import NO_EXECUTE, NOW, RECLAIMED_TAINT, ZONE, ago, anchor, node, pod, refused, with_status
from testkit.tide import applied, held, moves, plan

ROOMY = [node("keep", "online"), anchor("keep")]
MESSAGE = "0/3 nodes are available: 1 cannot allocate all claims."


def lent(count, *, busy=True):
    names = [f"n{number:02}" for number in range(count)]
    return [node(name, "offline") for name in names] + [
        pod(f"job-{name}", name, side="offline") for name in names
    ] * busy


def rounds(items, count, *, helps=None, **rails):
    """Each plan, 45 s apart, and the nodes lent after it. The pod is bound once the node that `helps` is back."""
    for number in range(count):
        now = NOW + timedelta(seconds=45 * number)
        planned = plan(items, now=now, **{"cooldown": 600} | rails)
        items = applied(items, planned, now=now)
        if helps and planned.nodes[helps] == "online":
            items = [each for each in items if each["metadata"]["name"] != "odd-1"] + [pod("odd-1", helps, owner=None)]
        yield planned, [name for name, role in planned.nodes.items() if role == "offline"]


def reclaims(planned):
    return [name for name, role in moves(planned).items() if role == "online"]


def loans(planned):
    return [name for name, role in moves(planned).items() if role == "offline"]


def test_the_scheduler_gets_30_seconds():
    items = [*ROOMY, *lent(2), node("idle", "online")]
    early, late = (plan([*items, refused("odd-1", seconds=seconds)]) for seconds in (29, 30))

    assert moves(early) == {"idle": "offline"}
    assert moves(late) == {"n00": "online"}
    assert "the scheduler has refused shop/odd-1" in held(late)["idle"]


def test_the_cheapest_node_that_passes_the_known_filters_is_tried_first():
    items = [*ROOMY, *lent(2), node("small", "offline", cpu=1), node("z", "offline")]

    assert moves(plan([*items, refused("odd-1", seconds=60, cpu=2)])) == {"z": "online"}


@pytest.mark.parametrize(
    ("reason", "tried"),
    [('could not find ResourceClaim "shop/gpu".', []), ("1 cannot allocate all claims.", ["n00"])],
)
def test_no_node_is_tried_for_a_pod_that_the_scheduler_refuses_without_looking_at_any(reason, tried):
    waiting = refused("odd-1", seconds=60, message=f"0/3 nodes are available: {reason}")

    assert reclaims(plan([*ROOMY, *lent(2), waiting])) == tried


def test_a_reclaimed_node_gets_its_time_before_the_next_is_tried():
    items = [*ROOMY, *lent(6), refused("odd-1", seconds=60)]
    after = applied(items, plan(items))

    assert not plan(after, now=NOW + timedelta(seconds=39)).moves
    assert len(reclaims(plan(after, now=NOW + timedelta(seconds=40)))) == 2


@pytest.mark.parametrize(("helps", "busy"), [("n00", True), ("n05", True), ("n11", False)])
def test_the_node_that_the_pod_needs_is_found_and_kept(helps, busy):
    *_, (last, still_lent) = rounds([*ROOMY, *lent(12, busy=busy), refused("odd-1", seconds=60)], 6, helps=helps)

    assert last.nodes[helps] == "online"
    assert len(still_lent) == 11


@pytest.mark.parametrize(("size", "steps"), [(1, [1]), (2, [1]), (6, [1, 2]), (12, [1, 2, 3]), (40, [1, 2, 4, 8])])
def test_a_hopeless_pod_neither_empties_the_pool_nor_freezes_it(size, steps):
    items = [*ROOMY, *lent(size), node("idle", "online"), refused("odd-1", seconds=60)]
    history = list(rounds(items, 22))
    tried = [name for planned, _ in history for name in reclaims(planned)]

    assert [len(reclaims(planned)) for planned, _ in history if reclaims(planned)] == steps
    assert len(tried) == len(set(tried))
    assert min(len(still_lent) for _, still_lent in history) >= size // 2
    assert len(history[-1][1]) == size + 1


def test_a_new_pod_is_not_denied_the_nodes_that_an_earlier_one_tried():
    items = [*ROOMY, *lent(1, busy=False)]
    for number in range(2):
        now = NOW + timedelta(minutes=number)
        items = applied(items, plan([*items, refused("odd-1", seconds=60)], now=now), now=now)

    assert reclaims(plan([*items, refused("odd-2", seconds=-3600)], now=NOW + timedelta(hours=2))) == ["n00"]


class TestTrialsThatEndWork:
    """Batch work fills each node again as soon as it is lent."""

    def setup_method(self):
        self.items = [*ROOMY, *lent(8)]
        self.seconds = 0

    def wait(self, name, *, after=0, helps=None, **options):
        """A new pod waits for ten plans. Return the nodes whose work is ended."""
        self.seconds += after
        waiting = [refused(name, seconds=-self.seconds, **options)]
        ended = []
        for _ in range(10):
            self.seconds += 45
            now = NOW + timedelta(seconds=self.seconds)
            planned = plan([*self.items, *waiting], now=now)
            ended += [move.node for move in planned.moves if move.to_role == "online" and move.evicts]
            self.items = applied(self.items, planned, now=now)
            self.items += [pod(f"job-{node}", node, side="offline") for node in loans(planned)]
            if planned.nodes.get(helps) == "online":
                waiting = [pod(name, helps, annotations={SAFE_TO_EVICT: "false"}, **options)]
        return ended

    @pytest.mark.parametrize("hours", [0, 2, 24, 7 * 24])
    @pytest.mark.parametrize(
        ("first", "second", "owner"),
        [
            ("odd-1", "odd-2", "ReplicaSet"),
            ("db-0", "db-0", "StatefulSet"),
            ("report-29000000-x", "report-29001440-y", "Job"),
            ("task-a", "other-b", None),
        ],
    )
    def test_do_not_start_again_for_the_workloads_next_pod(self, first, second, owner, hours):
        assert len(self.wait(first, owner=owner)) == 4
        assert self.wait(second, owner=owner, after=hours * 3600) == []

    def test_reach_the_same_half_for_all_workloads_of_a_day(self):
        first = self.wait("odd-1")

        assert self.wait("second-1") == []
        assert sorted(self.wait("third-1", after=3600)) == sorted(first)

    def test_are_forgotten_in_the_end(self):
        self.wait("odd-1")

        assert len(self.wait("odd-2", after=9 * 86400)) == 4

    def test_go_straight_to_the_node_that_helped_before(self):
        assert self.wait("odd-1", helps="n03") == ["n00", "n01", "n02", "n03"]
        evening = NOW + timedelta(hours=12)
        self.items = applied(self.items, plan(self.items, now=evening), now=evening)
        self.items.append(pod("job-n03", "n03", side="offline"))

        assert self.wait("odd-2", helps="n03", after=86400) == ["n03"]

    def test_of_two_workloads_in_one_plan_share_the_half(self):
        self.items = [*ROOMY, node("a", "offline", zone="x"), node("b", "offline", zone="y")]
        self.items += [pod(f"job-{name}", name, side="offline") for name in "ab"]
        self.items += [node(f"keep-{zone}", "online", zone=zone) for zone in "xy"]
        waiting = [refused(f"{zone}-1", seconds=60, nodeSelector={ZONE: zone}) for zone in "xy"]

        assert len(reclaims(plan([*self.items, *waiting]))) == 1


class TestALongWait:
    def test_is_reported_with_the_schedulers_message(self):
        (waiting,) = plan([*ROOMY, *lent(2), refused("odd-1", seconds=300, message=MESSAGE)]).waiting

        assert (waiting.pods, waiting.message) == (("shop/odd-1",), MESSAGE)

    def test_is_not_ours_while_it_is_short_or_if_no_lent_node_could_take_the_pod(self):
        assert not plan(
            [*ROOMY, *lent(2), refused("odd-1", seconds=299), refused("huge-1", seconds=900, cpu=99)]
        ).waiting

    def test_is_ours_beside_the_offline_reserve_or_a_taint_that_the_manifest_names(self):
        waiting = refused("web-1", seconds=600)

        assert plan([node("n1", "reserve-offline"), waiting], offline=1).waiting
        assert plan([node("n1", "online", taints=[RECLAIMED_TAINT]), waiting], keys=NO_EXECUTE).waiting

    def test_is_ours_behind_an_offline_pod_that_does_not_stop(self):
        stuck = pod("job-1", "n1", side="offline", cpu=8, terminating=-600)

        planned = plan([node("n1", "online"), stuck, refused("web-1", seconds=600, cpu=4)])

        assert planned.waiting[0].pods == ("shop/web-1",)
        assert any("held by" in warning and "job-1" in warning for warning in planned.warnings)

    def test_shows_in_every_report_and_is_drift(self, offline):
        offline.declare(offline=1)
        offline.snapshot([node("n1", "reserve-offline"), refused("web-1", seconds=600, message=MESSAGE)])

        for form in ("text", "json", "markdown", "html"):
            assert MESSAGE in offline.on_snapshot("plan", "--format", form).out
        drift = offline.on_snapshot("drift", "--format", "json")
        assert (drift.code, MESSAGE in drift.json["waiting"][0]) == (2, True)


def test_a_trial_whose_run_was_killed_before_it_ended_the_work_is_taken_up_again():
    old = [with_status(item, startTime=ago(3600)) if item["kind"] == "Pod" else item for item in lent(2)]
    items = [*ROOMY, *old, refused("odd-1", seconds=60)]
    survivor = next(item for item in old if item["metadata"]["name"] == "job-n00")
    after = [item for item in applied(items, plan(items)) if item["metadata"]["name"] != "job-n00"]

    (step,) = plan([*after, survivor], now=NOW + timedelta(seconds=60)).goal.pending

    assert (step.node, step.victims) == ("n00", (survivor["metadata"]["namespace"] + "/job-n00",))


def test_a_killed_trial_that_has_helped_all_the_same_does_not_use_up_the_others():
    old = [with_status(item, startTime=ago(3600)) if item["kind"] == "Pod" else item for item in lent(3)]
    items = [*ROOMY, *old, refused("odd-1", seconds=60)]
    survivor = next(item for item in old if item["metadata"]["name"] == "job-n00")
    bound = with_status(pod("odd-2", "n00"), startTime=ago(-1))

    planned = plan([*applied(items, plan(items)), survivor, bound], now=NOW + timedelta(seconds=60))

    assert [step.node for step in planned.goal.pending if step.victims] == ["n01"]


def test_a_trial_that_helps_one_pod_makes_up_for_one_that_helps_none():
    items = [*ROOMY, *lent(3), refused("odd-1", seconds=60)]
    items = [*applied(items, plan(items, cooldown=600)), pod("odd-2", "n00")]
    later = NOW + timedelta(seconds=60)
    items = applied(items, plan(items, now=later, cooldown=600), now=later)

    planned = plan(items, now=later + timedelta(seconds=60), cooldown=600)

    assert [step.node for step in planned.goal.pending if step.victims] == ["n02"]


@pytest.mark.parametrize(("selected", "reclaimed"), [("keep", []), ("n02", ["n02"])])
def test_a_pod_whose_volume_is_being_made_needs_only_the_node_that_it_is_made_for(selected, reclaimed):
    metadata = {"name": "data", "namespace": "shop", "annotations": {"volume.kubernetes.io/selected-node": selected}}
    storage = [
        {"kind": "PersistentVolumeClaim", "metadata": metadata, "spec": {"storageClassName": "slow"}},
        {"kind": "StorageClass", "metadata": {"name": "slow"}, "volumeBindingMode": "WaitForFirstConsumer"},
    ]
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]

    planned = plan([*ROOMY, *lent(4), *storage, refused("db-0", seconds=100, volumes=volumes)])

    assert [move.node for move in planned.moves] == reclaimed
