"""Real control planes on loopback, with simulated nodes and a Pulumi backend of their own."""

from slackwater.sandbox.description import KATALYST_AGENT, KOORDLET, START_AFTER, STOP_AFTER, Cluster, Host, node
from slackwater.sandbox.sandbox import Sandbox
from slackwater.sandbox.stack import describe, down, start, up

__all__ = [
    "KATALYST_AGENT",
    "KOORDLET",
    "START_AFTER",
    "STOP_AFTER",
    "Cluster",
    "Host",
    "Sandbox",
    "describe",
    "down",
    "node",
    "start",
    "up",
]
