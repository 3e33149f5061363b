"""Decide which nodes of a tide pool to lend to offline work, and which to reclaim. No I/O, clock or Pulumi.

`planner.py` and `reclaim_only.py` read the cluster into `state/`, and run the list in `stages.py`. Each stage records
its decisions on a `PoolNode`. `pool_plan.py` then turns those into the plan that `model/` defines: the moves, and the
steps that `slackwater.writers` carries out.

Nodes are named by their index: an `int` called `node` is a position in `ClusterState.nodes` and in the last axis of
every array. `pool_node` is a `PoolNode`, and `pool_node.node` its Kubernetes Node. `pool` is a `PoolState`, and
`pool.declared` is the `Pool` from git. (`model/` and `tolerations.py` know no `PoolState`: their `pool` is a `Pool`.)
"""
