"""Cuts a set of loans down until it works."""

from collections.abc import Sequence

import numpy as np

from slackwater.scheduling import NOWHERE, Layout, Shape, place
from slackwater.scheduling.census import UNBOUND
from slackwater.tide.limits import Limits
from slackwater.tide.trial import Outcome, Trial


def shrink(
    trial: Trial, base: Outcome, added: Sequence[int], *, roomiest: bool = False
) -> tuple[Outcome, dict[int, Outcome]]:
    """`base` with as many of `added` as work, the first preferred; and for each node left out, what it failed in.

    It leaves out the nodes of stranded pods, or else the `roomiest` for them, which leaves slack for the rest.
    """
    kept, dropped = list(added), dict[int, Outcome]()
    # Each round of a large set is dear, so it sheds more than it must, and twice as much each time.
    margin = len(kept) / 400
    while kept:
        outcome = trial.attempt([*base.nodes, *kept])
        if outcome.works:
            return outcome, dropped
        culprits = _culprits(outcome, kept, roomiest=roomiest)
        rest = [node for node in kept if node not in culprits]
        shed = int(margin) if culprits else max(int(margin), 1)
        dropped |= dict.fromkeys([*culprits, *rest[max(len(rest) - shed, 0) :]], outcome)
        kept = [node for node in kept if node not in dropped]
        margin *= 2 if margin >= 0.25 else 1
    return base, dropped


def take(trial: Trial, limits: Limits, outcome: Outcome, queue: Sequence[int], *, most: int | None = None) -> Outcome:
    """Add up to `most` nodes to the loans, in order, passing over those that do not work."""
    goal = len(outcome.nodes) + (len(queue) if most is None else most)
    while len(outcome.nodes) < goal:
        batch = limits.fill(outcome.nodes, np.array(queue, dtype=np.intp))[: goal - len(outcome.nodes)]
        if not batch:
            break
        outcome, _ = shrink(trial, outcome, batch)
        tried = set(batch)
        queue = [node for node in queue if node not in tried] if trial.effort else []
    return outcome


def _culprits(outcome: Outcome, added: Sequence[int], *, roomiest: bool) -> dict[int, None]:
    """A few nodes that, left online, would have room for the stranded pods."""
    layout, culprits = outcome.replay.layout.copy(), dict[int, None]()
    preference = {node: rank for rank, node in enumerate(added)}
    for group in outcome.stranded:
        sources = sorted(group.sources, key=lambda node: preference.get(node, -1))
        while sources := sources[: place(layout, group.shape, [UNBOUND] * len(sources)).count(NOWHERE)]:
            choices = _by_room(layout, group.shape, added) if roomiest else reversed(sources)
            source = next((node for node in choices if node in preference and node not in culprits), None)
            if source is None:
                break
            culprits[source] = None
            sources.sort(key=lambda node: node == source)
            fenced = layout.fenced.copy()
            fenced[source] = False
            layout = layout.copy(fenced=fenced)
    return culprits


def _by_room(layout: Layout, shape: Shape, nodes: Sequence[int]) -> list[int]:
    fits, room = layout.copy(fenced=np.zeros_like(layout.fenced)).fits(shape), np.floor(layout.room(shape))
    return sorted((node for node in reversed(nodes) if fits[node]), key=lambda node: -room[node])
