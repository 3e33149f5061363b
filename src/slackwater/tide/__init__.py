"""Tide pools: which nodes to lend to offline work, and which to reclaim. No I/O, no clock and no Pulumi."""
