"""Read-only preflight checks of a stack's clusters, for use before the first apply.

`run.examine` first queries each API server: its health, RBAC (permissions.py), and CRDs and credentials
(prerequisites.py). It then reads the cluster and checks the objects: each node's usage (prerequisites.py), Mid pods and
Prometheus's series (mid.py), selectors and tolerations (pools.py), competing controllers (conflicts.py) and node
autoscalers (autoscalers.py).
Each check yields `Finding`s (findings.py), which pair a problem with its remedy.
"""
