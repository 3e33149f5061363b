"""Clusters of many shapes, for `benchmarks.shapes`."""
