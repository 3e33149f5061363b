"""`slackwater explain`: why the plan treats one node or workload as it does. Start at `subject`."""
