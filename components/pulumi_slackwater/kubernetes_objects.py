"""Objects that go through Pulumi's own Kubernetes provider."""

from collections.abc import Iterable, Mapping
from typing import Any

import pulumi
from pulumi_kubernetes.apiextensions import CustomResource, CustomResourcePatch

from pulumi_slackwater.run import in_state
from slackwater.kube.objects import FIELD_MANAGER, Kind
from slackwater.tide.pool_object import INCARNATION
from slackwater.toolchain.pins import KUBERNETES_PLUGIN_VERSION

# Forced, because a hand edit takes a field from us and a plain apply would then conflict.
_APPLY_OPTIONS = {"pulumi.com/patchForce": "true", "pulumi.com/patchFieldManager": FIELD_MANAGER}


class ClusterProvider(pulumi.ProviderResource):
    """A Kubernetes provider that knows only a context.

    The SDK's class would copy `$KUBECONFIG` into the state, where it differs from one machine to the next. Without it
    the plugin finds the kubeconfig as kubectl does.
    """

    def __init__(self, name: str, *, context: str, parent: pulumi.Resource) -> None:
        options = pulumi.ResourceOptions(parent=parent, version=KUBERNETES_PLUGIN_VERSION)
        super().__init__("kubernetes", name, {"context": context}, options)


class ClusterObjects:
    """Registers one component's objects in one cluster.

    All are retained on delete, and our own provider removes them: only it can tell whether an object was there
    before us, is in use by others, or has gone and must not be brought back.
    """

    def __init__(self, parent: pulumi.Resource, provider: pulumi.ProviderResource) -> None:
        self._options = pulumi.ResourceOptions(parent=parent, provider=provider, retain_on_delete=True)

    def apply(
        self,
        name: str,
        manifest: Mapping[str, Any],
        annotations: Mapping[str, str],
        *,
        depends_on: Iterable[pulumi.Resource] = (),
    ) -> pulumi.Resource:
        metadata = manifest["metadata"]
        metadata = metadata | {"annotations": {**metadata.get("annotations", {}), **annotations, **_APPLY_OPTIONS}}
        options = self._with(depends_on=list(depends_on), replace_on_changes=[f'metadata.annotations["{INCARNATION}"]'])
        return CustomResource(name, manifest["apiVersion"], manifest["kind"], manifest["spec"], metadata, options)

    def patch(self, name: str, kind: Kind[Any], metadata: Mapping[str, Any]) -> pulumi.Resource:
        """`metadata` holds the object's UID, so the patch fails rather than create an object that has just gone."""
        patched: Any = {**metadata, "annotations": {**metadata["annotations"], **_APPLY_OPTIONS}}
        # The API server drops an empty `labels`, so the provider would add it again on every run.
        patched = {key: value for key, value in patched.items() if value}
        options = self._with(replace_on_changes=["metadata.uid"])
        return CustomResourcePatch(name, kind.api_version, kind.name, metadata=patched, opts=options)

    def keep(self, name: str, kind: Kind[Any], *, patch: bool = False) -> None:
        """Leave a resource as the state has it, with no request to its cluster."""
        if in_state(f"kubernetes:{kind.api_version}:{kind.name}{'Patch' if patch else ''}", name):
            resource = CustomResourcePatch if patch else CustomResource
            resource(name, kind.api_version, kind.name, opts=self._with(ignore_changes=["metadata", "spec"]))

    def _with(self, **options: Any) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions.merge(self._options, pulumi.ResourceOptions(**options))
