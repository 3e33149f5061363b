"""Spreads a stack's objects over its member clusters, following KubeAdmiral's propagation and override policies.

`planner.plan_federation` is the entry point. It does no I/O, and returns the structs in `model`.
`applications` takes the Deployments and other objects through steps 2 to 5.

1. `members` summarises each cluster, with what its resource `plugins` report, and finds the live objects.
2. `placement` filters and weighs the members for a Deployment, and divides its replicas between them.
3. `capacity` caps each share at what the member's nodes and quotas can hold.
4. `rollout` turns the split into writes, and moves replicas only as their replacements become available.
5. `objects` plans every other kind, which goes whole to its policy's members and after the workloads that need it.
"""
