"""Member clusters, their resource plugins, and how workloads' replicas are split among them."""
