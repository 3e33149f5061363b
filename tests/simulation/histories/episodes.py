"""Episodes: the things that happen to a cluster, each a few events. A history mixes several."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from random import Random

from tests.simulation.histories.clusters import CRITICAL, draw_workload
from tests.simulation.histories.model import ANY, Commit, DailyPeak, Event, Node, Workload


@dataclass
class Draft:
    random: Random
    nodes: tuple[Node, ...]
    workloads: list[Workload]
    commit: Commit
    events: list[Event] = field(default_factory=list)
    peak: DailyPeak | None = None
    seconds: float = 0
    """The least time that the history must last."""

    def add(self, at: float, action: str, **arguments: object) -> None:
        self.events.append(Event(round(at), action, arguments))
        self.seconds = max(self.seconds, at + arguments.get("seconds", 0))

    def add_sometime(self, action: str, **arguments: object) -> None:
        """Half of these come in the middle of a drain, which is seldom under way at a time picked by chance."""
        if self.random.random() < 0.5:
            self.add(self.time(), action, **arguments)
            return
        if "workload" in arguments:
            arguments["workload"] = ANY
        delay = self.random.choice([0, 0.5, 3, 15])
        self.events.append(Event(self.random.choice([0, 0, 60]), action, arguments, after_pod_write=delay))
        self.seconds = max(self.seconds, 120 + arguments.get("seconds", 0))

    def time(self) -> float:
        return self.random.choice([0, self.random.uniform(0, 120), self.random.uniform(200, 500)])

    def late(self) -> float:
        """A time by which the first loans have been made."""
        return self.random.uniform(330, 520)

    def workload(self) -> Workload:
        return self.random.choice([workload for workload in self.workloads if workload.is_online and workload.replicas])

    def filling(self, workload: Workload, share: float) -> int:
        """How many replicas take about this share of the cluster."""
        node = self.nodes[0]
        on_a_node = node.gpus // workload.gpus if workload.gpus else node.cpu // workload.cpu
        return min(max(round(on_a_node * len(self.nodes) * share), workload.replicas + 1), 12)


def scaling(draft: Draft) -> None:
    workload = draft.workload()
    replicas = draft.random.choice([0, 1, workload.replicas + 1, workload.replicas + 2])
    draft.add_sometime("scale", workload=workload.name, replicas=replicas)


def morning(draft: Draft) -> None:
    """Demand comes back in steps, until it needs the lent nodes."""
    workload = _large_workload(draft)
    at = draft.late()
    most = draft.filling(workload, draft.random.uniform(0.5, 0.9))
    steps = draft.random.choice([1, 1, 3])
    for step in range(1, steps + 1):
        draft.add(at + 45 * step, "scale", workload=workload.name, replicas=max(most * step // steps, 1))


def swing(draft: Draft) -> None:
    workload = _large_workload(draft)
    at = draft.late()
    high = draft.filling(workload, 0.3)
    for turn in range(draft.random.choice([4, 12])):
        draft.add(at + turn * 360, "scale", workload=workload.name, replicas=0 if turn % 2 else high)


def rollout(draft: Draft) -> None:
    workload = draft.workload()
    draft.add_sometime("roll_out", workload=workload.name, growth=draft.random.choice([1, 1, 2, 3]))


def wear(draft: Draft) -> None:
    """No cluster begins as its manifests say: pods have been resized, and some are unready."""
    for position, workload in enumerate(draft.workloads):
        if workload.is_online and draft.random.random() < 0.15:
            if not workload.zone and workload.replicas < len(draft.nodes) and draft.random.random() < 0.5:
                draft.workloads[position] = replace(workload, cpu=draft.nodes[0].cpu * 0.55)  # it asks for far too much
            draft.add(0, "resize", workload=workload.name, factor=0.1)
        if workload.is_online and draft.random.random() < 0.12:
            draft.add(0, "fail_probe", workload=workload.name, seconds=draft.random.choice([30, 200]))


def resize(draft: Draft) -> None:
    draft.add_sometime("resize", workload=draft.workload().name, factor=draft.random.choice([0.25, 1.5]))


def unready_pod(draft: Draft) -> None:
    seconds = draft.random.choice([30, 300, 600])
    draft.add_sometime("fail_probe", workload=draft.workload().name, seconds=seconds)


def broken_image(draft: Draft) -> None:
    seconds = draft.random.choice([200, 700, 700, 7500, 7500])
    draft.add_sometime("break_starts", workload=draft.workload().name, seconds=seconds)


def newcomer(draft: Draft) -> None:
    """A new workload arrives while nodes are lent. It may be one that no node will take."""
    random = draft.random
    workload = draw_workload(random, f"new{len(draft.workloads)}", draft.nodes, kind="StatefulSet")
    workload = replace(workload, is_ordered=False, volume="", budget=None, tolerates_tiers=True)
    large = {"cpu": draft.nodes[0].cpu - 1, "replicas": random.choice([2, len(draft.nodes) - 1])}
    oddities = [
        large,
        large | {"never_preempts": True},
        {"volume": "missing", "replicas": 1},
        {"is_refused_by_extender": True, "replicas": 1},
    ]
    workload = replace(workload, **random.choice(oddities))
    draft.workloads.append(replace(workload, replicas=0))
    at = draft.late() + 120
    draft.add(at, "scale", workload=workload.name, replicas=workload.replicas)
    if random.random() < 0.6:
        draft.add(at + 300, "delete_pod", workload=workload.name)


def add_on(draft: Draft) -> None:
    """A critical add-on that tolerates the taint of lent nodes, so that it runs wherever there is room."""
    name = f"addon{len(draft.workloads)}"
    size = draft.nodes[0].cpu * 0.3
    budget = ("minAvailable", 1)
    draft.workloads.append(
        Workload(name, "Deployment", 2, size, budget=budget, priority=CRITICAL, tolerates_lent_nodes=True)
    )
    morning(draft)


def backlog(draft: Draft) -> None:
    """Batch work with only the toleration queues for any room, and is ahead of the morning's pods in that queue."""
    _queue_batch_work(draft)
    first = draft.workloads[0]
    draft.add(325, "scale", workload=first.name, replicas=first.replicas + 1)
    morning(draft)


def pinned(draft: Draft) -> None:
    """A large pod needs one of the nodes that loans have filled. Something may go wrong while room is made for it."""
    random = draft.random
    name = f"pinned{len(draft.workloads)}"
    draft.workloads.append(Workload(name, "Deployment", 0, draft.nodes[0].cpu - 1, tolerates_tiers=True))
    if random.random() < 0.4:
        _queue_batch_work(draft)
    at = draft.late()
    draft.add(at, "pin", workload=name)
    draft.seconds += 200
    mishaps = [
        ("delete_pod", {"workload": name}),
        ("scale", {"workload": name, "replicas": 0}),
        ("kill", {"writes": random.choice([0, 1]), "seconds": random.choice([5, 60])}),
        ("roll_out", {"workload": ANY, "growth": 1}),
        ("fail_probe", {"workload": ANY, "seconds": 30}),
    ]
    if random.random() < 0.6:
        draft.events.append(Event(round(at), *random.choice(mishaps), after_pod_write=random.choice([0, 0.5, 3, 15])))


def _queue_batch_work(draft: Draft) -> None:
    name = f"queue{len(draft.workloads)}"
    size = draft.nodes[0].cpu * draft.random.choice([0.3, 0.6])
    stop_seconds = draft.random.choice([1, 25])
    draft.workloads.append(
        Workload(name, "Batch", 0, size, stop_seconds=stop_seconds, has_no_selector=True, tolerates_tiers=True)
    )
    draft.add(draft.random.choice([100, 320]), "scale", workload=name, replicas=3 * len(draft.nodes))


def new_node(draft: Draft) -> None:
    draft.add(draft.time(), "add_node", node=replace(draft.nodes[-1], name=f"added{len(draft.events)}"))


def plugin_rollout(draft: Draft) -> None:
    draft.add(draft.late(), "roll_out_plugin")
    draft.seconds += 300


def mid(draft: Draft) -> None:
    draft.commit = replace(draft.commit, has_mid=True)
    draft.workloads.append(Workload(f"mid{len(draft.workloads)}", "Mid", 3, cpu=1.5, priority=-5))
    draft.add(draft.late(), "command", arguments=("plan",))


def window(draft: Draft) -> None:
    minute = draft.random.choice([2, 3, 4, 9])
    opening = {"name": "rush", "timeZone": "UTC", "start": f"00:{minute:02}", "end": "00:20"}
    windows = [opening | {"minOnlineNodes": len(draft.nodes) - draft.random.choice([0, 0, 1])}]
    draft.commit = replace(draft.commit, rails=draft.commit.rails | {"windows": windows})
    draft.seconds = max(draft.seconds, minute * 60)


def daily_peak(draft: Draft) -> None:
    if draft.peak:
        return
    workload = _large_workload(draft)
    draft.peak = DailyPeak(
        workload.name, 0, draft.filling(workload, 0.5), at=draft.random.choice([180, 1500, 1500, 1500])
    )
    draft.commit = replace(draft.commit, has_prometheus=True)
    draft.add(draft.peak.at, "scale", workload=workload.name, replicas=draft.peak.replicas)
    if draft.random.random() < 0.6:
        _block_runs(draft, at=max(draft.peak.at - 600, 0), seconds=700)


def blocked_runs(draft: Draft) -> None:
    _block_runs(draft, at=draft.random.uniform(20, 450), seconds=draft.random.choice([120, 700]))


def edit(draft: Draft) -> None:
    if draft.random.random() < 0.4:
        draft.add(draft.time(), "rename_pool")
        return
    rails = draft.random.choice([{"minOnlineNodes": 3}, {"headroom": "30%"}, {"evictSoleReplicas": True}])
    draft.add_sometime("edit", rails=rails)


def slow_requests(draft: Draft) -> None:
    latency = draft.random.choice([0.5, 1.2, 5])
    draft.add(
        draft.random.choice([0, draft.time()]), "slow_down", latency=latency, seconds=draft.random.choice([300, 1100])
    )
    if draft.random.random() < 0.6:
        morning(draft)


def refused_requests(draft: Draft) -> None:
    random = draft.random
    refusal = random.choice(
        [
            {"status": 429, "retry_after": random.choice([2, 10]), "scope": random.choice(["all", "watches"])},
            {"status": 500, "scope": random.choice(["all", "writes", "pod writes"])},
            {"status": 500, "scope": random.choice(["writes", "pod writes"]), "is_carried_out": True},
        ]
    )
    draft.add_sometime("refuse", share=random.choice([0.3, 1]), seconds=random.choice([20, 120, 600]), **refusal)


def refused_object(draft: Draft) -> None:
    """A webhook that is down refuses one object for long, and the cluster goes on changing."""
    draft.add(0, "refuse", status=500, scope="the pool object", share=1, seconds=900)
    draft.add(draft.late() + 100, "add_node", node=replace(draft.nodes[-1], name=f"added{len(draft.events)}"))


def outage(draft: Draft) -> None:
    manner = draft.random.choice(["refused", "silent"])
    draft.add_sometime("cut_off", manner=manner, seconds=draft.random.choice([10, 60, 600]))


def kill(draft: Draft) -> None:
    random = draft.random
    seconds = random.choice([5, 60, 400])
    draft.add_sometime("kill", writes=random.choice([0, 0, 0, 1, 2, 3, 5, 8]), seconds=seconds)
    moment = draft.events[-1]
    if moment.after_pod_write is not None and seconds > 5:  # life goes on around what the kill has left
        aftermath = [
            ("scale", {"workload": ANY, "replicas": 0}),
            ("roll_out", {"workload": ANY, "growth": 1}),
            ("command", {"arguments": ("reclaim", "--all")}),
            ("command", {"arguments": ("drift",)}),
        ]
        for step, (action, arguments) in enumerate(random.sample(aftermath, 3), 1):
            draft.events.append(Event(moment.at, action, arguments, moment.after_pod_write + 16 * step))


def controls(draft: Draft) -> None:
    arguments = draft.random.choice([("pause",), ("reclaim", "--all")])
    draft.add_sometime("command", arguments=arguments)
    draft.add(draft.late() + 60, "command", arguments=("resume",))


def review(draft: Draft) -> None:
    draft.add(draft.time(), "command", arguments=draft.random.choice([("plan",), ("plan",), ("drift",)]))


def quiet(draft: Draft) -> None:
    draft.seconds = max(draft.seconds, 1000)


def _block_runs(draft: Draft, *, at: float, seconds: float) -> None:
    cause = draft.random.choice(["break_commit", "violate_policy", "hold_lock", "hold_lock"])
    draft.add(at, cause, seconds=seconds)
    if cause == "hold_lock":  # commits keep coming, so that there is something to apply
        draft.add(at + 1, "edit", rails={"reclaimGrace": "100s"})
        draft.add(at + seconds + draft.random.uniform(1, 60), "edit", rails={"reclaimGrace": "90s"})


def _large_workload(draft: Draft) -> Workload:
    """Add a Deployment with no replicas yet. A few of its pods fill a node."""
    node = draft.nodes[0]
    gpus = draft.random.choice([1, 2, 4]) if node.gpus else 0
    cpu = 1 if gpus else draft.random.choice([3, 5])
    workload = Workload(f"peak{len(draft.workloads)}", "Deployment", 0, cpu, gpus, tolerates_tiers=bool(node.tier))
    draft.workloads.append(workload)
    return workload


EPISODES: dict[Callable[[Draft], None], float] = {
    scaling: 6,
    morning: 7,
    swing: 1.5,
    rollout: 7,
    resize: 2,
    unready_pod: 6,
    broken_image: 3,
    newcomer: 6,
    add_on: 1.5,
    backlog: 3,
    pinned: 4,
    new_node: 3,
    plugin_rollout: 4,
    mid: 1.5,
    window: 2,
    daily_peak: 2.5,
    blocked_runs: 3,
    edit: 3,
    slow_requests: 4,
    refused_requests: 5,
    refused_object: 1,
    outage: 3,
    kill: 7,
    controls: 3,
    review: 6,
    quiet: 1,
}
"""Each with its weight."""
