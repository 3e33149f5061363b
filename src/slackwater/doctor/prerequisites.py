"""Checks what a stack relies on: CRDs, each node's measurements, and credentials that do not expire.

The planners read a missing CRD as an empty list, so they would not report it.
"""

from collections.abc import Iterator
from datetime import datetime
from typing import Any

from slackwater.declaration.model import Cluster, Declaration
from slackwater.doctor.findings import Check, Finding
from slackwater.doctor.mid import SCRAPE_REMEDY
from slackwater.federation.model.kinds import FEDERATED_CLUSTERS
from slackwater.federation.plugins import running_plugins
from slackwater.kube.api.client import Client
from slackwater.kube.objects import Kind
from slackwater.kube.state import ClusterState
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.mid.decision import Decider
from slackwater.mid.formula import NoOffer
from slackwater.mid.node_metrics import NODE_METRICS
from slackwater.text import listed


def serves(client: Client, kind: Kind[Any]) -> bool:
    discovered = client.get_json(kind.path().removesuffix(f"/{kind.plural}")) or {}
    return any(resource["name"] == kind.plural for resource in discovered.get("resources", ()))


def check_member_crds(client: Client, declaration: Declaration, cluster: Cluster) -> Iterator[Finding]:
    if cluster.pools and not serves(client, TIDE_POOLS):
        yield Check.CRDS.advice(_absent(TIDE_POOLS), "none is needed: the first apply installs the CRD")
    needs_koordlet = cluster.colocation and cluster.colocation.strategy.enable and not cluster.has_mid_from_prometheus
    if needs_koordlet and not serves(client, NODE_METRICS):
        yield Check.CRDS.fault(
            f"{_absent(NODE_METRICS)}, so no node will offer Mid",
            "install Koordinator's CRDs, koord-manager and koordlet; set `midSource: prometheus`; or take the "
            "ConfigMap out of `manifests`",
        )
    for name, plugin in running_plugins(declaration, cluster).items():
        for kind in (kind for kind in plugin.kinds if not serves(client, kind)):
            yield Check.CRDS.fault(
                f"{_absent(kind)}, so the plugin {name} reports nothing",
                "install that CRD and the agent that writes its objects, or take the plugin out of `resourcePlugins`",
            )


def check_host_crds(client: Client) -> Iterator[Finding]:
    if not serves(client, FEDERATED_CLUSTERS):
        yield Check.CRDS.fault(
            _absent(FEDERATED_CLUSTERS), "give `host` the context of KubeAdmiral's API server, or remove `host`"
        )


def _absent(kind: Kind[Any]) -> str:
    return f"{kind.name} ({kind.api_version}) is not served"


def check_metrics(cluster: Cluster, state: ClusterState, *, stack: str, now: datetime) -> Iterator[Finding]:
    usage, cure = state.usage, "see that koordlet runs and reports there"
    if cluster.has_mid_from_prometheus:
        if not usage or usage.fault or usage.missing or not usage.peaks:
            return  # mid.py names a fault of the whole cluster once
        cure = SCRAPE_REMEDY
    decider = Decider(cluster, state, stack=stack, now=now)
    by_reason: dict[str, list[str]] = {}
    # A node that is not Ready is expected to report nothing.
    for node in (node for node in state.nodes if node.ready):
        offer = decider.decide(node.name).offer
        if isinstance(offer, NoOffer) and not offer.disabled:
            by_reason.setdefault(offer.reason, []).append(node.name)
    for reason, nodes in by_reason.items():
        yield Check.METRICS.fault(
            f"a node offers no Mid while {reason}, as on {listed(nodes)}",
            f'{cure}, or opt those nodes out with "enable": false in `nodeConfigs`',
        )


def check_expiry(client: Client, *, now: datetime) -> Iterator[Finding]:
    if expiry := client.credential_expiry:
        hours = max(0, (expiry - now).total_seconds()) / 3600
        left = f"{hours:,.0f} hours" if hours < 100 else f"{hours / 24:,.0f} days"
        yield Check.CREDENTIALS.advice(
            f"the credential of the context {client.context} expires at {expiry.isoformat(timespec='seconds')}, "
            f"in {left}, and does not renew; a watcher that has it then reclaims nothing",
            "give `watch` and the workflows the pod's own service account, a credential program, or a token Secret",
        )
