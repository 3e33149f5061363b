"""One cluster's state as a file: the Kubernetes `List` that `kubectl get -o json` prints."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import msgspec

from slackwater.errors import SlackwaterError
from slackwater.kube.objects import PREFIX, Kind, Object
from slackwater.kube.state import ClusterState, Unreachable


class _File(msgspec.Struct):
    items: list[msgspec.Raw] | None = None
    unreachable: str | None = None


class _Header(msgspec.Struct, rename="camel", gc=False):
    api_version: str
    kind: str


def load_state(path: Path, kinds: Iterable[Kind[Any]]) -> ClusterState | Unreachable:
    """Read the objects of `kinds`, in any version of their API group, and pass over the rest."""
    try:
        content = path.read_bytes()
        file = msgspec.json.decode(content.removeprefix(b"\xef\xbb\xbf"), type=_File)
    except OSError as error:
        raise SlackwaterError(f"{path}: {error.strerror}") from error
    except msgspec.ValidationError as error:
        raise SlackwaterError(f"{path}:1: not a Kubernetes List: {error}") from error
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise SlackwaterError(f"{path}:{_syntax_fault(content)}") from error
    if file.unreachable is not None:
        return Unreachable(file.unreachable)
    if file.items is None:
        raise SlackwaterError(f'{path}:1: not a Kubernetes List: it has neither "items" nor "unreachable"')

    objects: dict[Kind[Any], list[Object]] = {kind: [] for kind in kinds}
    readers = {(kind.group, kind.name): (msgspec.json.Decoder(kind.view), found) for kind, found in objects.items()}
    headers = msgspec.json.Decoder(_Header)
    for index, item in enumerate(file.items):
        try:
            header = headers.decode(item)
            if reader := readers.get((header.api_version.rpartition("/")[0], header.kind)):
                reader[1].append(reader[0].decode(item))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            line = content.count(b"\n", 0, content.find(bytes(item))) + 1
            raise SlackwaterError(f"{path}:{line}: items[{index}]: {error}") from error
    return ClusterState(objects)


def save_state(path: Path, state: ClusterState | Unreachable) -> None:
    """Write the views, one object a line. What a view does not name was never read, so it cannot leak."""
    if isinstance(state, Unreachable):
        path.write_bytes(msgspec.json.encode({"unreachable": state.cause}) + b"\n")
    else:
        path.write_bytes(b'{"apiVersion":"v1","kind":"List","items":[\n' + b",\n".join(_encoded(state)) + b"\n]}\n")


def _encoded(state: ClusterState) -> Iterator[bytes]:
    for kind, objects in state.objects.items():
        for item in objects:
            annotations = item.metadata.annotations.items()
            read = {key: value for key, value in annotations if key in kind.annotations or key.startswith(PREFIX)}
            metadata = msgspec.structs.replace(item.metadata, annotations=read)
            fields = msgspec.json.decode(msgspec.json.encode(msgspec.structs.replace(item, metadata=metadata)))
            yield msgspec.json.encode({"apiVersion": kind.api_version, "kind": kind.name} | fields)


def _syntax_fault(content: bytes) -> str:
    """`line: fault`. The fast decoder knows only a byte offset, so the standard one is asked for the words."""
    try:
        json.loads(content.decode("utf-8-sig"))
    except json.JSONDecodeError as error:
        return f"{error.lineno}: not valid JSON: {error.msg}"
    except UnicodeDecodeError:
        return "1: not UTF-8 text; save the file as UTF-8"
    except RecursionError:
        return "1: values nest too deeply"
    return "1: not valid JSON"
