import numpy as np
import pytest

from monitor.tracking.temporal_median import _compute_median, compute_median_image


@pytest.mark.parametrize("layer_count", [1, 2, 5, 12, 13])
def test_median_equals_middle_element_of_sorted_layers(layer_count):
    stack = np.random.default_rng(0).integers(-255, 256, (layer_count, 7, 9), np.int16)
    np.testing.assert_array_equal(_compute_median(stack), np.sort(stack, axis=0)[layer_count // 2])


@pytest.mark.parametrize("shape", [(32, 64), (27, 53)])
def test_stationary_edge_is_retained_and_moving_bar_is_removed(shape):
    planes = np.full((13, *shape), 100, np.uint8)
    for index, plane in enumerate(planes):
        plane[:, 4 * index :][:, :4] = 200
    planes[:, 10:16, 20:26] += 30
    luma, _, _ = compute_median_image([(plane, plane, plane) for plane in planes])
    assert luma.shape == shape
    assert int(luma[12, 22]) - int(luma[12, 18]) == pytest.approx(30, abs=3)
    assert np.ptp(luma[20:]) <= 2
