"""A large cluster, as files or on a sandbox."""
