"""Turns a workload's split into changes to its Deployments."""
