"""Orientation fields and their alignment, compared with NumPy references and known warps."""

import cv2
import numpy as np
import pytest
from scipy.ndimage import correlate1d

from monitor.demo.logos import draw_logo
from monitor.detection.geometry import compute_outlines, compute_quadratic_basis
from monitor.detection.orientation_field import (
    CHROMA_GAIN,
    NOISE_ENERGY,
    SATURATION_FRACTION,
    TEMPLATE_COS,
    TEMPLATE_DISCRIMINATIVE_WEIGHT,
    TEMPLATE_EDGE_WEIGHT,
    TEMPLATE_SIN,
    TEMPLATE_WEIGHT,
    WORKSPACE_COS,
    WORKSPACE_PADDING,
    WORKSPACE_SIN,
    sample_orientation_field,
)
from monitor.detection.photometric_verification import (
    GRID_DENSITIES,
    MEASURE_CORRELATION,
    MEASURE_DISCRIMINATIVE_CORRELATION,
    MEASURE_VISIBLE_FRACTION,
    TRACKING_LEVEL,
    Alignments,
    align_template,
    verify_photometric,
)
from monitor.enrolment.reference_image import preprocess_logo
from monitor.enrolment.templates import get_template_view
from tests.features.scenes import build_rgb_pyramid, compute_expected_samples, render_test_image

LINEAR_MAP = np.array([[90.0, -14.0], [10.0, 80.0]])
INTERIOR = np.s_[..., 2:-2, 2:-2]
ALL_LEVELS = range(len(GRID_DENSITIES))


def render_logo(brand):
    """Return an RGB image of the logo, and its true warp."""
    rgb, centre = preprocess_logo(draw_logo(brand))[0].render_view(LINEAR_MAP, 40)
    warp = np.c_[centre, LINEAR_MAP, np.zeros((2, 3))].astype(np.float32)
    return cv2.GaussianBlur(rgb, (0, 0), 0.7), warp


def get_grid_and_template(catalog, reference_index, level):
    grid = catalog.references.templates.grids[reference_index, level]
    return grid, get_template_view(catalog.references.templates.planes, grid)


def compute_expected_field(pyramid, warp, grid, edge_weights):
    """Compute the orientation field and the mean gradient energy with NumPy."""
    _, column_count, row_count, density = grid
    corners = np.meshgrid(
        np.arange(column_count + 1) - column_count / 2, np.arange(row_count + 1) - row_count / 2
    )
    x, y = np.moveaxis(compute_quadratic_basis(np.dstack(corners) / density) @ warp.T, 2, 0)
    spacing, double_angle, energy = np.sqrt(abs(np.linalg.det(warp[:, 1:3]))) / density, 0, 0
    for plane, gain in enumerate((1, CHROMA_GAIN, CHROMA_GAIN)):
        patch = gain * compute_expected_samples(pyramid, plane, spacing, x, y)
        dx, dy = np.diff(patch, axis=1), np.diff(patch, axis=0)
        gradient = dx[1:] + dx[:-1] + 1j * (dy[:, 1:] + dy[:, :-1])
        double_angle, energy = double_angle + gradient**2, energy + abs(gradient) ** 2
    mean_energy = np.average(np.sqrt(energy), weights=edge_weights) ** 2
    field = np.array([double_angle.real, double_angle.imag])
    field /= energy + SATURATION_FRACTION * mean_energy + NOISE_ENERGY
    for axis in (1, 2):
        field = correlate1d(field, [0.25, 0.5, 0.25], axis)
    return field, mean_energy


def align_vorqa(catalog, rgb, initial_warp):
    """Align the vorqa reference at all levels; return the warp and the measures of each level."""
    alignments, templates = Alignments.from_warps(initial_warp[None]), catalog.references.templates
    indices, margins = np.array([catalog.reference_brands.index("vorqa")]), np.ones(1)
    verify_photometric(build_rgb_pyramid(rgb), templates, indices, alignments, ALL_LEVELS, margins)
    return alignments.warps[0], alignments.measures[0]


@pytest.mark.parametrize("level", ALL_LEVELS)
def test_orientation_field_equals_numpy_reference(catalog, level):
    pyramid = build_rgb_pyramid(render_test_image())
    warp = np.array([[250, 70, -20, 4, -3, 2], [260, 15, 66, -5, 2, 6]], np.float32)
    grid, template = get_grid_and_template(catalog, 1, level)
    workspace, energy = sample_orientation_field(
        pyramid.pixels, pyramid.levels, warp, grid, catalog.references.templates.planes
    )
    field = workspace[[WORKSPACE_COS, WORKSPACE_SIN], WORKSPACE_PADDING:][:, : template[0].size]
    edge_weights = template[TEMPLATE_EDGE_WEIGHT]
    expected, expected_energy = compute_expected_field(pyramid, warp, grid, edge_weights)
    assert energy == pytest.approx(expected_energy, rel=0.01)
    field = field.reshape(expected.shape)
    np.testing.assert_allclose(field[INTERIOR], expected[INTERIOR], atol=0.01)


@pytest.mark.parametrize("shown_brand", ["vorqa", "brizmo"])
def test_correlation_measures_equal_weighted_correlation_of_fields(catalog, shown_brand):
    (rgb, warp), index = render_logo(shown_brand), catalog.reference_brands.index("vorqa")
    pyramid = build_rgb_pyramid(np.pad(rgb, ((0, 60), (0, 60), (0, 0)), "edge"))
    measures = align_template(pyramid, catalog.references.templates, index, warp, TRACKING_LEVEL)
    grid, template = get_grid_and_template(catalog, index, TRACKING_LEVEL)
    image_field, _ = compute_expected_field(pyramid, warp, grid, template[TEMPLATE_EDGE_WEIGHT])
    fields = image_field, template[[TEMPLATE_COS, TEMPLATE_SIN]]
    for measure, weight_plane in (
        (MEASURE_CORRELATION, TEMPLATE_WEIGHT),
        (MEASURE_DISCRIMINATIVE_CORRELATION, TEMPLATE_DISCRIMINATIVE_WEIGHT),
    ):
        a, b = (np.ravel(field * np.sqrt(template[weight_plane])) for field in fields)
        expected = a @ b / np.linalg.norm(a) / np.linalg.norm(b)
        assert measures[measure] == pytest.approx(expected, abs=0.02)
    correlation = measures[MEASURE_CORRELATION]
    assert (correlation > 0.9) if shown_brand == "vorqa" else (correlation < 0.5)


@pytest.mark.parametrize("seed", range(5))
def test_alignment_recovers_true_warp_from_perturbed_warp(catalog, seed):
    rgb, true_warp = render_logo("vorqa")
    initial_warp = true_warp.copy()
    initial_warp[:, :3] += np.random.default_rng(seed).choice([-2.5, 2.5], (2, 3))
    warp, measures = align_vorqa(catalog, rgb, initial_warp)
    half_size = catalog.references.geometry.half_sizes[catalog.reference_brands.index("vorqa")]
    expected_outline = compute_outlines(true_warp, half_size)
    np.testing.assert_allclose(compute_outlines(warp, half_size), expected_outline, atol=1.5)
    assert measures[:, MEASURE_CORRELATION].min() > 0.85
    assert measures[TRACKING_LEVEL, MEASURE_VISIBLE_FRACTION] > 0.95


@pytest.mark.parametrize(
    "transform",
    [lambda rgb: 255 - rgb, lambda rgb: rgb // 4 + 90],
    ids=["inverted", "low contrast"],
)
def test_correlation_is_invariant_to_inversion_and_contrast(catalog, transform):
    rgb, warp = render_logo("vorqa")
    expected = align_vorqa(catalog, rgb, warp)[1][:, MEASURE_CORRELATION]
    _, measures = align_vorqa(catalog, transform(rgb), warp)
    assert measures[:, MEASURE_CORRELATION] == pytest.approx(expected, abs=0.05)


def test_half_occluded_logo_has_visible_fraction_near_half(catalog):
    rgb, warp = render_logo("vorqa")
    rgb[:, rgb.shape[1] // 2 :] = 255
    _, measures = align_vorqa(catalog, rgb, warp)
    assert 0.3 < measures[TRACKING_LEVEL, MEASURE_VISIBLE_FRACTION] < 0.7


@pytest.mark.parametrize("value", [0, 1e6, -1e30, np.inf, np.nan])
def test_degenerate_warp_gives_no_correlation(catalog, value):
    _, measures = align_vorqa(catalog, render_logo("vorqa")[0], np.full((2, 6), value, np.float32))
    assert not (measures[:, MEASURE_CORRELATION] > 0.1).any()
