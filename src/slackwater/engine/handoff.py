"""Passes a plan to the Pulumi program, which would otherwise make its own."""

import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import msgspec

from slackwater.declaration.model import Declaration
from slackwater.plan.model import Plan

if TYPE_CHECKING:
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

_VARIABLE = "SLACKWATER_HANDOFF"
_KEY_VARIABLE = "SLACKWATER_HANDOFF_KEY"
_NAMESAKE_FILE = "namesake"
# Each key encrypts one message, so the nonce need not vary.
_NONCE = bytes(12)


class Handoff(NamedTuple):
    declaration: Declaration
    plan: Plan


@contextmanager
def offer(handoff: Handoff) -> Iterator[dict[str, str]]:
    """Write the plan to a file, and yield the variables that point to it and hold its key.

    The plan has every Secret's values, and a process that is killed leaves the file behind. So it is encrypted.
    """
    key = os.urandom(32)
    encrypted = _cipher(key).encrypt(_NONCE, msgspec.json.encode(handoff), None)
    with tempfile.TemporaryDirectory(prefix="slackwater-") as folder:
        file = Path(folder, "handoff")
        file.touch(mode=0o600)
        file.write_bytes(encrypted)
        del encrypted  # it may be large, and Pulumi runs for long
        yield {_VARIABLE: str(file), _KEY_VARIABLE: key.hex()}


def offered() -> Handoff | None:
    if not (path := os.environ.get(_VARIABLE)):
        return None
    key = bytes.fromhex(os.environ[_KEY_VARIABLE])
    content = _cipher(key).decrypt(_NONCE, Path(path).read_bytes(), None)
    return msgspec.json.decode(content, type=Handoff)


def _cipher(key: bytes) -> "AESGCM":
    # Commands that run no Pulumi should not pay for this import.
    from cryptography.hazmat.primitives.ciphers.aead import AESGCM

    return AESGCM(key)


def report_namesake() -> None:
    """Tell whoever offered the plan that the program refuses it, because another stack has the same name."""
    if path := os.environ.get(_VARIABLE):
        Path(path).with_name(_NAMESAKE_FILE).touch()


def has_reported_namesake(variables: Mapping[str, str]) -> bool:
    """Takes what `offer` has yielded."""
    return Path(variables[_VARIABLE]).with_name(_NAMESAKE_FILE).exists()
