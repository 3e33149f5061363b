"""Object builders and sandbox drivers that the tests and the benchmarks share."""
