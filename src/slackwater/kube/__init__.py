"""Kubernetes itself: quantities, selectors, typed views of objects, the client and snapshots."""
