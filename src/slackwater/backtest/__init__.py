"""`slackwater backtest`: replays a history of replica counts, minute by minute, through the real planner.

- `cluster` stands in for the controllers and the scheduler. It scales workloads, binds their pods and applies plans.
- `triggers` tells the minutes in which a plan could move a node, so that the planner need not run in the others.
- `replay` runs the minutes, and records a `PoolResult` (`result`) for each pool. `report/backtest/` presents those.

Nothing here does I/O, and no cluster is written to.
"""
