"""Spreads a stack's objects over its member clusters, following KubeAdmiral's propagation and override policies.

`planner.plan_federation` is the entry point. It does no I/O, and returns the structs in `model`.
Every kind takes the same path, and `kube/object_kinds.py` has all that differs between kinds.

1. `members` summarises each cluster, with what its resource `plugins` report, and finds the live objects.
2. `placement` filters the members for an object, and chooses those for a whole copy.
3. `replicas` divides a workload's replicas instead, within the `capacity` of each member.
4. `objects` compares the result with what is live, and lists each write and each removal.
"""
