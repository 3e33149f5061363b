"""Reads YAML files into `Document`s, which can name the line of any key."""

import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

import yaml

from slackwater.declaration.yaml.parse import Node, parse, syntax_fault
from slackwater.errors import SlackwaterError
from slackwater.kube.objects import without_nulls

KeyPath = Sequence[str | int]
Fault = tuple[KeyPath, str]

_MAX_BYTES = 16 * 2**20
_MOST_ERRORS = 100
_LFS_POINTER = "version https://git-lfs.github.com/spec/"


class DeclarationError(SlackwaterError):
    """An error in the user's files. The message starts with `file:line:`."""


class Errors:
    """Collects errors, so that one run reports them all."""

    def __init__(self) -> None:
        self._lines: dict[str, None] = {}

    def __bool__(self) -> bool:
        return bool(self._lines)

    @contextmanager
    def collecting(self) -> Iterator[None]:
        try:
            yield
        except DeclarationError as error:
            self._lines.update(dict.fromkeys(str(error).split("\n")))
            if len(self._lines) > _MOST_ERRORS:
                self.raise_any()

    def raise_any(self) -> None:
        if lines := sorted(self._lines, key=_position):
            more = ["and more"] if len(lines) > _MOST_ERRORS else []
            raise DeclarationError("\n".join([*lines[:_MOST_ERRORS], *more])) from None


def _position(message: str) -> tuple[str, int]:
    found = re.match(r"(.*?):(\d+): ", message)
    return (found[1], int(found[2])) if found else ("~", 0)


def dotted(path: KeyPath) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).lstrip(".")


@dataclass(frozen=True)
class Document:
    """Plain data and its source."""

    data: Any
    source: str
    tree: Node | None = None
    """The YAML nodes behind `data`. A document built in Python has none, and so no lines."""
    text: str = field(default="", repr=False)
    """The whole file."""

    @property
    def kind(self) -> str | None:
        kind = self.data.get("kind") if isinstance(self.data, dict) else None
        return kind if isinstance(kind, str) else None

    def location(self, path: KeyPath = ()) -> str:
        """`file:line` of the key at `path`, or of the nearest enclosing one that exists."""
        if self.tree is None:
            return self.source
        return f"{self.source}:{_descend(self.tree, path)[0].line + 1}"

    def error(self, path: KeyPath, message: str) -> DeclarationError:
        return DeclarationError(": ".join(part for part in (self.location(path), dotted(path), message) if part))

    def refuse(self, faults: Iterable[Fault]) -> None:
        """Raise one error with a line for each fault, if there is any."""
        if lines := [str(self.error(*fault)).replace("\n", "\\n") for fault in islice(faults, _MOST_ERRORS)]:
            raise DeclarationError("\n".join(dict.fromkeys(lines)))

    def wrong_kind(self, expected: str) -> DeclarationError:
        found = f"a {self.kind}" if self.kind else "a document without a kind"
        return self.error(["kind"], f"{expected}, not {found}")

    def metadata_to_apply(self, *, ignore: tuple[str, ...]) -> dict[str, Any]:
        """Return the manifest's name, labels and annotations, without the keys that have an ignored prefix."""
        written = self.data["metadata"]
        metadata = {"name": written["name"]}
        for section in ("labels", "annotations"):
            if kept := {key: value for key, value in written.get(section, {}).items() if not key.startswith(ignore)}:
                metadata[section] = kept
        return metadata

    def without_nulls(self) -> "Document":
        """Drop the keys whose value is null, as Kubernetes does."""
        return replace(self, data=without_nulls(self.data))

    def part(self, *path: str | int) -> "Document":
        data = self.data
        for step in path:
            data = data[step]
        return replace(self, data=data, tree=self.tree and _descend(self.tree, path)[1])


def read_documents(path: Path) -> list[Document]:
    """Return the file's non-empty documents, with each List, RoleList and so on expanded."""
    return [item for document in _read_roots(path, last_key_wins=False) for item in _items(document)]


def read_objects(path: Path, *, last_key_wins: bool = False) -> list[Document]:
    """Like `read_documents`, for a file of Kubernetes objects. Only one that is all comments may hold none."""
    roots = _read_roots(path, last_key_wins=last_key_wins)
    objects = [item for root in roots for item in _items(root) if item.data not in ({}, [])]
    if roots and not objects:
        # This is what an export that found nothing, or a chart that rendered nothing, leaves.
        remedy = "one that is meant to declare nothing holds only comments, and no `---`"
        line = min(roots[0].tree.line if roots[0].tree else 0, roots[0].text.rstrip().count("\n")) + 1
        raise DeclarationError(f"{roots[0].source}:{line}: the file holds no object; {remedy}")
    return objects


def _read_roots(path: Path, *, last_key_wins: bool) -> list[Document]:
    source = os.path.relpath(path)
    text = read_text(path, source)
    if not text.strip():
        # A failed export leaves an empty file. Accepting it would delete everything that the file declared.
        raise DeclarationError(f"{source}:1: the file is empty; one that is meant to declare nothing holds a comment")
    if text.startswith(_LFS_POINTER):
        raise DeclarationError(f"{source}:1: the file is a Git LFS pointer; fetch its content with `git lfs pull`")
    try:
        return [Document(tree.data, source, tree, text) for tree in parse(text, last_key_wins=last_key_wins)]
    except yaml.MarkedYAMLError as error:
        line, problem = syntax_fault(text, error)
        raise DeclarationError(f"{source}:{line}: {problem}") from error
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise DeclarationError(f"{source}:{line}: {error.reason}; save the file as plain UTF-8 text") from error


def read_text(path: Path, source: str, *, most_bytes: int = _MAX_BYTES) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(most_bytes + 1)
        if len(content) > most_bytes:
            raise DeclarationError(f"{source}:1: the file is larger than {most_bytes // 2**20} MiB")
        return content.decode(json.detect_encoding(content))
    except OSError as error:
        raise DeclarationError(f"{source}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise DeclarationError(f"{source}:{line}: {error.reason}; save the file as plain UTF-8 text") from error


def _items(document: Document) -> Iterator[Document]:
    # A custom kind may end in List too, but then it has a name.
    is_list = document.kind == "List" or ((document.kind or "").endswith("List") and not _has_name(document.data))
    # Go writes a list without items as null.
    if is_list and "items" in document.data and isinstance(document.data["items"], list | None):
        for index in range(len(document.data["items"] or ())):
            yield from _items(document.part("items", index))
    elif document.data is not None:
        yield document


def _has_name(data: dict[str, Any]) -> bool:
    return isinstance(metadata := data.get("metadata"), dict) and bool(metadata.get("name"))


def _descend(tree: Node, path: KeyPath) -> tuple[Node, Node]:
    """Return the key node and value node at `path`, or at the longest part of it that exists."""
    found = (tree, tree)
    for step in path:
        if step not in found[1].children:
            break
        found = found[1].children[step]
    return found
