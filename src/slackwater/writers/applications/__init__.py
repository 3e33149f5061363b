"""Applies and removes a stack's objects, of whatever kind, as a plan lists them.

`update` orders the work, `moves` shrinks the members that replicas leave, and `removals` deletes.
`members` runs a step in many members at once, and `client` has the requests to one.
"""

from slackwater.writers.applications.update import apply_applications, remove_applications, strike_off

__all__ = ["apply_applications", "remove_applications", "strike_off"]
