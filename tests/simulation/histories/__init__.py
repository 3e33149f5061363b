"""A history is plain data: a cluster, a stack, and what happens to them.

The `generator` makes one from a seed, out of `clusters` and `episodes`. `manifests` and `project` turn it into
Kubernetes objects and the stack's files, and `events` carries out what happens.
"""
