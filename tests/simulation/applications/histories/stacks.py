"""Draws an application."""

from collections.abc import Sequence
from random import Random

from tests.simulation.applications.histories.model import CLUSTERS, Application

_SHAPES = {"divided": 8, "duplicated": 2, "autoscaled": 4, "singleton": 3, "stateful": 3}
_SHARES_OF_PARTS = {"ConfigMap": 0.5, "Secret": 0.5, "Service": 0.6, "Job": 0.3, "Database": 0.2, "APIService": 0.1}
_LAYOUTS = {"": 14, "linked": 2, "entry": 2, "ignored": 2}
_QUIRKS = {"": 7, "empty key": 1, "variable twice": 1, "null value": 1}


def draw_application(random: Random, name: str, members: Sequence[str], *, is_first_commit: bool) -> Application:
    shape = _weighted(random, _SHAPES)
    parts = [kind for kind, share in _SHARES_OF_PARTS.items() if random.random() < share]
    is_divided = shape == "divided"
    is_adopted = is_divided and is_first_commit and random.random() < 0.15
    if shape in ("divided", "singleton") and not is_adopted and random.random() < 0.1:
        parts.append("PersistentVolumeClaim")
    return Application(
        name=name,
        shape=shape,
        release=name,
        namespace=random.choice(["shop", name]),
        replicas=random.randint(2, 5) if is_divided else 1 if shape == "singleton" else random.randint(1, 2),
        parts=tuple(parts),
        placement=() if is_adopted else draw_placement(random, members),
        has_one_cluster=shape != "autoscaled" and not is_adopted and random.random() < 0.25,
        is_together=shape != "autoscaled" and not is_adopted and random.random() < 0.12,
        fails_over=random.random() < 0.5,
        migrates=is_divided and random.random() < 0.3,
        start_seconds=random.choice([2, 5, 5, 25, 80]),
        hook_seconds=random.choice([2, 2, 20]) if random.random() < 0.2 else 0,
        needs_ssd=is_adopted and random.random() < 0.5,
        is_adopted=is_adopted,
        layout=_weighted(random, _LAYOUTS),
        quirk=_weighted(random, _QUIRKS),
    )


def draw_placement(random: Random, members: Sequence[str]) -> tuple[str, ...]:
    chosen = random.sample(members, min(random.choice([0, 1, 1, 2]), len(members)))
    return tuple(cluster for cluster in CLUSTERS if cluster in chosen)


def _weighted(random: Random, weights: dict[str, int]) -> str:
    return random.choices(list(weights), list(weights.values()))[0]
