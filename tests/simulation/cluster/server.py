"""The API server: it answers requests from the store, and logs each one."""

import re
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple
from urllib.parse import parse_qsl

from tests.simulation.cluster.errors import ApiError
from tests.simulation.cluster.eviction import evict
from tests.simulation.cluster.objects import Json, name_of, namespace_of, owners_of, uid_of
from tests.simulation.cluster.patches import merged
from tests.simulation.cluster.selectors import query_filter
from tests.simulation.cluster.store import Change, Store
from tests.simulation.cluster.watches import Watch

_PATH = re.compile(
    r"/(?:api|apis/([^/]+))/([^/]+)(?:/namespaces/([^/]+)(?=/))?/([^/]+)(?:/([^/]+))?(?:/([^/]+))?",
)
_KINDS = {"leases": "Lease", "events": "Event"}


class Target(NamedTuple):
    group: str = ""
    version: str = ""
    namespace: str = ""
    plural: str = ""
    name: str = ""
    subresource: str = ""


@lru_cache(maxsize=4096)
def parse_url(url: str) -> tuple[Target, dict[str, str]]:
    path, _, query = url.partition("?")
    found = _PATH.fullmatch(path)
    return Target(*found.groups("")) if found else Target(name=path), dict(parse_qsl(query))


@dataclass(slots=True)
class Request:
    """An entry of the server's log."""

    client: object
    method: str
    target: Target
    query: dict[str, str]
    body: Json | None = None
    content_type: str = ""
    at: float = 0.0
    status: int = 0
    message: str = ""
    retry_after: int = 0
    before: Json | None = None
    after: Json | None = None
    """The object that a write names, as the request found it and as it left it."""

    @property
    def is_watch(self) -> bool:
        return "watch" in self.query

    @property
    def is_write(self) -> bool:
        return self.method != "GET" and "dryRun" not in self.query

    @property
    def is_apply(self) -> bool:
        return "apply-patch" in self.content_type

    @property
    def ends_pod(self) -> bool:
        return self.target.plural == "pods" and (self.method == "DELETE" or self.target.subresource == "eviction")


class Server:
    def __init__(self, store: Store) -> None:
        self.auditors: list[Callable[[Request], None]] = []
        """Each is given every entry of the log, before any controller has reacted to it."""
        self._store = store
        self._watches: defaultdict[str, list[Watch]] = defaultdict(list)
        store.listeners.append(self._tell_watches)

    def handle(self, request: Request, refusal: ApiError | None = None) -> Json | Watch | bytes:
        try:
            if refusal:
                raise refusal
            answer = self._answer(request)
            request.status = 200
        except ApiError as error:
            request.status = error.status
            request.message = str(error)
            request.retry_after = error.retry_after
            answer = {"kind": "Status", "status": "Failure", "message": str(error), "code": error.status}
        for auditor in self.auditors:
            auditor(request)
        return answer

    def expire_watches(self) -> None:
        """As after a restart, when the watch cache no longer reaches back to the clients' versions."""
        for watches in self._watches.values():
            for watch in watches:
                watch.expire()

    def _answer(self, request: Request) -> Json | Watch | bytes:
        target = request.target
        if target.name in ("/healthz", "/readyz", "/livez"):
            return b"ok"
        if not self._serves(target):
            raise ApiError(404, "the server could not find the requested resource")
        if not target.name:
            return self._read_all(request) if request.method == "GET" else self._create(request)
        item = self._store.get(target.plural, target.name, target.namespace)
        if item is None and request.is_apply:
            return self._create(request)
        if item is None:
            raise ApiError(404, f'{target.plural} "{target.name}" not found')
        if request.method == "GET":
            return item
        request.before = item
        answer = self._write(request, item)
        request.after = self._store.newest(item)
        return answer

    def _serves(self, target: Target) -> bool:
        is_built_in = "." not in target.group or re.fullmatch(r"\w+\.k8s\.io", target.group)
        definition = self._store.get("customresourcedefinitions", f"{target.plural}.{target.group}")
        return bool(target.plural and (is_built_in or definition))

    def _read_all(self, request: Request) -> Json | Watch:
        target = request.target
        query = request.query
        fields = query.get("fieldSelector", "")
        if target.namespace:
            fields += f",metadata.namespace={target.namespace}"
        matches = query_filter(fields, query.get("labelSelector", ""))
        if request.is_watch:
            watch = Watch(self._store, target.plural, matches, query)
            self._watches[target.plural] = [*(old for old in self._watches[target.plural] if old.is_open), watch]
            return watch
        items = sorted(
            filter(matches, self._store.all(target.plural)), key=lambda item: (namespace_of(item), name_of(item))
        )
        return {"metadata": {"resourceVersion": str(self._store.version)}, "items": items}

    def _create(self, request: Request) -> Json:
        target = request.target
        manifest = {"kind": _KINDS.get(target.plural)} | request.body
        if target.namespace:
            manifest = merged(manifest, {"metadata": {"namespace": target.namespace}})
        if self._store.get(target.plural, manifest["metadata"].get("name", ""), target.namespace):
            raise ApiError(409, f"{target.plural} already exists")
        request.after = self._store.create(manifest, target.plural)
        return request.after

    def _write(self, request: Request, item: Json) -> Json:
        body = request.body or {}
        if request.method in ("PATCH", "PUT"):
            changed = _changed(request, item)
            return self._store.replace(changed) if request.is_write else changed
        options = body.get("deleteOptions") or {} if request.method == "POST" else body
        for field, expected in (options.get("preconditions") or {}).items():
            if expected and expected != item["metadata"][field]:
                raise ApiError(409, f"Precondition failed: {field} in precondition: {expected}")
        if request.method == "POST":
            evict(self._store, item, options, is_dry_run=not request.is_write)
        elif request.is_write:
            self._store.delete(item, grace=options.get("gracePeriodSeconds"))
        return item

    def _tell_watches(self, change: Change) -> None:
        for watch in self._watches[change.plural]:
            if watch.is_open:
                watch.hear(change)


def _changed(request: Request, item: Json) -> Json:
    if request.method == "PUT":
        changed = request.body | {"kind": item["kind"], "metadata": item["metadata"] | request.body["metadata"]}
    else:
        changed = merged(item, request.body, strategic="strategic" in request.content_type)
    if changed["metadata"]["resourceVersion"] != item["metadata"]["resourceVersion"]:
        raise ApiError(409, "the object has been modified; please apply your changes to the latest version")
    if uid_of(changed) != uid_of(item):
        raise ApiError(422, f"{item['kind']} is invalid: metadata.uid: Invalid value: field is immutable")
    if sum(bool(owner.get("controller")) for owner in owners_of(changed)) > 1:
        raise ApiError(422, "metadata.ownerReferences: Only one reference can have Controller set to true")
    if not all(owner.get(field) for owner in owners_of(changed) for field in ("apiVersion", "kind", "name", "uid")):
        raise ApiError(422, "metadata.ownerReferences: Invalid value: a field must not be empty")
    is_status = request.target.subresource == "status"
    kept = "spec" if is_status else "status"
    return changed | {kept: item[kept]} if kept in item else changed
