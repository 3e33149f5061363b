"""Does this pod fit that node, and where would kube-scheduler put it?

Pods that are alike share a `Shape`, and every test runs once for a shape over arrays of all the nodes.
"""

from slackwater.scheduling.census import Census, Family
from slackwater.scheduling.layout import Layout
from slackwater.scheduling.node_table import NodeTable
from slackwater.scheduling.placement import NOWHERE, place
from slackwater.scheduling.shapes import Shape

__all__ = ["NOWHERE", "Census", "Family", "Layout", "NodeTable", "Shape", "place"]
