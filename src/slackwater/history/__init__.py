"""Reads the replica counts of the past, for the forecast and the backtest.

- `prometheus` asks a cluster's Prometheus, Thanos or Mimir for what kube-state-metrics exported.
- `csv_file` reads and writes the same counts as a CSV file, which is also how a snapshot keeps them.

Both give a `History` (`kube/history.py`), so the planners read no network.
"""

STAND_INS = "SLACKWATER_SANDBOX_PROMETHEUS"
"""The variable in which a sandbox maps each declared URL to a server of its own, as JSON."""
