"""Real Kubernetes control planes on loopback, with simulated nodes and a Pulumi backend of their own.

`stack` turns a stack's declaration into the clusters of `description`. `Sandbox` claims a private `folder`, starts each
`control_plane` through `processes`, creates the first `objects`, and waits for `settling`. The `keeper` process runs
the `agents` in place of real nodes, and cleans up if its parent dies. `environment` points commands at the sandbox.
`prometheus` serves a made-up history to a cluster that declares one, which it takes by `remote_write`.
"""

from slackwater.sandbox.description import (
    CADVISOR,
    EXIT_CODE,
    KATALYST_AGENT,
    KOORDLET,
    LOAD,
    RUN_FOR,
    START_AFTER,
    STOP_AFTER,
    UNREADY,
    USAGE,
    Cluster,
    Host,
    Prometheus,
    node,
)
from slackwater.sandbox.folder import remove as down
from slackwater.sandbox.sandbox import Sandbox
from slackwater.sandbox.stack import describe, start, up

__all__ = [
    "CADVISOR",
    "EXIT_CODE",
    "KATALYST_AGENT",
    "KOORDLET",
    "LOAD",
    "RUN_FOR",
    "START_AFTER",
    "STOP_AFTER",
    "UNREADY",
    "USAGE",
    "Cluster",
    "Host",
    "Prometheus",
    "Sandbox",
    "describe",
    "down",
    "node",
    "start",
    "up",
]
