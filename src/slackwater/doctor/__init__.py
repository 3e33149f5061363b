"""A read-only check of a stack's clusters, for before the first apply."""
