"""Allocation and flags of the arrays that are passed to kernels."""

from typing import Any

import numpy as np
from numba.extending import register_jitable
from numpy.typing import NDArray

_CACHE_LINE_BYTES = 64


@register_jitable  # type: ignore[untyped-decorator]
def allocate_aligned(count: int, dtype: Any) -> NDArray[Any]:
    """Allocate `count` uninitialized elements, aligned to a CPU cache line.

    A vector load that crosses a cache line costs twice as much. Callable from compiled code too.
    """
    array = np.empty(count + _CACHE_LINE_BYTES, dtype)
    start = -np.int64(array.ctypes.data) % _CACHE_LINE_BYTES // array.itemsize
    return array[start : start + count]


def set_read_only(*arrays: NDArray[Any]) -> tuple[NDArray[Any], ...]:
    """Clear the writeable flag of `arrays` and return them.

    Numba compiles separately for writable and read-only arrays. Memory-mapped arrays are read-only,
    so marking their in-memory equivalents avoids a second compilation.
    """
    for array in arrays:
        array.flags.writeable = False
    return arrays
