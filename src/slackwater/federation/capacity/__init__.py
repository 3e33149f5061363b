"""Estimates how many replicas of a workload each member's nodes can hold."""
