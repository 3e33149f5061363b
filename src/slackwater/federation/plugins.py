"""Resource plugins: the public interface, and how installed ones are found."""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib.metadata import entry_points
from typing import Any, Protocol, runtime_checkable

from slackwater.declaration.model import Cluster, Declaration
from slackwater.declaration.project import PLUGIN_ENTRY_POINTS, plugin_names
from slackwater.errors import SlackwaterError
from slackwater.kube.objects import Kind
from slackwater.kube.state import ClusterState

KATALYST = "node.katalyst.kubewharf.io"


@runtime_checkable
class ResourcePlugin(Protocol):
    """Reports resources that nodes have but do not advertise. The class is called with no arguments."""

    @property
    def kinds(self) -> Sequence[Kind[Any]]:
        """What to read from a member that lists the plugin, and to keep in its snapshots."""

    def allocatable(self, state: ClusterState) -> Mapping[str, object]:
        """Return each node's resources, as a mapping of Kubernetes quantities, by node name.

        This runs inside the planner, so it must do no I/O and read no clock. A malformed entry affects only its node.
        """


def running_plugins(declaration: Declaration, cluster: Cluster) -> dict[str, ResourcePlugin]:
    names = (name for name in cluster.resource_plugins if name != KATALYST or declaration.enable_katalyst_support)
    return {name: _load(name) for name in names}


@cache
def _load(name: str) -> ResourcePlugin:
    if name not in plugin_names():
        raise SlackwaterError(f"no resource plugin {name!r} is installed")
    try:
        plugin = entry_points(group=PLUGIN_ENTRY_POINTS)[name].load()()
    except Exception as error:
        raise SlackwaterError(f"the resource plugin {name!r} cannot be loaded: {error!r}") from error
    if not isinstance(plugin, ResourcePlugin):
        raise SlackwaterError(f"the resource plugin {name!r} needs both `kinds` and `allocatable`")
    return plugin
