"""Reads the clusters, and plans nothing. Each state is whole when it is returned.

- `snapshot` reads every cluster of a stack once, or loads and saves that as files. It adds what Prometheus has.
- `listings` adds what only workloads need: quotas, and the metadata of the kinds that are propagated.
- `digests` keeps out of a saved snapshot whatever would let someone test a guess at a secret.
- `live` follows one cluster through its informer cache, for the watcher and for drains.
"""
