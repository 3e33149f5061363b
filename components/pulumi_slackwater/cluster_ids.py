"""Keeps a stack on the clusters that it was last applied to.

Every resource of ours records the IDs of all the stack's clusters, since `pulumi destroy` runs no program and shows
the provider one resource at a time.
"""

from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import cache

from slackwater.engine.identity import ACCEPT, Pin, accepted_ids
from slackwater.errors import SlackwaterError
from slackwater.kube.api.client import ClusterError, client_for, read_cluster_id
from slackwater.observe.snapshot import CONCURRENT_READS


def next_pins(
    contexts: Mapping[str, str], *, unreachable: Collection[str], recorded: Iterable[Mapping[str, str]]
) -> dict[str, str]:
    """Return the pin to record for each cluster. Raise if one is not the cluster that the state has by that name."""
    # A resource that was left as it was may still have the pin from before a new cluster was accepted.
    known: dict[str, set[Pin]] = {}
    for name, text in {entry for pins in recorded for entry in pins.items()}:
        known.setdefault(name, set()).add(Pin.parse(text))
    live = _read_ids(context for name, context in contexts.items() if name not in unreachable)
    pins: dict[str, Pin] = {}
    for name, context in contexts.items():
        found = None if name in unreachable else live[context]
        if isinstance(found, str):
            pins[name] = Pin(found, context)
        elif found and not (isinstance(found, ClusterError) and found.status == 0):
            raise SlackwaterError(f"cannot tell which cluster {name} is, so nothing is written: {found}")
        elif len(known.get(name, ())) == 1:
            pins[name] = min(known[name])
    _refuse_changed_ids({name: pin for name, pin in pins.items() if name in known}, known)
    return {name: str(pin) for name, pin in sorted(pins.items())}


def renamed(contexts: Mapping[str, str], pins: Mapping[str, str], gone: Mapping[str, str]) -> dict[str, str]:
    """Map each new cluster name to the name in `gone` that the same cluster had.

    Clusters are matched by ID, or by context if they cannot be read.
    """
    return {
        name: former
        for name, context in contexts.items()
        for former, was in ((former, Pin.parse(text)) for former, text in gone.items())
        if (Pin.parse(pins[name]).cluster_id == was.cluster_id if name in pins else context == was.context)
    }


def check_pins(recorded: Mapping[str, str]) -> None:
    """Check the clusters' IDs before a deletion. An unreadable cluster is skipped, as it cannot be written either."""
    known = {name: Pin.parse(text) for name, text in recorded.items()}
    live = _read_ids(pin.context for pin in known.values())
    found = {name: Pin(each, pin.context) for name, pin in known.items() if isinstance(each := live[pin.context], str)}
    _refuse_changed_ids(found, {name: [pin] for name, pin in known.items()})


def _refuse_changed_ids(found: Mapping[str, Pin], known: Mapping[str, Collection[Pin]]) -> None:
    accepted = accepted_ids()
    changed = {
        name: pin
        for name, pin in sorted(found.items())
        if pin.cluster_id not in [*accepted, *(each.cluster_id for each in known[name])]
    }
    if changed:
        lines = (
            f"  {name} was {min(known[name]).cluster_id}, and the context {pin.context} now leads to {pin.cluster_id}"
            for name, pin in changed.items()
        )
        new_ids = ",".join(sorted({*accepted, *(pin.cluster_id for pin in changed.values())}))
        advice = f"check the kubeconfig; if the cluster was rebuilt or replaced, run once with {ACCEPT}={new_ids}"
        raise SlackwaterError("\n".join(["the stack points at a different cluster than last time", *lines, advice]))


def _read_ids(contexts: Iterable[str]) -> dict[str, str | SlackwaterError]:
    distinct = set(contexts)
    with ThreadPoolExecutor(CONCURRENT_READS) as threads:
        return dict(zip(distinct, threads.map(_read_id, distinct), strict=True))


@cache
def _read_id(context: str) -> str | SlackwaterError:
    try:
        return read_cluster_id(client_for(context))
    except SlackwaterError as error:
        return error
