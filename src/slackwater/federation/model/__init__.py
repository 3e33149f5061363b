"""The Kubernetes kinds that federation reads, the marks that it stores, and the plan that it returns."""
