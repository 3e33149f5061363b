"""Watches other clusters for demand during a drain, which holds the lock that their reclaims wait for."""

import contextlib
import threading
from collections.abc import Collection
from datetime import UTC, datetime
from typing import Self

from slackwater.errors import SlackwaterError
from slackwater.kube.live import read_state
from slackwater.kube.pods import PODS
from slackwater.tide import KINDS, room_needed
from slackwater.tide.marked_pools import marked_pools
from slackwater.tide.pod_types import ONLINE_PODS, UNBOUND_PODS, may_be_demand
from slackwater.writers.member_clients import client_for

_SECONDS_BETWEEN_LOOKS = 1


class Lookout:
    def __init__(self, contexts: Collection[str], *, stack: str) -> None:
        self.alarm: str | None = None
        self._contexts, self._stack = contexts, stack
        self._done = threading.Event()

    def __enter__(self) -> Self:
        for context in self._contexts:
            threading.Thread(target=self._watch, args=[context], daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()

    def _watch(self, context: str) -> None:
        while not self._done.wait(_SECONDS_BETWEEN_LOOKS):
            # A cluster that cannot be read cannot be reclaimed in either, so it is no reason to stop.
            with contextlib.suppress(SlackwaterError):
                client = client_for(context)
                if any(map(may_be_demand, client.list(PODS, field_selector=UNBOUND_PODS, label_selector=ONLINE_PODS))):
                    state = read_state(client, KINDS)
                    pools = marked_pools(state, stack=self._stack)
                    if need := room_needed(state, pools, (), stack=self._stack, now=datetime.now(UTC)):
                        self.alarm = f"in the cluster {context}, {need}"
