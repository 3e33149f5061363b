"""Makes a history from a seed."""

from random import Random

from tests.simulation.histories.clusters import draw_commit, draw_nodes, draw_workloads
from tests.simulation.histories.episodes import EPISODES, Draft, wear
from tests.simulation.histories.model import History

_SECONDS_TO_SETTLE = 300
_LONG_SECONDS = 2400
_LONG_PERIOD = 300


def generate(seed: int) -> History:
    random = Random(seed)
    nodes = draw_nodes(random)
    draft = Draft(random, nodes, list(draw_workloads(random, nodes)), draw_commit(random))
    wear(draft)
    for episode in random.choices(list(EPISODES), list(EPISODES.values()), k=random.choice([1, 2, 2, 3])):
        episode(draft)
    seconds = max(draft.seconds, 200) + _SECONDS_TO_SETTLE
    return History(
        seed=seed,
        nodes=nodes,
        workloads=tuple(draft.workloads),
        commit=draft.commit,
        driver="watch" if random.random() < 0.65 else "up",
        period=_LONG_PERIOD if seconds > _LONG_SECONDS else 60,
        seconds=round(seconds),
        events=tuple(sorted(draft.events, key=lambda event: event.at)),
        peak=draft.peak,
    )
