"""Adds to a member's state what only its workloads need: quotas, and the metadata of the kinds that are propagated.

A read that is refused or fails affects only the objects that it is about, so nodes are still reclaimed.
"""

from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from http import HTTPStatus
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from slackwater.declaration.model import Declaration
from slackwater.federation.members.inventory import declared_scopes, scopes_to_list
from slackwater.federation.members.roster import inventory_of
from slackwater.kube.api.client import Client, ClusterError
from slackwater.kube.api.discovery import Discovery
from slackwater.kube.api.read import Reader, concurrently
from slackwater.kube.files import load_state
from slackwater.kube.listings import LISTINGS, Listing, Scope, listing_of
from slackwater.kube.objects import Kind
from slackwater.kube.quotas import QUOTAS
from slackwater.kube.state import ClusterState

Discoveries = Callable[[Client], Discovery]


def with_listings(reader: Reader, declaration: Declaration, discoveries: Discoveries = Discovery) -> Reader:
    declared = declared_scopes(declaration)
    needs_quotas = declaration.objects or any(cluster.pools for cluster in declaration.clusters)

    def read(client: Client, kinds: Collection[Kind[Any]]) -> ClusterState:
        with ThreadPoolExecutor(1) as thread:
            quotas = thread.submit(reader, client, [QUOTAS]) if needs_quotas else None
            state = reader(client, kinds)
            scopes = scopes_to_list(declared, inventory_of(state, declaration))
            listings = _read_listings(client, scopes, reader, discoveries(client))
        try:
            return state.replacing({QUOTAS: quotas.result().all(QUOTAS) if quotas else (), LISTINGS: listings})
        except ClusterError as error:
            failed = replace(listing_of(Scope(QUOTAS.api_version, QUOTAS.name)), fault=error.cause)
            others = (listing for listing in listings if listing.key != failed.key)
            return state.replacing({LISTINGS: [failed, *others]})

    return read


def with_saved_listings(
    file: Path, state: ClusterState, declared: Iterable[Scope], declaration: Declaration
) -> ClusterState:
    """A snapshot that kubectl made has the objects themselves, and does not say which kinds were asked for."""
    if state.all(LISTINGS) or not (scopes := scopes_to_list(declared, inventory_of(state, declaration))):
        return state
    whole = {scope._replace(namespace="") for scope in scopes}
    kinds = {scope: Kind(api_version=scope.api_version, name=scope.kind, plural="", view=scope.view) for scope in whole}
    saved = load_state(file, kinds.values())
    if not isinstance(saved, ClusterState):
        return state
    listings = (listing_of(scope, saved.all(kind)) for scope, kind in kinds.items())
    return state.replacing({LISTINGS: (replace(listing, is_partial=not listing.objects) for listing in listings)})


def _read_listings(client: Client, scopes: Collection[Scope], reader: Reader, discovery: Discovery) -> list[Listing]:
    def discover(scope: Scope) -> None:
        with suppress(ClusterError):  # `read` meets the same error
            discovery.find(scope)

    def read(scope: Scope) -> Listing:
        try:
            if (kind := discovery.find(scope)) is None:
                return replace(listing_of(scope), is_served=False)
            return listing_of(scope, reader(client, [kind]).all(kind))
        except ClusterError as error:
            return replace(listing_of(scope), fault=error.cause, is_forbidden=error.status == HTTPStatus.FORBIDDEN)

    concurrently(discover, {scope.api_version: scope for scope in scopes}.values())
    return concurrently(read, scopes)
