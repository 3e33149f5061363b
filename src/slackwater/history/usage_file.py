"""Reads and writes a snapshot's `_usage.json`, which has each cluster's `Usage` under its name."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated

import msgspec
import numpy as np

from slackwater.declaration.yaml.documents import read_text
from slackwater.errors import SlackwaterError
from slackwater.kube.usage import HOURS, Hourly, Usage

_MOST_BYTES = 2**30
_Row = Annotated[
    list[Annotated[float, msgspec.Meta(ge=0, le=2**62)] | None], msgspec.Meta(min_length=HOURS, max_length=HOURS)
]


def read_usage(path: Path) -> dict[str, Usage]:
    text = read_text(path, str(path), most_bytes=_MOST_BYTES)
    try:
        return msgspec.convert(json.loads(text), dict[str, Usage], dec_hook=_as_array)
    except json.JSONDecodeError as error:
        raise SlackwaterError(f"{path}:{error.lineno}: not valid JSON: {error.msg}") from error
    except (ValueError, RecursionError) as error:
        raise SlackwaterError(f"{path}:1: {error}") from error


def write_usage(path: Path, usages: Mapping[str, Usage]) -> None:
    path.write_bytes(msgspec.json.encode(usages, enc_hook=_as_lists, order="deterministic") + b"\n")


def _as_array(_: type, rows: object) -> Hourly:
    try:
        return np.array(msgspec.convert(rows, tuple[_Row, _Row]), np.float32)
    except msgspec.ValidationError as error:
        raise ValueError(f"a workload needs two lists of {HOURS} amounts or nulls") from error


def _as_lists(hourly: Hourly) -> object:
    """JSON has no NaN, so it is written as null."""
    return hourly.tolist()
