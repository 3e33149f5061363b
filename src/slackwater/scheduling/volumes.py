"""What a pod's volumes require of a node: the right topology, and attachments within its CSI limits."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field

from slackwater.kube.kinds import (
    CLAIMS,
    CSI_NODES,
    DEFAULT_CLASS,
    STORAGE_CLASSES,
    VOLUMES,
    Claim,
    PersistentVolume,
    StorageClass,
)
from slackwater.kube.objects import Metadata
from slackwater.kube.pods import Pod
from slackwater.kube.quantity import Amounts
from slackwater.kube.selectors import NodeSelector, NodeSelectorTerm, Requirement
from slackwater.kube.state import ClusterState
from slackwater.scheduling.local_volumes import ANYWHERE, LocalVolumes
from slackwater.scheduling.shapes import ZONE
from slackwater.text import listed

ATTACHMENTS = "volume attachments of "  # Prefix of the pseudo-resource for a CSI driver's attach limit.

_UNLIMITED = 10**6
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_REGION = "topology.kubernetes.io/region"
# Each topology label of a volume, and its current name on nodes.
_ZONE_LABELS = {
    ZONE: ZONE,
    _REGION: _REGION,
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": _REGION,
}


@dataclass
class VolumeNeeds:
    """For a bound pod, these are the needs of its replacement."""

    nodes: list[NodeSelector] = field(default_factory=list)
    drivers: list[str] = field(default_factory=list)  # The CSI driver of each volume.
    unknown: str | None = None  # A claim whose volume's location is unknown.
    obstacle: str | None = None  # Why no node can take the pod.
    local_claims: dict[str, list[Claim]] = field(default_factory=dict)  # By class, those that need an existing volume.


class Storage:
    def __init__(self, state: ClusterState) -> None:
        self._claims, self._volumes = state.by_key(CLAIMS), state.by_key(VOLUMES)
        self._classes = state.by_key(STORAGE_CLASSES)
        self._classes_were_read = STORAGE_CLASSES in state.objects
        defaults = (
            name for name, each in self._classes.items() if each.metadata.annotations.get(DEFAULT_CLASS) == "true"
        )
        self._default_class = next(defaults, None)
        self._limits = {
            node.name: {
                each.name: count for each in node.spec.drivers or () if (count := each.allocatable.count) is not None
            }
            for node in state.all(CSI_NODES)
        }
        self._limited = {driver for limits in self._limits.values() for driver in limits}
        self._local: dict[str, LocalVolumes] = {}

    def attach_limits(self, node: str) -> Amounts:
        limits = self._limits.get(node, {})
        return {ATTACHMENTS + driver: limits.get(driver, _UNLIMITED) for driver in self._limited}

    def attachments(self, needs: VolumeNeeds) -> Amounts:
        """A volume that two pods of one node share counts twice, which errs towards lending less."""
        if not needs.drivers:
            return {}
        return dict(Counter(ATTACHMENTS + driver for driver in needs.drivers if driver in self._limited))

    def needs(self, pod: Pod) -> VolumeNeeds:
        needs, namespace = VolumeNeeds(), pod.metadata.namespace
        if not pod.spec.volumes:
            return needs
        for name in dict.fromkeys(pod.spec.claim_names):
            claim = self._claims.get(f"{namespace}/{name}")
            if claim is None or claim.metadata.deletion_timestamp:
                needs.unknown, needs.obstacle = name, f"its claim {name} does not exist, or is being deleted"
            else:
                self._add(needs, claim)
                needs.unknown = needs.unknown if claim.spec.volume_name else name
        for volume in pod.spec.volumes:
            if volume.ephemeral:
                name = f"{pod.name}-{volume.name}"
                # A replacement gets a new claim, so the running pod's volume does not constrain it.
                claim = None if pod.spec.node_name else self._claims.get(f"{namespace}/{name}")
                template = volume.ephemeral.volume_claim_template.spec
                self._add(needs, claim or Claim(metadata=Metadata(name=name, namespace=namespace), spec=template))
        for class_name, claims in needs.local_claims.items():
            self._add_local(needs, class_name, claims)
        return needs

    def _add_local(self, needs: VolumeNeeds, class_name: str, claims: list[Claim]) -> None:
        if class_name not in self._local:
            volumes = (volume for volume in self._volumes.values() if volume.spec.storage_class_name == class_name)
            self._local[class_name] = LocalVolumes(volumes)
        local = self._local[class_name]
        unmatched = []
        for claim in claims:
            if volume := local.reserved_for(claim):
                needs.nodes += _reachable_from(volume)
            else:
                unmatched.append(claim)
        place = local.place_for(unmatched)
        if place is None:
            names = listed([claim.name for claim in unmatched])
            needs.obstacle = f"the class {class_name} provisions nothing, and no node has free volumes for {names}"
        elif place is not ANYWHERE:
            needs.nodes.append(place)

    def _add(self, needs: VolumeNeeds, claimed: Claim) -> None:
        name = claimed.name
        claim = claimed.spec
        class_name = self._default_class if claim.storage_class_name is None else claim.storage_class_name
        if volume := self._volumes.get(claim.volume_name):
            needs.nodes += _reachable_from(volume)
            needs.drivers += [volume.spec.csi.driver] if volume.spec.csi else []
        elif claim.volume_name:
            needs.unknown, needs.obstacle = name, f"the volume {claim.volume_name} of its claim {name} does not exist"
        elif (storage_class := self._classes.get(class_name or "")) is None:
            needs.unknown = name
            if self._classes_were_read:
                needs.obstacle = f"its claim {name} has no volume, and no StorageClass that exists"
        else:
            needs.drivers.append(storage_class.provisioner)
            needs.nodes += _provisioned_in(storage_class)
            needs.nodes += _selected_for(claimed)
            if storage_class.provisioner == _NO_PROVISIONER:
                needs.unknown = name
                needs.local_claims.setdefault(storage_class.name, []).append(claimed)
            if storage_class.volume_binding_mode == "Immediate":
                needs.unknown, needs.obstacle = name, f"its claim {name} is still waiting for a volume"


def _provisioned_in(storage_class: StorageClass) -> Iterator[NodeSelector]:
    terms = []
    for topology in storage_class.allowed_topologies:
        labels = topology.match_label_expressions
        terms.append(_term(*(Requirement(key=each.key, operator="In", values=each.values) for each in labels)))
    if terms:
        yield NodeSelector(node_selector_terms=tuple(terms))


def _selected_for(claim: Claim) -> Iterator[NodeSelector]:
    """While a volume is being made for a node, the scheduler tries no other, and the pod still looks unschedulable."""
    if node := claim.metadata.annotations.get(_SELECTED_NODE):
        by_name = Requirement(key="metadata.name", operator="In", values=(node,))
        yield NodeSelector(node_selector_terms=(NodeSelectorTerm(match_fields=(by_name,)),))


def _reachable_from(volume: PersistentVolume) -> Iterator[NodeSelector]:
    """Yield the volume's node affinity, and its legacy zone labels, which constrain only nodes that have a zone."""
    if required := volume.spec.node_affinity.required:
        yield required
    for key, newer in _ZONE_LABELS.items():
        if key in volume.metadata.labels:
            values = tuple(volume.metadata.labels[key].split("__"))
            has, has_newer = (Requirement(key=label, operator="In", values=values) for label in (key, newer))
            lacks = {label: Requirement(key=label, operator="DoesNotExist") for label in _ZONE_LABELS}
            yield NodeSelector(node_selector_terms=(_term(has), _term(lacks[key], has_newer), _term(*lacks.values())))


def _term(*requirements: Requirement) -> NodeSelectorTerm:
    return NodeSelectorTerm(match_expressions=requirements)
