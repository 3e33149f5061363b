"""Kubernetes objects as Slackwater sees them.

Objects come from the API server (`api`) or a snapshot (`files`), and are decoded into views: frozen structs with only
the fields that planners read (`objects`, `nodes`, `pods`, `workloads`, `kinds`, `tide_pools`). A `ClusterState`
(`state`) holds one cluster's views. `interning` and `pod_groups` keep large clusters cheap. `quantity`, `selectors` and
`taints` follow Kubernetes' own rules, and `marks` is the base of the annotations that Slackwater writes.
"""
