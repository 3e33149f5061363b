"""`slackwater watch`: the controller that keeps a stack reconciled, and reclaims nodes even when full runs fail.

- `controller` is the main loop. It runs Pulumi only while `election` says that this copy is the leader.
- `source` loads the declaration from git. `reconciler` plans it and runs Pulumi, in full or reclaim-only.
- One `reclaimer` for each cluster hears of unschedulable pods from `cache`, and tells the controller that a reclaim
  is due. If Pulumi does not act in time, the reclaimer writes to the cluster itself.
- `server` serves /healthz and `metrics`. `dependencies` holds the clock, clients and engine, which tests replace.
"""
