"""The upstream projects' own answers, and their CRDs where a copy lies beside the checkout."""

import functools
import json
import lzma
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jsonschema
import pytest
from ruamel.yaml import YAML

SHARED = Path(__file__).resolve().parents[3] / "shared"

needs_shared = pytest.mark.skipif(not (SHARED / "upstream-crds").is_dir(), reason="the reference data is absent")


def vectors(name: str) -> list[dict[str, Any]]:
    """The cases of a file in tests/vectors."""
    with lzma.open(Path(__file__).parents[1] / "vectors" / f"{name}.jsonl.xz") as lines:
        cases = [json.loads(line) for line in lines]
    assert cases
    return cases


@functools.cache
def upstream_crd(kind: str) -> dict[str, Any]:
    (path,) = (SHARED / "upstream-crds").glob(f"*_{kind.lower().removesuffix('y')}*.yaml")
    return YAML(typ="safe").load(path)


def validate_upstream(obj: Mapping[str, Any]) -> None:
    """Raise unless upstream's CRD accepts the object and would prune none of its fields."""
    spec = upstream_crd(obj["kind"])["spec"]
    schemas = {f"{spec['group']}/{version['name']}": version["schema"] for version in spec["versions"]}
    jsonschema.Draft4Validator(_closed(schemas[obj["apiVersion"]]["openAPIV3Schema"])).validate(obj)


def _closed(schema: dict[str, Any]) -> dict[str, Any]:
    closed = dict(schema)
    if "properties" in schema:
        closed["properties"] = {name: _closed(field) for name, field in schema["properties"].items()}
        closed["additionalProperties"] = schema.get("x-kubernetes-preserve-unknown-fields", False)
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            closed[key] = _closed(schema[key])
    return closed
