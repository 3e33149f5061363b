"""The episodes that a history mixes. Each adds a few events that belong together, and they overlap freely."""

from dataclasses import dataclass, field, replace
from random import Random

from tests.simulation.applications.histories.model import CLUSTERS, HOST, Application
from tests.simulation.applications.histories.project import BREAKAGES
from tests.simulation.applications.histories.stacks import draw_application, draw_placement
from tests.simulation.cluster.store import plural_of
from tests.simulation.histories.model import Event

_FIRST_EDIT = 30
_LAST_EDIT = 200


@dataclass
class Draft:
    random: Random
    members: tuple[str, ...]
    applications: list[Application]
    has_host: bool = False
    events: list[Event] = field(default_factory=list)
    seconds: float = 0
    """When the last trouble ends."""

    def add(self, at: float, action: str, **arguments: object) -> None:
        self.events.append(Event(max(round(at, 1), 0), action, arguments))
        self.seconds = max(self.seconds, at + arguments.get("seconds", 0), at + arguments.get("missing_for", 0))

    def time(self) -> float:
        return self.random.uniform(_FIRST_EDIT, _LAST_EDIT)

    def duration(self) -> int:
        return self.random.choice([20, 70, 130])

    def member(self) -> str:
        return self.random.choice(self.members)

    def application(self, *parts: str, **fields: object) -> Application:
        """Pick one, and give it what the episode is about."""
        index = self.random.randrange(len(self.applications))
        old = self.applications[index]
        self.applications[index] = replace(old, parts=tuple(dict.fromkeys([*old.parts, *parts])), **fields)
        return self.applications[index]

    def chance(self, share: float) -> bool:
        return self.random.random() < share


def wear(draft: Draft) -> None:
    """Every autoscaler has some load."""
    for application in draft.applications:
        for cluster in CLUSTERS if application.shape == "autoscaled" else ():
            if draft.chance(0.6):
                draft.add(0, "load", workload=application.name, cluster=cluster, replicas=draft.random.randint(3, 6))


def _hindrance(draft: Draft, at: float) -> None:
    """Often something goes wrong just as an edit is applied."""
    random = draft.random
    cluster = draft.member()
    match random.choice(["", "", "", "kill", "kill", "starts", "outage", "host", "denial", "errors", "revert"]):
        case "kill":
            draft.add(at, "kill", writes=random.randint(1, 8), seconds=random.choice([1, 30, 90]))
        case "starts":
            draft.add(at - 1, "break_starts", cluster=cluster, seconds=draft.duration() + 60)
        case "outage":
            draft.add(at + random.uniform(-20, 70), "cut_off", cluster=cluster, manner="refused", seconds=100)
        case "host":
            draft.has_host = True
            draft.add(at - 5, "cut_off", cluster=HOST, manner="refused", seconds=draft.duration() + 60)
        case "denial":
            plural = random.choice(["configmaps", "configmaps", "secrets", "deployments", "services", "leases"])
            draft.add(at - 1, "deny", cluster=cluster, plural=plural, seconds=draft.duration() + 60)
        case "errors":
            refusal = {"status": 500, "scope": "writes", "share": random.choice([0.5, 1])}
            draft.add(at, "refuse", cluster=cluster, seconds=100, is_carried_out=draft.chance(0.5), **refusal)
        case "revert":
            draft.add(at + draft.duration(), "revert")


def release(draft: Draft) -> None:
    at = draft.time()
    name = draft.application().name
    raised = draft.random.choice([("image",), ("image", "settings"), ("image", "settings", "secret", "job")])
    draft.add(at, "release", workload=name, raises=raised)
    _hindrance(draft, at)


def release_with_hooks(draft: Draft) -> None:
    at = draft.time()
    name = draft.application(hook_seconds=draft.random.choice([2, 20])).name
    for _ in range(draft.random.choice([1, 2])):
        draft.add(at, "release", workload=name, raises=("image", "settings"))
        _hindrance(draft, at)
        at += draft.duration()


def release_beside_controllers(draft: Draft) -> None:
    at = draft.time()
    name = draft.application(draft.random.choice(["Service", "APIService"])).name
    draft.add(at - 10, "let_controllers_write", workload=name)
    draft.add(at, "release", workload=name, raises=("image", "settings"))


def denied_release(draft: Draft) -> None:
    at = draft.time()
    kind = draft.random.choice(["ConfigMap", "Secret", "Service"])
    draft.add(at - 1, "deny", cluster=draft.member(), plural=plural_of(kind), seconds=draft.duration() + 60)
    draft.add(at, "release", workload=draft.application(kind).name, raises=("image", "settings", "secret"))


def flawed_release(draft: Draft) -> None:
    at = draft.time()
    application = draft.application()
    flaws = ["bad image", "selector", *sorted({"Secret", "Service"} & set(application.parts))]
    flaw = draft.random.choice(flaws + ["failed migration"] * (2 if application.hook_seconds else 0))
    if flaw == "selector":
        draft.add(at, "change_selector", workload=application.name, seconds=draft.duration() + 60)
    elif flaw == "bad image" and application.kind == "Deployment":
        draft.add(at, "spoil", workload=application.name, flaw=flaw, seconds=230)
        draft.add(at + 220, "drift")
    elif flaw != "bad image":
        draft.add(at, "spoil", workload=application.name, flaw=flaw, seconds=draft.duration() + 60)


def reshape(draft: Draft) -> None:
    at = draft.time()
    application = draft.application()
    fields = {"recreates": True}
    if application.shape != "singleton" and draft.chance(0.7):
        fields = {"replicas": draft.random.randint(1, 6 if application.is_divided else 2)}
    draft.add(at, "edit", workload=application.name, **fields)
    _hindrance(draft, at)


def move(draft: Draft) -> None:
    at = draft.time()
    application = draft.application()
    for _ in range(draft.random.choice([1, 1, 2])):
        draft.add(at, "edit", workload=application.name, placement=draw_placement(draft.random, draft.members))
        _hindrance(draft, at)
        at += draft.duration()


def rename(draft: Draft) -> None:
    at = draft.time()
    application = draft.application()
    fields = draft.random.choice([{"release": f"{application.name}-new"}, {"namespace": "store"}])
    if draft.chance(0.25):
        draft.add(at, "spoil", workload=application.name, flaw=application.kind, seconds=130, **fields)
        return
    draft.add(at, "edit", workload=application.name, **fields)
    _hindrance(draft, at)


def removal(draft: Draft) -> None:
    at = draft.time()
    name = draft.application(*draft.random.choice([(), ("Secret",), ("Database",)])).name
    if draft.chance(0.4):
        draft.add(at - 10, "borrow_secret", workload=name)
    if draft.chance(0.25):
        draft.add(at, "remove_all")
    else:
        draft.add(at, "remove", workload=name)
    _hindrance(draft, at)


def addition(draft: Draft) -> None:
    at = draft.time()
    name = f"extra{len(draft.events)}"
    draft.add(at, "add", application=draw_application(draft.random, name, draft.members, is_first_commit=False))
    _hindrance(draft, at)


def stale_checkout(draft: Draft) -> None:
    """Someone applies a commit that the watcher cannot fetch."""
    at = draft.time()
    draft.add(at, "stop_fetching", seconds=160)
    application = draw_application(draft.random, f"extra{len(draft.events)}", draft.members, is_first_commit=False)
    draft.add(at + 1, "add", application=application)
    if draft.chance(0.5):
        draft.add(at + 1, "release", workload=draft.application().name, raises=("image",))
    draft.add(at + 5, "apply")


def broken_commit(draft: Draft) -> None:
    breakage = draft.random.choice(BREAKAGES)
    name = draft.application(*["Secret"] * (breakage in ("stringdata", "tag in a Secret"))).name
    draft.add(draft.time(), "break_commit", breakage=breakage, workload=name, seconds=draft.duration() + 60)


def membership(draft: Draft) -> None:
    at = draft.time()
    match draft.random.choice(["rename", "rename", "add", "remove", "replace"]):
        case "rename":
            fields = {"with_context": draft.chance(0.6), "missing_for": draft.random.choice([0, 0, 130])}
            draft.add(at, "rename_member", cluster=draft.member(), **fields)
        case "add":
            draft.add(at, "add_member", cluster=CLUSTERS[-1])
        case "remove":
            draft.add(at, "remove_member", cluster=draft.member())
        case "replace":
            draft.add(at, "add_member", cluster=CLUSTERS[-1])
            draft.add(at, "remove_member", cluster=draft.member())
    _hindrance(draft, at)


def outage(draft: Draft) -> None:
    at = draft.time()
    cluster = draft.member()
    seconds = draft.random.choice([40, 200, 330, 330])
    if draft.chance(0.7):
        draft.application(fails_over=True)
    manner = draft.random.choice(["refused", "silent"])
    draft.add(at, "cut_off", cluster=cluster, manner=manner, seconds=seconds, loses_pods=draft.chance(0.6))
    match draft.random.choice(["", "", "typo", "host", "rename", "kill"]):
        case "typo":
            draft.add(at - 5, "break_commit", breakage="typo", workload=draft.application().name, seconds=seconds)
        case "host":
            draft.has_host = True
            draft.add(at, "cut_off", cluster=HOST, manner=manner, seconds=seconds)
        case "rename":
            draft.add(at + seconds, "rename_member", cluster=cluster, with_context=False)
        case "kill":
            draft.add(at + 60, "kill", writes=draft.random.randint(1, 6), seconds=20)


def eviction(draft: Draft) -> None:
    """A member is tainted on the host, or has no node left."""
    action = draft.random.choice(["taint", "lose_nodes"])
    draft.has_host |= action == "taint"
    draft.add(draft.time(), action, cluster=draft.member(), seconds=160)


def early_kill(draft: Draft) -> None:
    draft.add(0, "kill", writes=draft.random.randint(1, 16), seconds=draft.random.choice([1, 30]))


def neighbours(draft: Draft) -> None:
    """Others write the `default` Namespace."""
    draft.application("Job")
    if draft.chance(0.5):
        draft.add(draft.time(), "replace_default_namespace", cluster=draft.member())
    else:
        draft.add(draft.random.choice([0, draft.time()]), "fill_default_namespace", cluster=draft.member())


def review(draft: Draft) -> None:
    action = draft.random.choice(["preview", "snapshot", "preview_without_secrets", "apply"])
    arguments = {"workload": draft.application("Secret").name} if action == "preview" else {}
    draft.add(draft.time(), action, **arguments)


EPISODES = {
    release: 7,
    release_with_hooks: 4,
    release_beside_controllers: 2,
    denied_release: 2,
    flawed_release: 7,
    reshape: 5,
    move: 14,
    rename: 9,
    removal: 8,
    addition: 3,
    stale_checkout: 3,
    broken_commit: 6,
    membership: 11,
    outage: 15,
    eviction: 5,
    early_kill: 4,
    neighbours: 3,
    review: 6,
}
