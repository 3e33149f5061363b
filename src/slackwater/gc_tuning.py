"""Python's garbage collector, in a process that builds a large cluster's objects."""

import atexit
import gc

_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


def reduce_gc() -> None:
    """Nearly all that a run builds lives until it ends, so looking for garbage often, or at the end, finds none."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
