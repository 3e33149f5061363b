"""Builders of claims, volumes, storage classes and CSINodes as JSON."""

from slackwater.kube.kinds import DEFAULT_CLASS

DRIVER = "disk.example.com"
_SIZE = {"storage": "1Gi"}


def mounting(*claims):
    """Options for `objects.pod`."""
    return {"volumes": [{"name": name, "persistentVolumeClaim": {"claimName": name}} for name in claims]}


def claim(name, *, namespace="shop", **spec):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": _SIZE}} | spec
    return _object("v1", "PersistentVolumeClaim", {"name": name, "namespace": namespace}, spec=spec)


def volume(name, *, labels=None, **spec):
    spec = {"accessModes": ["ReadWriteOnce"], "capacity": _SIZE, "csi": {"driver": DRIVER, "volumeHandle": name}} | spec
    return _object("v1", "PersistentVolume", {"name": name, "labels": labels or {}}, spec=spec)


def bound_claim(name, **options):
    return [claim(name, volumeName=name), volume(name, **options)]


def storage_class(name, *, is_default=False, **fields):
    metadata = {"name": name, "annotations": {DEFAULT_CLASS: str(is_default).lower()}}
    fields = {"provisioner": DRIVER, "volumeBindingMode": "WaitForFirstConsumer"} | fields
    return _object("storage.k8s.io/v1", "StorageClass", metadata, **fields)


def csi_node(name, limit):
    drivers = [{"name": DRIVER, "nodeID": name, "allocatable": {"count": limit}}]
    return _object("storage.k8s.io/v1", "CSINode", {"name": name}, spec={"drivers": drivers})


def _object(api_version, kind, metadata, **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}
