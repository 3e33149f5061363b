"""One cluster's state as a file: the `List` that `kubectl get -o json` prints, or a list that the API returns."""

import json
import re
from collections.abc import Iterable, Iterator
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

import msgspec

from slackwater.errors import SlackwaterError
from slackwater.kube.objects import PREFIX, Kind
from slackwater.kube.snapshot_items import ItemReader
from slackwater.kube.state import ClusterState, Unreachable


class _File(msgspec.Struct, rename="camel"):
    api_version: str | None = None
    kind: str | None = None
    items: list[msgspec.Raw] | None = None
    unreachable: str | None = None
    unhealthy: str | None = None
    metadata: dict[str, Any] | None = None


def load_state(path: Path, kinds: Iterable[Kind[Any]]) -> ClusterState | Unreachable:
    """Read the objects of `kinds`, in any version of their API group, and pass over the rest."""
    content = _content(path)
    try:
        file = msgspec.json.decode(content, type=_File)
    except msgspec.ValidationError as error:
        raise SlackwaterError(f"{path}:1: not a Kubernetes List: {error}") from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise SlackwaterError(f"{path}:{_syntax_fault(content, error)}") from error
    if file.unreachable is not None:
        return Unreachable(file.unreachable)
    if file.items is None:
        raise SlackwaterError(f'{path}:1: not a Kubernetes List: it has neither "items" nor "unreachable"')
    if file.metadata and file.metadata.get("continue"):
        raise SlackwaterError(f"{path}:1: this is one page of a longer list, so objects are missing")

    reader = ItemReader(kinds, api_version=file.api_version or "", list_kind=file.kind or "")
    for index, item in enumerate(file.items):
        try:
            reader.read(item)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            whole = bytes(content)
            raise SlackwaterError(f"{path}:{_line(whole, whole.find(item))}: items[{index}]: {error}") from error
    return ClusterState(reader.objects(), unhealthy=file.unhealthy)


def _content(path: Path) -> memoryview:
    """The file as UTF-8. Mapping it saves copying what may be gigabytes."""
    try:
        with path.open("rb") as file:
            content = memoryview(mmap(file.fileno(), 0, access=ACCESS_READ) if path.stat().st_size else b"")
        # PowerShell's `>` writes UTF-16.
        encoding = json.detect_encoding(bytes(content[:4]))
        return content if encoding == "utf-8" else memoryview(str(content, encoding).encode())
    except OSError as error:
        raise SlackwaterError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise SlackwaterError(f"{path}:1: not Unicode text; save the file as UTF-8") from error


def save_state(path: Path, state: ClusterState | Unreachable) -> None:
    """Write the views, one object a line. What a view does not name was never read, so it cannot leak."""
    if isinstance(state, Unreachable):
        path.write_bytes(msgspec.json.encode({"unreachable": state.cause}) + b"\n")
    else:
        health = b'"unhealthy":%b,' % msgspec.json.encode(state.unhealthy) if state.unhealthy else b""
        items = b",\n".join(_encoded(state))
        path.write_bytes(b'{"apiVersion":"v1","kind":"List",%b"items":[\n%b\n]}\n' % (health, items))


def _encoded(state: ClusterState) -> Iterator[bytes]:
    for kind, objects in state.objects.items():
        for item in objects:
            annotations = item.metadata.annotations.items()
            read = {key: value for key, value in annotations if key in kind.annotations or key.startswith(PREFIX)}
            metadata = msgspec.structs.replace(item.metadata, annotations=read)
            fields = msgspec.json.decode(msgspec.json.encode(msgspec.structs.replace(item, metadata=metadata)))
            yield msgspec.json.encode({"apiVersion": kind.api_version, "kind": kind.name} | fields)


def _syntax_fault(content: memoryview, error: Exception) -> str:
    """`line: fault`, from the byte offset that the decoder gives."""
    if isinstance(error, RecursionError):
        return "1: values nest too deeply"
    if isinstance(error, UnicodeDecodeError):
        return "1: not UTF-8 text; save the file as UTF-8"
    if fault := re.fullmatch(r"JSON is malformed: (.*) \(byte (\d+)\)", str(error)):
        offset = int(fault[2])
        character = f" {str(content[offset : offset + 1], errors='replace')!r}" * (fault[1] == "invalid character")
        return f"{_line(bytes(content), offset)}: not valid JSON: {fault[1]}{character}"
    return f"{_line(bytes(content), len(content))}: not valid JSON: the file ends too soon"


def _line(content: bytes, offset: int) -> int:
    return content.count(b"\n", 0, offset) + 1
