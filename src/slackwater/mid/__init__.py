"""Plans Koordinator's Mid resources: capacity that production pods request but are predicted not to use.

For each node, with no I/O and no clock:

1. `node_metrics`, `pods` and `overrides` read its NodeMetric, its pods' requests and its own settings.
   With `midSource: prometheus`, `measurements` and `prediction` work out what a NodeMetric would say, from the
   figures that are `possible`.
2. `formula` turns those into an offer, or a reason why there is none. `lent_nodes` have none.
3. `decision` compares the offer with what the node advertises (`marks`), and decides whether to write.
4. `planner` gathers the decisions into a `plan`, which `writers.mid` applies.
5. Where no koordlet guards the node, `shortage` chooses the Mid pods that `watch` is to evict.
"""
