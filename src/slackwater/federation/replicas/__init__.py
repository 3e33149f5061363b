"""Divides a workload's replicas between members, and moves them without losing any."""
