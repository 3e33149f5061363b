"""Each controller takes the store and one object. It may return the seconds after which it is to run again."""

from tests.simulation.cluster.controllers import (
    daemon_sets,
    deployments,
    disruption,
    garbage,
    groups,
    jobs,
    operators,
    replica_sets,
    stateful_sets,
)

CONTROLLERS = (
    ("pods", garbage.collect),
    ("statefulsets", garbage.collect),
    ("replicasets", replica_sets.reconcile),
    ("deployments", deployments.reconcile),
    ("leaderworkersets", groups.reconcile),
    ("statefulsets", stateful_sets.reconcile),
    ("daemonsets", daemon_sets.reconcile),
    ("jobs", jobs.reconcile),
    ("databases", operators.reconcile_database),
    ("rayclusters", operators.reconcile_ray),
    ("poddisruptionbudgets", disruption.reconcile),
)
