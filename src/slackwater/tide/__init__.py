"""Decide which nodes of a tide pool to lend to offline work, and which to reclaim. No I/O, clock or Pulumi.

`planner.py` reads the cluster into `state/`, then runs four stages. The first three record their decisions on each
`PoolNode`, and the last turns those into the plan that `model/` defines:

1. `reserves.py` brings the online and offline reserves to their size.
2. `reclaim/` takes lent nodes back for unschedulable online pods and for the guard rails.
3. `lend/` chooses the nodes to drain: candidates, bounds, simulated scheduling, then this run's drain budget.
4. `pool_plan.py` lists the moves, and the steps that `slackwater.writers` carries out.

Nodes are named by their index: an `int` called `node` is a position in `ClusterState.nodes` and in the last axis of
every array. `pool_node` is a `PoolNode`, and `pool_node.node` its Kubernetes Node. `pool` is a `PoolState`, and
`pool.declared` is the `Pool` from git. (`model/` and `tolerations.py` know no `PoolState`: their `pool` is a `Pool`.)
"""
