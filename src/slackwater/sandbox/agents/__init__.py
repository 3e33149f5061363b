"""The simulated part of a sandbox: what would run on the nodes. None of it writes to a Node."""
