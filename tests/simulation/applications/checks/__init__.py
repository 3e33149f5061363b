"""The checks of the promises 7 to 14, a module for each. They import nothing of Slackwater's.

A check reads the API servers' logs and objects, what each commit means, the plan as JSON, and what the commands print.
"""

from tests.simulation.applications.checks import absence, data, failover, once, plans, secrets, shown, succession
from tests.simulation.checks.findings import Crashes

_MODULES = (shown, absence, succession, data, once, plans, failover, secrets)
CHECKS = (*(check for module in _MODULES for check in module.CHECKS), Crashes)
