"""The Mid planner: how much of each node's predicted slack to advertise. No I/O and no clock."""
