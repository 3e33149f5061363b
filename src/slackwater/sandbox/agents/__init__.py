"""Simulates what would run on the nodes. No agent writes to a Node."""
