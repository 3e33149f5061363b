"""Persistent volumes and their claims: only what ties a pod to some nodes."""

from slackwater.kube.objects import Kind, Object, View
from slackwater.kube.selectors import NodeSelector


class VolumeNodeAffinity(View, frozen=True, kw_only=True):
    required: NodeSelector | None = None


class PersistentVolumeSpec(View, frozen=True, kw_only=True):
    node_affinity: VolumeNodeAffinity = VolumeNodeAffinity()


class PersistentVolume(Object, frozen=True, kw_only=True):
    spec: PersistentVolumeSpec = PersistentVolumeSpec()


class ClaimSpec(View, frozen=True, kw_only=True):
    volume_name: str = ""


class Claim(Object, frozen=True, kw_only=True):
    spec: ClaimSpec = ClaimSpec()


VOLUMES = Kind(api_version="v1", name="PersistentVolume", plural="persistentvolumes", view=PersistentVolume)
CLAIMS = Kind(api_version="v1", name="PersistentVolumeClaim", plural="persistentvolumeclaims", view=Claim)
