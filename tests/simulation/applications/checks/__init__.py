"""The checks of the promises 7 to 14. They import nothing of Slackwater's.

A check reads the API servers' logs and objects, what each commit means, the plan as JSON, and what the commands print.
"""

from tests.simulation.applications.checks import (
    absence,
    companions,
    data,
    failover,
    once,
    plans,
    replicas,
    secrets,
    shown,
    singletons,
)
from tests.simulation.checks.findings import Crashes

_MODULES = (shown, absence, replicas, companions, singletons, data, once, plans, failover, secrets)
CHECKS = (*(check for module in _MODULES for check in module.CHECKS), Crashes)
