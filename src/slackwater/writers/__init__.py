"""Everything that writes to a cluster. A writer takes a goal from a plan and returns what it achieved.

The Pulumi provider is a thin wrapper around these modules. `controls` and the watcher also call them directly.

- `roles` applies a pool's node roles. To lend nodes it runs a `drain`, which taints them through `fences` and
  moves their pods in `waves`, by `eviction` or `surges`, while `demand` watches for pods that need the nodes.
  `room` moves pods for a waiting one. `pool_object` writes the TideNodePool's status.
- `mid` publishes Mid resources. All node writes go through `node_patches`, which handles resourceVersion conflicts.
- `member`, `workloads` and `objects` write federation's FederatedClusters, Deployments and other objects.
  `applications` orders those writes, and asks `users` what is still needed.
- `progress` reports to the user and records Events. `applied_commit` records the last commit applied.
"""
