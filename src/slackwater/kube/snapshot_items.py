"""Decodes the items of a `List`, each into the view of its kind."""

import re
from collections.abc import Iterable
from typing import Any

import msgspec

from slackwater.kube.nulls import without_nulls
from slackwater.kube.objects import Kind, Object
from slackwater.kube.pods import Pod
from slackwater.kube.sharing import sharing

# kubectl prints these two keys first, which saves a pass over the whole item to find them.
_USUAL_START = re.compile(rb'\{\s*"apiVersion":\s*"[^"]*",\s*"kind":\s*"[^"]*"')


class _Header(msgspec.Struct, frozen=True, rename="camel", gc=False):
    api_version: str
    kind: str


class _ListedHeader(_Header, frozen=True):
    """The API leaves both out of the items of a NodeList and its like."""

    api_version: str = ""
    kind: str = ""


class _KindReader:
    def __init__(self, kind: Kind[Any]) -> None:
        self.kind = kind
        self.found: dict[tuple[str, str], Object] = {}
        self._decode = msgspec.json.Decoder(kind.view).decode
        self._share = sharing(kind)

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


class ItemReader:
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
            # Passing over it as an unknown kind would lose the pods or budgets in it.
            raise msgspec.ValidationError(f"a {header.kind} inside the List; put its items in the List itself")
        api_version, kind = header.api_version or self._listed.api_version, header.kind or self._listed.kind
        return self._readers.get((api_version.rpartition("/")[0], kind))
