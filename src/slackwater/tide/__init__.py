"""Tide pools: which nodes to lend to offline work, and which to reclaim."""
