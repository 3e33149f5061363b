"""Tells one cluster from another, whatever their contexts and addresses are called."""

from slackwater.kube.client import Client, ClusterError
from slackwater.kube.objects import NAMESPACES

_ID_LENGTH = 8


def read_cluster_id(client: Client) -> str:
    """The start of the UID of kube-system, a namespace that cannot be deleted. A backup of etcd keeps it."""
    # A list, because that is all that the planner's role is sure to allow.
    found = client.list(NAMESPACES, field_selector="metadata.name=kube-system")
    if not found:
        raise ClusterError(client.context, "it has no namespace kube-system")
    return found[0].metadata.uid[:_ID_LENGTH]
