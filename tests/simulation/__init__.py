"""Runs Slackwater through seeded histories on an in-memory cluster, and checks its promises: see docs/simulation.md.

`histories` says what happens, `cluster` stands in for Kubernetes, `product` connects the real code to it, `runtime`
gives both a virtual clock, and `checks` judges. `world` joins them for one history, and `runner` runs many.
Those are about lending, and `applications` has the same parts for a fleet.
"""
