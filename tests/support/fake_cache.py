"""A `ClusterCache` with no threads, over a `FakeCluster`."""

from slackwater.kube.api.cache import ClusterCache


class FakeCache(ClusterCache):
    """Each change to the cluster shows at once, unless the cache `is_behind`. Confirming it always catches up."""

    def __init__(self, cluster, clock):
        super().__init__(cluster, clock)
        self.is_behind = False
        self.confirmed = []
        cluster.on_change = lambda: self.is_behind or self._list(list(self._informers))

    def request_proof(self, kinds, *, since, seconds=None):
        self._list([kind for kind in kinds if self.informer(kind).current_at < since])

    def confirm(self, kinds, *, since, seconds=None):
        self.confirmed += kinds
        self._list(kinds)
        if error := next(filter(None, (self.informer(kind).error for kind in kinds)), None):
            raise error

    def wait_until(self, condition, seconds):
        return condition()

    def _start(self, informer):
        informer.step()

    def _list(self, kinds):
        for informer in map(self.informer, kinds):
            informer.restart(with_list=True)
            informer.step()
