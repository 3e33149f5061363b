"""Makes a retreat without Pulumi. These are the provider's own writers, so the next update finds no drift."""

from collections.abc import Sequence

from slackwater.kube.client import Client
from slackwater.mid import MidGoal
from slackwater.tide import RolesGoal
from slackwater.writers.mid import apply_mid
from slackwater.writers.nodes import concurrently
from slackwater.writers.reporter import Reporter
from slackwater.writers.roles import apply_roles


def write_retreat(client: Client, pools: Sequence[RolesGoal], mid: MidGoal | None, reporter: Reporter) -> None:
    """One pool's failure is raised only after the rest has had its turn."""
    try:
        concurrently(lambda goal: apply_roles(client, goal, reporter), pools)
    finally:
        if mid:
            apply_mid(client, mid, progress=reporter.progress)
