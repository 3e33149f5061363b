"""Reads KubeAdmiral's OverridePolicy and ClusterOverridePolicy, and applies their rules to a manifest."""

import copy
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any

import jsonpatch
import msgspec
from jsonpointer import JsonPointer, JsonPointerException

from slackwater.declaration.manifests import content_faults, with_string_data_encoded
from slackwater.declaration.propagation import affinity_faults
from slackwater.declaration.yaml.documents import Document, Fault, dotted
from slackwater.declaration.yaml.validation import find_faults, suggestion
from slackwater.errors import SlackwaterError
from slackwater.kube.manifests import Manifest, containers_of, pod_template
from slackwater.kube.selectors import NodeSelectorTerm, has_labels
from slackwater.value import Value

REPLICAS_PATH = "/spec/replicas"

_IDENTITY = ("", "/apiVersion", "/kind", "/metadata", "/metadata/name", "/metadata/namespace")
# A first part with a dot or a port is a registry, as it is to Docker.
_IMAGE = re.compile(
    r"((?P<Registry>[^/]*[.:][^/]*|localhost)/)?(?P<Repository>[^:@]+)(:(?P<Tag>[^@]+))?(@(?P<Digest>.+))?"
)
_IMAGE_PARTS = {"Registry": "{}/", "Repository": "{}", "Tag": ":{}", "Digest": "@{}"}

Overrider = dict[str, Any]


class OverrideError(SlackwaterError):
    """The message never shows a value, since that may be a secret."""


class OverrideRule(Value, omit_defaults=True):
    clusters: tuple[str, ...] = ()
    cluster_selector: dict[str, str] = {}
    cluster_affinity: tuple[NodeSelectorTerm, ...] = ()
    overriders: dict[str, list[Overrider]] = {}

    def targets(self, member: str, labels: Mapping[str, str]) -> bool:
        return (
            (not self.clusters or member in self.clusters)
            and has_labels(labels, self.cluster_selector)
            and (not self.cluster_affinity or any(term.matches(member, labels) for term in self.cluster_affinity))
        )

    @property
    def label_keys(self) -> set[str]:
        return {
            *self.cluster_selector,
            *(each.key for term in self.cluster_affinity for each in term.match_expressions),
        }

    @property
    def sets_replicas(self) -> bool:
        return any(each["path"] == REPLICAS_PATH for each in self.overriders.get("jsonpatch", ()))


def read_override_policy(document: Document, *, members: Collection[str] | None) -> tuple[OverrideRule, ...]:
    document = document.without_nulls()
    document.refuse(find_faults(document.data, "override-policy"))
    rules = document.data["spec"].get("overrideRules", ())
    document.refuse(
        (["spec", "overrideRules", index, *path], message)
        for index, rule in enumerate(rules)
        for path, message in _rule_faults(rule, members)
    )
    flat = ({**rule.get("targetClusters", {}), "overriders": rule.get("overriders", {})} for rule in rules)
    return tuple(msgspec.convert(rule, OverrideRule) for rule in flat)


def overridden(manifest: Manifest, rules: Iterable[OverrideRule]) -> Manifest:
    """Return the manifest as a member gets it, given the rules that target that member."""
    if rules := list(rules):
        manifest = copy.deepcopy(manifest)
        try:
            for rule in rules:
                for field, override in _OVERRIDERS.items():
                    for overrider in rule.overriders.get(field, ()):
                        override(manifest, copy.deepcopy(overrider))
            for path, message in content_faults(manifest):
                raise OverrideError(f"{dotted(path)}: {message}")
        except (AttributeError, LookupError, TypeError, msgspec.ValidationError) as error:
            raise OverrideError("a patch leaves a field missing, or with a value of the wrong type") from error
    return with_string_data_encoded(manifest)


def _rule_faults(rule: Mapping[str, Any], members: Collection[str] | None) -> Iterator[Fault]:
    targets = rule.get("targetClusters", {})
    yield from ((["targetClusters", *path], message) for path, message in affinity_faults(targets))
    for index, name in enumerate(targets.get("clusters", ())):
        if members is not None and name not in members:
            yield ["targetClusters", "clusters", index], f"no member {name!r} is declared; {suggestion(name, members)}"
    for index, patch in enumerate(rule.get("overriders", {}).get("jsonpatch", ())):
        if patch["path"] in _IDENTITY:
            yield ["overriders", "jsonpatch", index, "path"], "is not supported: an object has one name and kind"
        elif patch["path"] == REPLICAS_PATH and not (type(patch.get("value")) is int and patch["value"] >= 0):
            yield ["overriders", "jsonpatch", index, "value"], "must be a whole number"


def _containers(manifest: Manifest, names: Collection[str]) -> list[dict[str, Any]]:
    """One policy often serves a whole application, so an object with no such container is left as it is."""
    found = containers_of(template["spec"]) if (template := pod_template(manifest)) else ()
    return [container for _, container in found if not names or container.get("name") in names]


def _override_image(manifest: Manifest, overrider: Overrider) -> None:
    if path := overrider.get("imagePath"):
        pointer = JsonPointer(path)
        if not isinstance(image := pointer.resolve(manifest, None), str):
            raise OverrideError(f"there is no image at {path}")
        pointer.set(manifest, _changed_image(image, overrider["operations"]))
        return
    for container in _containers(manifest, overrider.get("containerNames", ())):
        container["image"] = _changed_image(container.get("image", ""), overrider["operations"])


def _changed_image(image: str, operations: Iterable[Mapping[str, str]]) -> str:
    if not (parsed := _IMAGE.fullmatch(image)):
        raise OverrideError(f"{image!r} is not the name of an image")
    parts = parsed.groupdict("")
    for operation in operations:
        part, operator = operation["imageComponent"], operation.get("operator")
        if operator == "addIfAbsent" and parts[part]:
            raise OverrideError(f"addIfAbsent finds that the image {image} has a {part.lower()}")
        parts[part] = "" if operator == "delete" else operation.get("value", "")
    return "".join(form.format(parts[part]) for part, form in _IMAGE_PARTS.items() if parts[part])


def _override_entrypoint(field: str, manifest: Manifest, overrider: Overrider) -> None:
    for container in _containers(manifest, [overrider["containerName"]]):
        old, given = container.get(field, []), overrider["value"]
        results = {"append": old + given, "delete": [word for word in old if word not in given]}
        container[field] = results.get(overrider.get("operator", ""), given)


def _override_variables(manifest: Manifest, overrider: Overrider) -> None:
    for container in _containers(manifest, [overrider["containerName"]]):
        old, given = ({each["name"]: each for each in side} for side in (container.get("env", ()), overrider["value"]))
        container["env"] = list(_changed_entries(old, given, overrider.get("operator"), "variable").values())


def _override_metadata(field: str, manifest: Manifest, overrider: Overrider) -> None:
    old = manifest["metadata"].get(field, {})
    manifest["metadata"][field] = _changed_entries(old, overrider["value"], overrider.get("operator"), field[:-1])


def _changed_entries(old: dict[str, Any], given: dict[str, Any], operator: str | None, noun: str) -> dict[str, Any]:
    """As in KubeAdmiral, `overwrite` adds nothing, and `addIfAbsent` fails if the entry is there."""
    if operator == "delete":
        return {key: value for key, value in old.items() if key not in given}
    if operator != "addIfAbsent":
        return {key: given.get(key, value) for key, value in old.items()}
    for key in (key for key in given if key in old):
        raise OverrideError(f"addIfAbsent finds that the {noun} {key} is set")
    return old | given


def _patch(manifest: Manifest, overrider: Overrider) -> None:
    operator, path = overrider.get("operator") or "replace", overrider["path"]
    try:
        # KubeAdmiral's `replace` also sets a key that is missing.
        if operator == "replace" and isinstance(JsonPointer(path).to_last(manifest)[0], dict):
            operator = "add"
        jsonpatch.apply_patch(
            manifest, [{"op": operator, "path": path, "value": overrider.get("value")}], in_place=True
        )
    except (jsonpatch.JsonPatchException, JsonPointerException):
        # The library's message quotes the manifest.
        raise OverrideError(f"the manifest has no place {path} for the patch") from None


# In the order in which KubeAdmiral applies them.
_OVERRIDERS: dict[str, Callable[[Manifest, Overrider], None]] = {
    "image": _override_image,
    "command": partial(_override_entrypoint, "command"),
    "args": partial(_override_entrypoint, "args"),
    "envs": _override_variables,
    "annotations": partial(_override_metadata, "annotations"),
    "labels": partial(_override_metadata, "labels"),
    "jsonpatch": _patch,
}
