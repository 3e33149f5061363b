"""An in-memory Kubernetes, which imports nothing of Slackwater's.

Objects are plain JSON in the `store`. The `server` answers requests, with `watches`, `patches` and `eviction`. The
`controllers`, the `scheduler` and the `kubelet` hear of each change, and write to the store directly. `cluster` joins
them.
"""
