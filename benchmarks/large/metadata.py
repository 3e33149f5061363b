"""The bookkeeping that the API server adds to every object."""

import uuid

NOW = "2030-01-15T03:00:00Z"
EARLIER = "2030-01-12T09:41:27Z"


def metadata(name: str, namespace: str = "", **fields) -> dict:
    uid = uuid.uuid5(uuid.NAMESPACE_URL, f"{namespace}/{name}")
    common = {"name": name, "uid": str(uid), "creationTimestamp": EARLIER, "resourceVersion": str(uid.time_low)}
    return common | ({"namespace": namespace} if namespace else {}) | fields


def managed(item: dict, *, by: str, status_by: str) -> dict:
    """The object with `managedFields`: one manager of all that it says, and one of its status."""
    own = {
        key: item["metadata"][key] for key in ("annotations", "labels", "ownerReferences") if key in item["metadata"]
    }
    common = {"apiVersion": item["apiVersion"], "fieldsType": "FieldsV1", "operation": "Update", "time": EARLIER}
    item["metadata"]["managedFields"] = [
        common | {"manager": by, "fieldsV1": _fields({"metadata": own, "spec": item["spec"]})},
        common | {"manager": status_by, "fieldsV1": _fields({"status": item["status"]}), "subresource": "status"},
    ]
    return item


_LIST_KEYS = {
    "containers": "name",
    "env": "name",
    "ports": "containerPort",
    "ownerReferences": "uid",
    "conditions": "type",
    "podIPs": "ip",
}


def _fields(value: object, name: str = "") -> dict:
    if isinstance(value, dict):
        return {f"f:{key}": _fields(part, key) for key, part in value.items()}
    if key := _LIST_KEYS.get(name):
        return {f'k:{{"{key}":"{part[key]}"}}': {".": {}} | _fields(part) for part in value}
    return {}
