"""Runs the real Slackwater against the stand-in cluster. No other package here imports it, but for `faults`.

`network` takes the place of its connection pool, `repository` of git, `engine` of Pulumi's engine, and `prometheus` of
the server that has the past replica counts. `processes` starts its commands, and `monitoring` scrapes its metrics.
"""
