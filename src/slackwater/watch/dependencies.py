"""The watcher's access to the outside world. The defaults are the real ones, and tests pass fakes."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from slackwater.engine.runner import Engine
from slackwater.history.reader import HistoryReader, UsageReader
from slackwater.kube.api.cache import ClusterCache
from slackwater.kube.api.client import Client, ClientFactory, client_for
from slackwater.kube.api.clock import REAL_CLOCK, Clock


@dataclass(frozen=True, kw_only=True)
class Dependencies:
    clock: Clock = REAL_CLOCK
    shared_client: ClientFactory = client_for
    new_client: ClientFactory = Client
    """Reads the kubeconfig again, so it follows a context that has been changed."""
    cache: Callable[[Client], ClusterCache] = ClusterCache
    engine: Callable[..., Engine] = Engine
    history: Callable[[], HistoryReader] = HistoryReader
    usage: Callable[[], UsageReader] = lambda: UsageReader(lasting=True)
    start_thread: Callable[[Callable[[], None]], None] = lambda loop: threading.Thread(target=loop, daemon=True).start()


REAL = Dependencies()
