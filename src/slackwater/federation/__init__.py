"""Splits each Deployment's replicas between member clusters, following KubeAdmiral's propagation policies.

`planner.plan_federation` is the entry point. It does no I/O, and returns the structs in `model`.

1. `members` summarises each cluster, with what its resource `plugins` report, and finds the live Deployments.
2. `placement` filters and weighs the members for a workload, and divides its replicas between them.
3. `capacity` caps each share at what the member's nodes can hold.
4. `rollout` turns the split into writes, and moves replicas only as their replacements become available.
"""
