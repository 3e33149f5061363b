"""Histories of applications: several members, edits in git, outages and kills. They test the promises 7 to 14.

The folders mirror those of lending, whose clock, cluster, network, runner and shrinker they use.
"""
