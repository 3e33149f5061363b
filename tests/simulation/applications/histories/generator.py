"""Makes a history of applications from a seed."""

from random import Random

from tests.simulation.applications.histories.episodes import EPISODES, Draft, wear
from tests.simulation.applications.histories.model import CLUSTERS, History
from tests.simulation.applications.histories.stacks import draw_application

_NAMES = ("web", "api", "queue")
_SECONDS_TO_SETTLE = 100


def generate(seed: int) -> History:
    random = Random(f"applications {seed}")
    members = CLUSTERS[: random.choice([2, 2, 3])]
    names = _NAMES[: random.choice([1, 1, 2, 2, 3])]
    draft = Draft(random, members, [draw_application(random, name, members, is_first_commit=True) for name in names])
    wear(draft)
    for episode in random.choices(list(EPISODES), list(EPISODES.values()), k=random.choice([1, 2, 2, 3])):
        episode(draft)
    return History(
        seed=seed,
        members=members,
        workloads=tuple(draft.applications),
        has_host=draft.has_host,
        has_pool=random.random() < 0.25,
        driver="watch" if random.random() < 0.6 else "up",
        period=60,
        seconds=round(draft.seconds + _SECONDS_TO_SETTLE),
        events=tuple(sorted(draft.events, key=lambda event: event.at)),
    )
