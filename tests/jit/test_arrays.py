"""Tests of array allocation and flags."""

import numpy as np
import pytest

from monitor.jit.arrays import allocate_aligned, set_read_only


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.float32])
def test_allocated_arrays_are_aligned_to_cache_line(dtype):
    arrays = [allocate_aligned(count, dtype) for count in range(1, 40)]
    assert [len(array) for array in arrays] == list(range(1, 40))
    assert {array.ctypes.data % 64 for array in arrays} == {0}


def test_set_read_only_clears_writeable_flag_without_copying():
    array = np.zeros(3)
    assert set_read_only(array)[0] is array
    assert not array.flags.writeable
