"""The API server of a member: it adds discovery, server-side apply, dry runs and admission."""

from tests.simulation.applications.histories.manifests import VERSIONS
from tests.simulation.applications.member.admission import check_patch, validate, with_defaults
from tests.simulation.cluster.errors import ApiError
from tests.simulation.cluster.objects import Json, uid_of
from tests.simulation.cluster.patches import merged, with_removals
from tests.simulation.cluster.server import Request, Server
from tests.simulation.cluster.store import Store, plural_of

_KINDS = {"leases": "Lease", "events": "Event", "namespaces": "Namespace"}
_CLUSTER_SCOPED = ("APIService", "Namespace")


class MemberServer(Server):
    def __init__(self, store: Store) -> None:
        super().__init__(store)
        self.denied: set[str] = set()
        """The plurals whose writes a webhook denies. It lets dry runs pass, so nothing foretells the failure."""
        self.without_secrets: set[object] = set()
        """The clients that may not read Secrets."""
        self._applied: dict[str, Json] = {}

    def _answer(self, request: Request):
        target = request.target
        if target.name.startswith("/api"):
            return _resources(target.name.split("/", 2)[2])
        if target.plural == "secrets" and request.client in self.without_secrets:
            raise ApiError(403, "secrets is forbidden: the user cannot list them")
        if target.plural in self.denied and request.is_write:
            raise ApiError(403, 'admission webhook "policy.example.com" denied the request')
        if request.is_apply:
            check_patch(request.body)
        return super()._answer(request)

    def _create(self, request: Request) -> Json:
        target = request.target
        manifest = {"kind": _KINDS.get(target.plural)} | request.body
        if target.namespace:
            manifest["metadata"] = manifest["metadata"] | {"namespace": target.namespace}
        if target.namespace and not self._store.get("namespaces", target.namespace):
            raise ApiError(404, f'namespaces "{target.namespace}" not found')
        if "uid" in manifest["metadata"]:
            raise ApiError(409, "uid mismatch: the object has been deleted")
        if self._store.get(target.plural, manifest["metadata"].get("name", ""), target.namespace):
            raise ApiError(409, f"{target.plural} already exists")
        manifest = _admitted(_managed(manifest) if request.is_apply else manifest, None)
        if not request.is_write:
            return manifest
        request.after = self._store.create(manifest, target.plural)
        self._applied[uid_of(request.after)] = request.body
        return request.after

    def _write(self, request: Request, item: Json) -> Json:
        if request.method != "PATCH":
            return super()._write(request, item)
        body = request.body
        for field in ("uid", "resourceVersion"):
            if body.get("metadata", {}).get(field, item["metadata"][field]) != item["metadata"][field]:
                raise ApiError(409, "the object has been modified; please apply your changes to the latest version")
        changed = _admitted(self._applied_to(item, body) if request.is_apply else merged(item, body), item)
        if not request.is_write:
            return changed
        if request.is_apply:
            self._applied[uid_of(item)] = body
        return self._store.replace(changed)

    def _applied_to(self, item: Json, body: Json) -> Json:
        changed = _managed(merged(item, with_removals(self._applied.get(uid_of(item), {}), body)))
        # A selector is one field, and a custom object keeps the nulls of its values.
        whole = {"Service": "selector", "Database": "values"}.get(item["kind"])
        return changed | {"spec": changed["spec"] | {whole: body["spec"][whole]}} if whole else changed


def _managed(item: Json) -> Json:
    """Slackwater owns each top-level field whole, until an event says that a controller has taken one."""
    if "managedFields" in item["metadata"]:
        return item
    fields = {f"f:{field}": {} for field in ("metadata", "spec", "data")}
    entry = {"manager": "slackwater", "operation": "Apply", "fieldsType": "FieldsV1", "fieldsV1": fields}
    return item | {"metadata": item["metadata"] | {"managedFields": [entry]}}


def _admitted(item: Json, old: Json | None) -> Json:
    item = with_defaults(item)
    validate(item, old)
    return item


def _resources(version: str) -> Json:
    kinds = (kind for kind, served in VERSIONS.items() if served == version)
    listed = [{"name": plural_of(kind), "kind": kind, "namespaced": kind not in _CLUSTER_SCOPED} for kind in kinds]
    return {"resources": listed}
