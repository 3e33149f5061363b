"""Chooses a workload's members (`select`) and their replica counts (`shares`)."""
