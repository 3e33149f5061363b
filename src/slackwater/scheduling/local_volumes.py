"""Where the claims of a class without a provisioner can be bound: only to volumes that exist already, and are free."""

from collections.abc import Iterable, Sequence

import msgspec

from slackwater.kube.kinds import Claim, PersistentVolume
from slackwater.kube.quantity import Quantities, whole
from slackwater.kube.selectors import NodeSelector, NodeSelectorTerm, Requirement
from slackwater.text import grouped

ANYWHERE = NodeSelector()
"""Stands for volumes that have no node affinity."""


class LocalVolumes:
    """The volumes of one class, matched to claims as the scheduler's VolumeBinding plugin does."""

    def __init__(self, volumes: Iterable[PersistentVolume]) -> None:
        usable = sorted((volume for volume in volumes if not volume.metadata.deletion_timestamp), key=_capacity)
        self._free = grouped((_reach(volume), volume) for volume in usable if _is_free(volume))
        self._reserved = {
            f"{claim.namespace}/{claim.name}": volume for volume in usable if (claim := volume.spec.claim_ref)
        }
        self._places: dict[bytes, NodeSelector | None] = {}

    def reserved_for(self, claim: Claim) -> PersistentVolume | None:
        """The volume that names the claim. One that names an earlier claim of the same name is lost to it."""
        volume = self._reserved.get(claim.key)
        if volume and volume.spec.claim_ref and volume.spec.claim_ref.uid in ("", claim.metadata.uid):
            return volume
        return None

    def place_for(self, claims: Sequence[Claim]) -> NodeSelector | None:
        """Select the nodes where each of a pod's claims finds a volume of its own. `None` means that there is none."""
        key = msgspec.json.encode([claim.spec for claim in claims])
        if key not in self._places:
            self._places[key] = self._find_place(sorted(claims, key=_request))
        return self._places[key]

    def _find_place(self, claims: Sequence[Claim]) -> NodeSelector | None:
        anywhere = self._free.get(ANYWHERE, [])
        if _can_bind(claims, anywhere):
            return ANYWHERE
        places = [place for place, volumes in self._free.items() if _can_bind(claims, [*volumes, *anywhere])]
        return _any_of(places) if places else None


def _is_free(volume: PersistentVolume) -> bool:
    return volume.status.phase == "Available" and not volume.spec.claim_ref


def _reach(volume: PersistentVolume) -> NodeSelector:
    return volume.spec.node_affinity.required or ANYWHERE


def _can_bind(claims: Sequence[Claim], volumes: Sequence[PersistentVolume]) -> bool:
    """Both come smallest first, and each claim takes the first volume that suits it."""
    left = list(volumes)
    for claim in claims:
        taken = next((volume for volume in left if _suits(volume, claim)), None)
        if taken is None:
            return False
        left.remove(taken)
    return True


def _suits(volume: PersistentVolume, claim: Claim) -> bool:
    wanted = claim.spec
    if _capacity(volume) < _request(claim) or volume.spec.volume_mode != wanted.volume_mode:
        return False
    if wanted.selector and not wanted.selector.matches(volume.metadata.labels):
        return False
    return set(wanted.access_modes) <= set(volume.spec.access_modes)


def _any_of(selectors: Iterable[NodeSelector]) -> NodeSelector:
    """Most volumes name one host. A single term for all of those is much faster to match than one for each."""
    values: dict[str, list[str]] = {}
    terms = []
    for selector in selectors:
        for term in selector.node_selector_terms:
            labels = term.match_expressions
            if len(labels) == 1 and labels[0].operator == "In" and not term.match_fields:
                values.setdefault(labels[0].key, []).extend(labels[0].values)
            else:
                terms.append(term)
    for key, accepted in values.items():
        requirement = Requirement(key=key, operator="In", values=tuple(sorted(set(accepted))))
        terms.append(NodeSelectorTerm(match_expressions=(requirement,)))
    return NodeSelector(node_selector_terms=tuple(terms))


def _capacity(volume: PersistentVolume) -> int:
    return _storage(volume.spec.capacity)


def _request(claim: Claim) -> int:
    return _storage(claim.spec.resources.requests)


def _storage(quantities: Quantities) -> int:
    return whole(quantities.get("storage", 0))
