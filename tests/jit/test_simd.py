"""Tests of the SIMD intrinsics against NumPy."""

import numba
import numpy as np
import pytest

from monitor.jit import simd
from monitor.jit.simd import LANES, SHORT_LANES, broadcast, convert, load, store, to_bitmask


@numba.njit
def run_float_operations(a, b, output):
    x, y = load(a, 1), load(b, 0)
    results = (x + y, 2.0 - x, x * y, x / y, min(x, y), max(x, 0.5), simd.sqrt(x * x), broadcast(3))
    for row, result in enumerate((*results, simd.where(x > y, x, 7.0))):
        store(output, row * LANES, result)
    return simd.reduce_sum(x), simd.reduce_min(x), run_conversion_and_sign_test(x * 100, output)


@numba.njit
def run_conversion_and_sign_test(x, output):
    store(output, 9 * LANES, convert(convert(x, np.int32), np.float32))
    return to_bitmask(x < 0.0)


@numba.njit
def run_integer_operations(a, b, output):
    x, y, lane_count = load(a, 0), load(b, 0), len(a)
    results = (x + y, x - y, x * y, x & y, x | y, x ^ y, x << 3, min(x, y), max(x, y))
    for row, result in enumerate((*results, x >> 2, simd.popcount_lanes(x))):
        store(output, row * lane_count, result)
    return to_bitmask(x < y), to_bitmask(x <= y), to_bitmask(x > y), to_bitmask(x >= y)


def compute_expected_bitmask(mask):
    return sum(1 << int(lane) for lane in np.flatnonzero(mask))


def test_float_operations_equal_numpy():
    a, b = np.random.default_rng(0).normal(size=(2, LANES + 1)).astype(np.float32)
    output = np.empty((10, LANES), np.float32)
    lane_sum, lane_minimum, negative_bitmask = run_float_operations(a, b, output)
    x, y = a[1:], b[:-1]
    expected = [x + y, 2 - x, x * y, x / y, np.minimum(x, y), np.maximum(x, 0.5), abs(x)]
    expected += [np.full(LANES, 3), np.where(x > y, x, 7), np.trunc(x * 100)]
    np.testing.assert_allclose(output, expected, rtol=1e-6)
    assert lane_sum == pytest.approx(x.sum(), abs=1e-5)
    assert (lane_minimum, negative_bitmask) == (x.min(), compute_expected_bitmask(x < 0))


def test_only_multiply_add_fuses_multiplication_and_addition():
    @numba.njit
    def run_unfused_and_fused(rows, output):
        x, y, z = load(rows, 0), load(rows, LANES), load(rows, 2 * LANES)
        store(output, 0, x + y * z)
        store(output, LANES, simd.multiply_add(x, y, z))

    x, y, z = rows = np.random.default_rng(2).normal(size=(3, LANES)).astype(np.float32)
    unfused, fused = output = np.empty((2, LANES), np.float32)
    run_unfused_and_fused(rows, output)
    np.testing.assert_array_equal(unfused, x + y * z)
    np.testing.assert_allclose(fused, x + y * z, atol=1e-6)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.uint16, np.uint64])
def test_integer_operations_wrap_and_compare_as_numpy(dtype):
    limits = np.iinfo(dtype)
    lane_count = SHORT_LANES if limits.bits < 32 else LANES
    x, y = np.random.default_rng(1).integers(limits.min, limits.max, (2, lane_count), dtype)
    y[::5] = x[::5]
    output = np.empty((11, lane_count), dtype)
    masks = run_integer_operations(x, y, output)
    bits = x.view(f"uint{limits.bits}")  # >> on a vector is always a logical shift
    expected = [x + y, x - y, x * y, x & y, x | y, x ^ y, x << 3, np.minimum(x, y)]
    expected += [np.maximum(x, y), bits >> 2, np.bitwise_count(bits)]
    np.testing.assert_array_equal(output, np.array(expected, dtype))
    assert masks == tuple(map(compute_expected_bitmask, (x < y, x <= y, x > y, x >= y)))


def test_multiply_high_and_sum_neighbours_equal_numpy():
    @numba.njit
    def run_filter_operations(row, output):
        current = load(row, SHORT_LANES)
        store(output, 0, simd.multiply_high(current, np.uint16(40_000)))
        sums = simd.sum_neighbours(load(row, 0), current, load(row, 2 * SHORT_LANES), (0, 0, 0, 0))
        for k in range(4):
            store(output, (k + 1) * SHORT_LANES, sums[k])

    row = np.random.default_rng(3).integers(0, 2**16, 3 * SHORT_LANES, np.uint16)
    output, indices = np.empty((5, SHORT_LANES), np.uint16), SHORT_LANES + np.arange(SHORT_LANES)
    run_filter_operations(row, output)
    np.testing.assert_array_equal(output[0], row[indices].astype(int) * 40_000 >> 16)
    np.testing.assert_array_equal(
        output[1:], [row[indices - k] + row[indices + k] for k in range(4)]
    )


def test_scalar_bit_counts_equal_python():
    run_bit_counts = numba.njit(
        lambda value: (simd.popcount_scalar(value), simd.count_trailing_zeros(value))
    )
    for value in (1, 6, 1 << 62, 0x7F00_F000):
        assert run_bit_counts(value) == (value.bit_count(), (value & -value).bit_length() - 1)


def test_gather_pairs_returns_adjacent_bytes():
    rng = np.random.default_rng(2)
    data = rng.integers(0, 256, 999, np.uint8)
    indices = rng.integers(0, 998, LANES, np.int32)
    output = np.empty(LANES, np.int32)

    @numba.njit
    def run_gather(data, indices, output):
        store(output, 0, simd.gather_pairs(data, load(indices, 0)))

    run_gather(data, indices, output)
    np.testing.assert_array_equal(output, data[indices] + 256 * data[indices + 1].astype(int))
