"""Objects that go through Pulumi's own Kubernetes provider.

The providers pin their plugin's version, and an object uses its provider's plugin. So the state does not depend on
which version of `pulumi-kubernetes` is installed.
"""

from collections.abc import Iterable, Mapping
from typing import Any

import pulumi
from pulumi_kubernetes import Provider
from pulumi_kubernetes.apiextensions import CustomResource, CustomResourcePatch

from pulumi_slackwater.state import aliases_of, in_state
from slackwater.kube.objects import FIELD_MANAGER, Kind
from slackwater.tide.model.pool_object import INCARNATION
from slackwater.toolchain.pins import KUBERNETES_PLUGIN_VERSION

# Forced, because a hand edit takes a field from us and a plain apply would then conflict.
_APPLY_OPTIONS = {"pulumi.com/patchForce": "true", "pulumi.com/patchFieldManager": FIELD_MANAGER}


class ClusterProvider(Provider):
    """A Kubernetes provider that knows only a context.

    The plugin then finds the kubeconfig as kubectl does, and the state holds no path that differs between machines.
    """

    def __init__(self, name: str, *, context: str, parent: pulumi.Resource) -> None:
        options = pulumi.ResourceOptions(
            parent=parent,
            version=KUBERNETES_PLUGIN_VERSION,
            aliases=aliases_of("pulumi:providers:kubernetes", name),
            transformations=[_with_only_the_context],
        )
        super().__init__(name, context=context, opts=options)


def _with_only_the_context(given: pulumi.ResourceTransformationArgs) -> pulumi.ResourceTransformationResult:
    """`Provider` copies `KUBECONFIG` and other variables into its inputs, although the plugin reads them itself."""
    return pulumi.ResourceTransformationResult({"context": given.props["context"]}, given.opts)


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
        return CustomResource(
            name, manifest["apiVersion"], manifest["kind"], spec=manifest["spec"], metadata=metadata, opts=options
        )

    def patch(self, name: str, kind: Kind[Any], metadata: Mapping[str, Any]) -> pulumi.Resource:
        """`metadata` holds the object's UID, so the patch fails rather than create an object that has just gone."""
        patched: Any = {**metadata, "annotations": {**metadata["annotations"], **_APPLY_OPTIONS}}
        # The API server drops an empty `labels`, so the provider would add it again on every run.
        patched = {key: value for key, value in patched.items() if value}
        options = self._with(replace_on_changes=["metadata.uid"])
        return CustomResourcePatch(name, kind.api_version, kind.name, metadata=patched, opts=options)

    def keep(
        self, name: str, kind: Kind[Any], *, patch: bool = False, depends_on: Iterable[pulumi.Resource] = ()
    ) -> list[pulumi.Resource]:
        """Keep a resource unchanged, if the state has it, without a request to its cluster."""
        if not in_state(_type_in_state(kind, patch=patch), name):
            return []
        options = self._with(ignore_changes=["metadata", "spec"], depends_on=list(depends_on))
        resource = CustomResourcePatch if patch else CustomResource
        return [resource(name, kind.api_version, kind.name, opts=options)]

    def _with(self, **options: Any) -> pulumi.ResourceOptions:
        return pulumi.ResourceOptions.merge(self._options, pulumi.ResourceOptions(**options))


def _type_in_state(kind: Kind[Any], *, patch: bool) -> str:
    """The package tells a resource's type only by registering it, which is too late for a look-up."""
    return f"kubernetes:{kind.api_version}:{kind.name}{'Patch' if patch else ''}"
