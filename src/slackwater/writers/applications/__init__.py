"""Applies and removes a stack's objects, of whatever kind, as a plan lists them.

`update` orders the `work`: `preflight` refuses what would go wrong, `hooks` takes each release through Helm's hooks,
`singletons`, `moves` and `routes` hand over from the old to the new, and `removals` deletes. `records` keeps the
inventories.
`members` runs a step in many members at once, and `client` has the requests to one.
"""

from slackwater.writers.applications.update import apply_applications, remove_applications, strike_off

__all__ = ["apply_applications", "remove_applications", "strike_off"]
