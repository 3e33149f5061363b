"""The checks, a module for each promise. They import nothing of Slackwater's.

The `audit` reads the API server's log, turns it into fences, evictions, loans and reclaims, and tells each check. A
check also sees the cluster's objects, the watcher's metrics and alerts, and what the commands print.
"""

from tests.simulation.checks import advice, deadlines, disruption, progress, returns, victims

CHECKS = (*disruption.CHECKS, *progress.CHECKS, *returns.CHECKS, *victims.CHECKS, *deadlines.CHECKS, *advice.CHECKS)
