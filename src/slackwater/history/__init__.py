"""Reads the past: replica counts for the forecast and the backtest, and usage for Mid.

- `prometheus` asks a cluster's Prometheus, Thanos or Mimir for what kube-state-metrics exported.
- `csv_file` reads and writes the same counts as a CSV file, which is also how a snapshot keeps them.
- `usage` asks the same server for what cAdvisor measured, and `usage_file` keeps that in a snapshot.
- `reader` makes both kinds of read in the background.

They give a `History` (`kube/history.py`) or a `Usage` (`kube/usage.py`), so the planners read no network.
"""

STAND_INS = "SLACKWATER_SANDBOX_PROMETHEUS"
"""The variable in which a sandbox maps each declared URL to a server of its own, as JSON."""
