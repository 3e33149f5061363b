"""A model of kube-scheduler: does this pod fit that node, and where would the scheduler put it?

Pods that the scheduler cannot tell apart share a `Shape`, and each filter runs once per shape on arrays of all nodes.

1. `pod_index` sorts a cluster's pods into `shapes`, with what their `volumes` need.
2. `node_filters` checks a node alone. `pod_constraints` and `spread` check it against the other pods.
3. `allocation` combines those with each node's free resources.
4. `placement` scores the nodes and places one shape's pods, and `simulate` does so for a whole drain.
"""
