"""Slackwater puts idle Kubernetes capacity to work.

`declaration` reads what git asks for, and `snapshot` reads the clusters. `plan` passes both to the `tide`, `mid` and
`federation` planners, and has `policy` judge the result. `report` shows the plan. `engine` has Pulumi apply it, through
the `pulumi_slackwater` components and the `writers`. `cli` does this once, and `watch` does it continuously.
"""
