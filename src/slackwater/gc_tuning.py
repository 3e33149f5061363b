"""Tunes Python's garbage collector for large clusters."""

import atexit
import gc

_ALLOCATIONS_BETWEEN_COLLECTIONS = 200_000


def reduce_gc() -> None:
    """Collect rarely, and not at exit: nearly every object lives until the run ends."""
    gc.set_threshold(_ALLOCATIONS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
