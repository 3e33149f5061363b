"""Asks an API server which kinds it serves."""

from typing import Any

from slackwater.kube.api.client import Client
from slackwater.kube.listings import Scope
from slackwater.kube.objects import Kind, LiveObject


class Discovery:
    """Remembers the answers. Safe to share between threads."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._served: dict[str, dict[str, dict[str, Any]]] = {}
        self._lacking: set[str] = set()

    def find(self, scope: Scope) -> Kind[LiveObject] | None:
        """Return `None` if the kind is not served. A cluster-scoped kind ignores the scope's namespace."""
        if (served := self._served.get(scope.api_version)) is None:
            root = "apis" if "/" in scope.api_version else "api"
            resources = (self._client.get_json(f"/{root}/{scope.api_version}") or {}).get("resources") or ()
            served = self._served[scope.api_version] = {
                each["kind"]: each for each in resources if "/" not in each["name"]
            }
        if (resource := served.get(scope.kind)) is None:
            self._lacking.add(scope.api_version)
            return None
        return Kind(
            api_version=scope.api_version,
            name=scope.kind,
            plural=resource["name"],
            view=scope.view,
            custom=True,
            namespace=scope.namespace if resource["namespaced"] else "",
            metadata_only=scope.view is LiveObject,
        )

    def forget_lacking(self) -> None:
        """Ask again for the groups that lacked a kind, whose CRD may have been installed since."""
        while self._lacking:
            self.forget(self._lacking.pop())

    def forget(self, api_version: str) -> None:
        self._served.pop(api_version, None)
