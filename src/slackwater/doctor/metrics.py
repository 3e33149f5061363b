"""Nodes whose NodeMetric will not do for Mid."""

from collections.abc import Iterator
from datetime import datetime

from slackwater.declaration.model import Cluster
from slackwater.doctor.findings import Check, Finding
from slackwater.kube.state import ClusterState
from slackwater.mid.decision import Decider
from slackwater.mid.formula import NoOffer
from slackwater.wording import listed


def check_metrics(cluster: Cluster, state: ClusterState, *, stack: str, now: datetime) -> Iterator[Finding]:
    decider = Decider(cluster, state, stack=stack, now=now)
    by_reason: dict[str, list[str]] = {}
    # A node that is down reports nothing, and that is no news.
    for node in (node for node in state.nodes if node.ready):
        offer = decider.decide(node.name).offer
        if isinstance(offer, NoOffer) and not offer.disabled:
            by_reason.setdefault(offer.reason, []).append(node.name)
    for reason, nodes in by_reason.items():
        yield Check.METRICS.fault(
            f"a node offers no Mid while {reason}, as on {listed(nodes)}",
            'see that koordlet runs and reports there, or opt those nodes out with "enable": false in `nodeConfigs`',
        )
