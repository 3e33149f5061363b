"""Array types and helpers. Unless a name says otherwise, the last axis is the nodes in order of name."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

Mask = NDArray[np.bool_]
Codes = NDArray[np.intp]
Numbers = NDArray[np.float64]  # Floats are exact up to 8 PiB, and cannot overflow on an absurd request.


def mask_of(indices: Codes | Sequence[int], size: int) -> Mask:
    mask = np.zeros(size, dtype=np.bool_)
    mask[np.asarray(indices, dtype=np.intp)] = True
    return mask


def distinct(codes: Codes) -> Codes:
    """In order. `np.unique` would import `numpy.ma`, which takes longer than a small plan."""
    ordered = np.sort(codes)
    is_first = np.ones(len(ordered), dtype=np.bool_)
    is_first[1:] = ordered[1:] != ordered[:-1]
    return ordered[is_first]


def sum_by(codes: Codes | Sequence[int], size: int, weights: Numbers | None = None) -> Numbers:
    """Count each code below `size`, or sum its weights."""
    return np.bincount(np.asarray(codes, dtype=np.intp), weights, minlength=size).astype(np.float64, copy=False)
