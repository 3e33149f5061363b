"""Whether a cluster serves the custom kinds that the stack relies on. A missing one would read as an empty list."""

from collections.abc import Iterator
from typing import Any

from slackwater.declaration.model import Cluster, Declaration
from slackwater.doctor.findings import Check, Finding
from slackwater.federation.plugins import running_plugins
from slackwater.federation.views import FEDERATED_CLUSTERS
from slackwater.kube.client import Client
from slackwater.kube.objects import Kind
from slackwater.kube.tide_pools import TIDE_POOLS
from slackwater.mid import NODE_METRICS


def serves(client: Client, kind: Kind[Any]) -> bool:
    discovered = client.get_json(kind.path().removesuffix(f"/{kind.plural}")) or {}
    return any(resource["name"] == kind.plural for resource in discovered.get("resources", ()))


def check_member_crds(client: Client, declaration: Declaration, cluster: Cluster) -> Iterator[Finding]:
    if cluster.pools and not serves(client, TIDE_POOLS):
        yield Check.CRDS.advice(_absent(TIDE_POOLS), "none is needed: the first apply installs the CRD")
    if cluster.colocation and cluster.colocation.strategy.enable and not serves(client, NODE_METRICS):
        yield Check.CRDS.fault(
            f"{_absent(NODE_METRICS)}, so no node will offer Mid",
            "install Koordinator's CRDs, koord-manager and koordlet, or take the ConfigMap out of `manifests`",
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
