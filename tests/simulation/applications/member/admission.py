"""The defaults that an API server gives an object, and what it refuses."""

import base64
import json

from tests.simulation.applications.histories.manifests import INVALID
from tests.simulation.cluster.errors import ApiError
from tests.simulation.cluster.objects import Json, annotations_of, name_of
from tests.simulation.cluster.patches import merged

MOST_ANNOTATION_BYTES = 256 * 2**10
IMMUTABLE = "field is immutable"

_ROLLING = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "25%", "maxUnavailable": "25%"}}
_DEFAULTS = {
    "Deployment": {"replicas": 1, "strategy": _ROLLING},
    "StatefulSet": {"replicas": 1, "podManagementPolicy": "OrderedReady", "updateStrategy": {"type": "RollingUpdate"}},
    "Job": {"parallelism": 1, "completions": 1},
}
_FIXED = {"Deployment": ("selector",), "StatefulSet": ("selector", "volumeClaimTemplates"), "Job": ("template",)}


def with_defaults(item: Json) -> Json:
    return item | {"spec": _DEFAULTS[item["kind"]] | item["spec"]} if item["kind"] in _DEFAULTS else item


def check_patch(body: Json) -> None:
    """An apply must fit the schema before it is merged."""
    if unknown := body.keys() & {"stringdata"}:
        raise ApiError(500, f"failed to create typed patch object: {_quoted(body[min(unknown)])}: not in the schema")
    containers = merged({"containers": ()}, body.get("spec", {}).get("template", {}).get("spec", {}))["containers"]
    for container in containers:
        names = [variable["name"] for variable in container.get("env", ())]
        if len(set(names)) < len(names):
            raise ApiError(500, "failed to create typed patch object: .env: duplicate entries for key")


def validate(item: Json, old: Json | None) -> None:
    def refuse(cause: str) -> None:
        raise ApiError(422, f'{item["kind"]} "{name_of(item)}" is invalid: {cause}')

    annotations = annotations_of(item)
    if INVALID in annotations:
        values = {key: base64.b64decode(value).decode() for key, value in item.get("data", {}).items() if key == "url"}
        refuse(f"a policy denies it: {_quoted(values)}")
    if sum(map(len, annotations.values())) > MOST_ANNOTATION_BYTES:
        refuse("metadata.annotations: Too long")
    for field in _FIXED.get(item["kind"], ()) if old else ():
        if item["spec"].get(field) != old["spec"].get(field):
            refuse(f"spec.{field}: {IMMUTABLE}")
    strategy = item.get("spec", {}).get("strategy", {})
    if strategy.get("type") == "Recreate" and "rollingUpdate" in strategy:
        refuse("spec.strategy.rollingUpdate: Forbidden: may not be specified when strategy `type` is 'Recreate'")


def _quoted(value: object) -> str:
    """As Go's encoder does."""
    return json.dumps(value).replace("&", "\\u0026")
