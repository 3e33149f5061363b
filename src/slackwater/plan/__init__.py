"""Turns a declaration and a snapshot into the plan of a whole stack, with no I/O, clock or Pulumi.

`planner.plan` runs the tide, Mid and federation planners and the policy rules, and returns a `Plan` (`model`).
The other modules build on it: `reclaim_only` plans what must go ahead when the full plan cannot, `baseline` plans a
pull request's base, `drift` sorts changes by cause, and `namesakes` detects another stack with the same name.
"""
