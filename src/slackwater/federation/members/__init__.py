"""What is read from each member cluster, and the plan for its FederatedCluster."""
