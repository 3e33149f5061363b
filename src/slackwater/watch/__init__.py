"""`slackwater watch`: the controller that keeps a stack reconciled, and reclaims nodes even when full runs fail.

- `clusters` holds one informer cache for each cluster. Everything here reads from those, and so do drains.
- `work_queue` runs the tasks, each on its own thread. Events and timers only add to it.
- One `reclaimer` for each cluster plans reclaims as soon as a pod is unschedulable, and writes them without Pulumi.
  Where Mid comes from Prometheus, its `mid_guard` also evicts the Mid pods that a node cannot hold.
- `savings` counts what was lent, evicted and waited for, from the same caches.
- `reconciler` makes a full run: it takes the declaration from `source`, plans it and runs Pulumi.
- `back_off` paces the runs that fail, and `drains` brings one forward when a drain can go on.
- `controller` ties these together. Only the copy that `election` makes the leader runs Pulumi.
- `status` is what the watcher knows of itself, and `metrics` is made from it. `server` serves those and /healthz.
- `dependencies` holds the clock, clients and engine, which tests replace.
"""
