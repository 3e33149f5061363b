"""Loads and saves one cluster's state as a file: the `List` of `kubectl get -o json`, or a list from the API."""

import json
import re
from collections.abc import Iterable, Iterator
from mmap import ACCESS_READ, mmap
from pathlib import Path
from typing import Any

import msgspec

from slackwater.errors import SlackwaterError
from slackwater.kube.interning import interner
from slackwater.kube.objects import PREFIX, Kind, Object, without_nulls
from slackwater.kube.pods import Pod
from slackwater.kube.state import ClusterState, Unreachable

# kubectl prints these two keys first, which saves a pass over the whole item to find them.
_USUAL_START = re.compile(rb'\{\s*"apiVersion":\s*"[^"]*",\s*"kind":\s*"[^"]*"')


class _File(msgspec.Struct, rename="camel"):
    api_version: str | None = None
    kind: str | None = None
    items: list[msgspec.Raw] | None = None
    unreachable: str | None = None
    unhealthy: str | None = None
    metadata: dict[str, Any] | None = None


def load_state(path: Path, kinds: Iterable[Kind[Any]]) -> ClusterState | Unreachable:
    """Read the objects of `kinds`, in any version of their API group, and skip the rest."""
    content = _content(path)
    try:
        file = msgspec.json.decode(content, type=_File)
    except msgspec.ValidationError as error:
        raise SlackwaterError(f"{path}:1: not a Kubernetes List: {error}") from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise SlackwaterError(f"{path}:{_syntax_error(content, error)}") from error
    if file.unreachable is not None:
        return Unreachable(file.unreachable)
    if file.items is None:
        raise SlackwaterError(f'{path}:1: not a Kubernetes List: it has neither "items" nor "unreachable"')
    if file.metadata and file.metadata.get("continue"):
        raise SlackwaterError(f"{path}:1: this is one page of a longer list, so objects are missing")

    reader = _ItemReader(kinds, api_version=file.api_version or "", list_kind=file.kind or "")
    for index, item in enumerate(file.items):
        try:
            reader.read(item)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
            whole = bytes(content)
            raise SlackwaterError(f"{path}:{_line(whole, whole.find(item))}: items[{index}]: {error}") from error
    return ClusterState(reader.objects(), unhealthy=file.unhealthy)


def save_state(path: Path, state: ClusterState | Unreachable) -> None:
    """Write the views, one object a line. What a view does not name was never read, so it cannot leak."""
    if isinstance(state, Unreachable):
        path.write_bytes(msgspec.json.encode({"unreachable": state.cause}) + b"\n")
    else:
        health = b'"unhealthy":%b,' % msgspec.json.encode(state.unhealthy) if state.unhealthy else b""
        items = b",\n".join(_encoded(state))
        path.write_bytes(b'{"apiVersion":"v1","kind":"List",%b"items":[\n%b\n]}\n' % (health, items))


def _content(path: Path) -> memoryview:
    """Return the file as UTF-8. It may be gigabytes, so it is mapped and not copied."""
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


def _encoded(state: ClusterState) -> Iterator[bytes]:
    for kind, objects in state.objects.items():
        for item in objects:
            annotations = item.metadata.annotations.items()
            read = {key: value for key, value in annotations if key in kind.annotations or key.startswith(PREFIX)}
            metadata = msgspec.structs.replace(item.metadata, annotations=read)
            fields = msgspec.json.decode(msgspec.json.encode(msgspec.structs.replace(item, metadata=metadata)))
            yield msgspec.json.encode({"apiVersion": kind.api_version, "kind": kind.name} | fields)


class _Header(msgspec.Struct, frozen=True, rename="camel", gc=False):
    api_version: str
    kind: str


class _ListedHeader(_Header, frozen=True):
    """The header of an item in a NodeList or the like, where the API omits both fields."""

    api_version: str = ""
    kind: str = ""


class _KindReader:
    def __init__(self, kind: Kind[Any]) -> None:
        self.kind = kind
        self.found: dict[tuple[str, str], Object] = {}
        self._decode = msgspec.json.Decoder(kind.view).decode
        self._share = interner(kind)

    def read(self, item: msgspec.Raw) -> None:
        try:
            # Other views keep parts of their input undecoded, and a copy lets the file be closed.
            decoded = self._decode(item if self.kind.view is Pod else bytes(item))
        except msgspec.ValidationError:
            decoded = self._decode(msgspec.json.encode(without_nulls(msgspec.json.decode(item))))
        metadata = self._share(decoded).metadata
        first = self.found.setdefault((metadata.namespace, metadata.name), decoded)
        if first is not decoded and first != decoded:
            raise msgspec.ValidationError(f"the {self.kind.name} {metadata.key} is listed twice, and the two differ")


class _ItemReader:
    """Decodes each item of a `List` into the view of its kind."""

    def __init__(self, kinds: Iterable[Kind[Any]], *, api_version: str, list_kind: str) -> None:
        self._listed = _Header(api_version, list_kind.removesuffix("List") if list_kind.endswith("List") else "")
        self._readers = {(kind.group, kind.name): _KindReader(kind) for kind in kinds}
        self._by_start: dict[bytes, _KindReader | None] = {}
        self._header = msgspec.json.Decoder(_ListedHeader if api_version and self._listed.kind else _Header).decode

    def read(self, item: msgspec.Raw) -> None:
        if not (start := _USUAL_START.match(item)):
            reader = self._reader_of(item)
        elif start[0] in self._by_start:
            reader = self._by_start[start[0]]
        else:
            reader = self._by_start[start[0]] = self._reader_of(item)
        if reader:
            reader.read(item)

    def objects(self) -> dict[Kind[Any], Iterable[Object]]:
        return {reader.kind: reader.found.values() for reader in self._readers.values()}

    def _reader_of(self, item: msgspec.Raw) -> _KindReader | None:
        header = self._header(item)
        if header.kind.endswith("List") and "items" in msgspec.json.decode(item, type=dict[str, msgspec.Raw]):
            # Skipping it as an unknown kind would lose the pods or budgets in it.
            raise msgspec.ValidationError(f"a {header.kind} inside the List; put its items in the List itself")
        api_version, kind = header.api_version or self._listed.api_version, header.kind or self._listed.kind
        return self._readers.get((api_version.rpartition("/")[0], kind))


def _syntax_error(content: memoryview, error: Exception) -> str:
    """Return `line: message`, from the byte offset in the decoder's error."""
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
