"""Testing a candidate on what distinguishes its reference from the reference's siblings.

The other stages measure how much of a logo matches, and ignore colour. Siblings pass them on each
other's instances, so only the regions found by `sibling_comparison` can decide between them.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from enum import IntEnum
from functools import lru_cache

import cv2
import numpy as np

from monitor.arrays import BoolArray, Float32Array, FloatArray
from monitor.detection.catalog import Catalog
from monitor.detection.learned_verifier import sample_planes
from monitor.detection.sibling_comparison import (
    ColourDifference,
    ShapeDifference,
    SiblingComparison,
    compute_colour_distance,
)
from monitor.features.pyramid import Pyramid
from monitor.records import PixelBox

# All values were chosen on rendered wordmarks with blur, perspective and JPEG compression.
_WINDOW_SIDE_SAMPLES = 22  # along a window's shorter side
_SEARCH_RADIUS_SAMPLES = 3  # for the error of the warp, which was fitted to the whole logo
_SMOOTHING_SIGMA_SAMPLES, _CAMERA_BLUR_SIGMA_PX = 0.7, 0.8
# A region matches if the fraction of variance that its template leaves unexplained exceeds that of
# the control region by at most this.
_RESIDUAL_MARGIN = 0.09
_MIN_CORRELATION = 0.8  # however low that of the control region is
_MIN_EXTENSION_CORRELATION = 0.75  # for a word that only the sibling has to count as present
# A partly occluded region matches with this correlation, and this lead over the sibling.
_MIN_OCCLUDED_CORRELATION, _MIN_OCCLUDED_LEAD = 0.6, 0.25
_MIN_VISIBLE_CORRELATION = 0.5  # of a control region
_BORDER_ROW_COUNT = 2  # at the top and the bottom of a window
_BACKGROUND_TOLERANCE = 0.2  # relative to the control region's contrast
_MAX_TEMPLATE_BACKGROUND_DISTANCE = 12
_MIN_OCCLUDED_FRACTION = 0.2  # of the background samples
_MAX_COLOUR_DISTANCE = 0.5  # from the enrolled colour; see compute_colour_distance
_MIN_COLOUR_COVERAGE = 0.8  # of the highest, for a sample to be used for the colour
_MIN_UNOCCLUDED_CORRELATION = 0.75
_CACHED_PAIR_COUNT = 128  # each takes about 400 kB
_CORNERS = (0, 0, -1, -1), (0, -1, -1, 0)  # indexes the corners of a 2D array


class Verdict(IntEnum):
    """Whether an instance shows what distinguishes its reference. The lowest of several counts."""

    CONTRADICTED = 0  # it shows a sibling, or a variant that is not enrolled
    OCCLUDED = 1  # the distinguishing region is covered, or outside the image
    CONSISTENT = 2


class _Window:
    """A box of a comparison's canvas, resampled as two templates and as points to observe."""

    def __init__(self, comparison: SiblingComparison, box: PixelBox, min_side: int) -> None:
        x0, y0, x1, y1 = self._box = box
        scale = min(_WINDOW_SIDE_SAMPLES / min_side, 1)
        self._size = width, height = (
            max(round((x1 - x0) * scale), 1),
            max(round((y1 - y0) * scale), 1),
        )
        self.own_colours = self.resample_canvas(comparison.own_image)
        self.sibling_colours = self.resample_canvas(comparison.sibling_image)
        self.own_grey = _project_to_grey(self.own_colours)
        self.sibling_grey = _project_to_grey(self.sibling_colours)
        self._spacing = 1 / (scale * comparison.pixels_per_unit)  # logo units per sample
        radius = _SEARCH_RADIUS_SAMPLES
        x, y = np.meshgrid(
            x0 + (np.arange(-radius, width + radius) + 0.5) * (x1 - x0) / width - 0.5,
            y0 + (np.arange(-radius, height + radius) + 0.5) * (y1 - y0) / height - 0.5,
        )
        points = np.stack([x, y, np.ones_like(x)], axis=-1) @ comparison.pixel_to_logo.T
        self.basis = _compute_extrapolating_basis(points, comparison.half_size)

    def resample_canvas(self, canvas: Float32Array) -> Float32Array:
        x0, y0, x1, y1 = self._box
        return np.asarray(
            cv2.resize(canvas[y0:y1, x0:x1], self._size, interpolation=cv2.INTER_AREA)
        )

    def blur_template(self, template: Float32Array, warp: FloatArray) -> Float32Array:
        """Reduce `template` to the resolution of an instance at `warp`."""
        spacing_px = np.hypot(*warp[:, 1:3]) * self._spacing + 0.05
        sigma_x, sigma_y = np.hypot(_SMOOTHING_SIGMA_SAMPLES, _CAMERA_BLUR_SIGMA_PX / spacing_px)
        return np.asarray(cv2.GaussianBlur(template, (0, 0), sigma_x, None, sigma_y))


class _Observation:
    """The samples of `window` in `pyramid`, for an instance at `warp`."""

    def __init__(self, window: _Window, pyramid: Pyramid, warp: FloatArray) -> None:
        self._window, self._warp = window, warp
        self._colours = cv2.merge(list(sample_planes(pyramid, warp, window.basis)))
        smoothed = cv2.GaussianBlur(self._colours, (0, 0), _SMOOTHING_SIGMA_SAMPLES)
        self._grey = _project_to_grey(np.asarray(smoothed))

    def match_template(self, grey: Float32Array) -> tuple[float, tuple[int, int]]:
        """Return the highest absolute correlation with `grey`, and its (x, y) offset in samples."""
        if np.ptp(grey) < _MAX_TEMPLATE_BACKGROUND_DISTANCE:
            return 0.0, (_SEARCH_RADIUS_SAMPLES, _SEARCH_RADIUS_SAMPLES)
        template = self._window.blur_template(grey, self._warp)
        scores = cv2.matchTemplate(self._grey, template, cv2.TM_CCOEFF_NORMED)
        _, correlation, _, (x, y) = cv2.minMaxLoc(abs(scores))
        return correlation, (x, y)

    def get_colours(self, offset: tuple[int, int]) -> Float32Array:
        """Return the samples that correspond to the window's templates at `offset`."""
        (x, y), (height, width) = offset, self._window.own_grey.shape
        return np.asarray(self._colours[y : y + height, x : x + width])


class _ShapeTest:
    """Compares a region with both templates, by the standard that its control region sets."""

    def __init__(self, comparison: SiblingComparison, difference: ShapeDifference) -> None:
        x0, y0, x1, y1 = difference.box
        self._has_own_shape = difference.has_own_shape
        self._window = window = _Window(comparison, difference.box, min(x1 - x0, y1 - y0))
        self._control = _Window(comparison, difference.control_box, min(x1 - x0, y1 - y0))
        self.windows = (window, self._control)
        # Another glyph leaves the rows above and below it empty, but an occluder crosses them.
        is_border = np.ones(window.own_grey.shape, np.bool_)
        is_border[_BORDER_ROW_COUNT:-_BORDER_ROW_COUNT] = False
        background = np.median(window.own_colours[is_border], axis=0)
        self._is_border = is_border & _find_flat_area(window.own_colours, background)
        self._is_control_background = _find_flat_area(self._control.own_colours, background)

    def run_test(self, pyramid: Pyramid, warp: FloatArray) -> Verdict:
        window = self._window
        if self._has_own_shape and not _is_in_image(window, pyramid, warp):
            return Verdict.OCCLUDED
        region = _Observation(window, pyramid, warp)
        own_correlation, _ = region.match_template(window.own_grey)
        sibling_correlation, _ = region.match_template(window.sibling_grey)
        is_own = own_correlation >= sibling_correlation
        if not self._has_own_shape:
            if not is_own and sibling_correlation >= _MIN_EXTENSION_CORRELATION:
                return Verdict.CONTRADICTED
            # The sibling's word may be hidden together with the end of the logo next to it.
            control = _Observation(self._control, pyramid, warp)
            is_visible = (
                control.match_template(self._control.own_grey)[0] > _MIN_VISIBLE_CORRELATION
            )
            return Verdict.CONSISTENT if is_visible else Verdict.OCCLUDED
        match_verdict = Verdict.CONSISTENT if is_own else Verdict.CONTRADICTED
        correlation = max(own_correlation, sibling_correlation)
        if correlation**2 >= 1 - _RESIDUAL_MARGIN:  # sufficient for any control region
            return match_verdict
        control = _Observation(self._control, pyramid, warp)
        control_correlation, control_offset = control.match_template(self._control.own_grey)
        if correlation**2 >= max(control_correlation**2 - _RESIDUAL_MARGIN, _MIN_CORRELATION**2):
            return match_verdict
        colours = region.get_colours(control_offset)
        if not self._is_occluded(colours, control.get_colours(control_offset)):
            return Verdict.CONTRADICTED
        required = max(_MIN_OCCLUDED_CORRELATION, sibling_correlation + _MIN_OCCLUDED_LEAD)
        return Verdict.CONSISTENT if own_correlation > required else Verdict.OCCLUDED

    def _is_occluded(self, colours: Float32Array, control_colours: Float32Array) -> bool:
        """Return whether the background is uniform in the control region but not in the region."""
        border = colours[self._is_border]
        control_background = control_colours[self._is_control_background]
        if not len(border) or not len(control_background):
            return False
        background = np.median(control_background, axis=0)
        contrast = np.quantile(np.linalg.norm(control_colours - background, axis=2), 0.95)
        control_fraction, border_fraction = (
            np.mean(np.linalg.norm(samples - background, axis=1) > _BACKGROUND_TOLERANCE * contrast)
            for samples in (control_background, border)
        )
        return bool(control_fraction < _MIN_OCCLUDED_FRACTION < border_fraction)


class _ColourTest:
    """Compares the observed colour of an area with its colour in both references."""

    def __init__(self, comparison: SiblingComparison, difference: ColourDifference) -> None:
        x, y, width, height = cv2.boundingRect(difference.mask.view(np.uint8))
        margin, (canvas_height, canvas_width) = _SEARCH_RADIUS_SAMPLES, difference.mask.shape
        x1, y1 = min(x + width + margin, canvas_width), min(y + height + margin, canvas_height)
        box = max(x - margin, 0), max(y - margin, 0), x1, y1
        self._window = _Window(comparison, box, _WINDOW_SIDE_SAMPLES)
        self.windows = (self._window,)
        self._enrolled_colours = np.array([difference.own_colour, difference.sibling_colour])
        self._coverage = self._window.resample_canvas(difference.mask.astype(np.float32))

    def run_test(self, pyramid: Pyramid, warp: FloatArray) -> Verdict:
        window = self._window
        observation = _Observation(window, pyramid, warp)
        correlation, offset = observation.match_template(window.own_grey)
        observed = observation.get_colours(offset)
        coverage = window.blur_template(self._coverage, warp)
        is_used = coverage >= _MIN_COLOUR_COVERAGE * coverage.max()
        colour = np.median(observed[is_used], axis=0)
        # Blur mixes a thin stroke with its surroundings; do the same to the enrolled colours.
        expected_colours = [
            np.median(window.blur_template(template, warp)[is_used], axis=0)
            for template in (window.own_colours, window.sibling_colours)
        ]
        distances = compute_colour_distance(
            np.array([expected_colours, self._enrolled_colours]), colour
        )
        own_distance, sibling_distance = distances.min(axis=0)
        if own_distance <= min(sibling_distance, _MAX_COLOUR_DISTANCE):
            return Verdict.CONSISTENT
        if sibling_distance > _MAX_COLOUR_DISTANCE and correlation < _MIN_UNOCCLUDED_CORRELATION:
            return Verdict.OCCLUDED
        return Verdict.CONTRADICTED


class SiblingVerifier:
    """Tests instances of the references in `catalog` against their siblings."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        table, brands = catalog.siblings, catalog.reference_brands
        self.is_shared_part: BoolArray = np.zeros(len(brands), np.bool_)
        self.has_siblings: BoolArray = np.zeros(len(brands), np.bool_)
        self._rows_by_reference: dict[int, list[int]] = defaultdict(list)
        pairs = zip(table.reference_index.tolist(), table.sibling_index.tolist(), strict=True)
        for row, (index, sibling_index) in enumerate(pairs):
            if brands[index] != brands[sibling_index]:  # brands can be merged after enrolment
                self._rows_by_reference[index].append(row)
                self.has_siblings[index] = True
                self.is_shared_part[index] |= table.is_shared_part[row]
        self._get_tests = lru_cache(_CACHED_PAIR_COUNT)(self._build_tests)

    def verify_candidate(self, pyramid: Pyramid, reference_index: int, warp: FloatArray) -> Verdict:
        """Test the instance of reference `reference_index` at the (2, 6) `warp` in `pyramid`."""
        verdict = Verdict.CONSISTENT
        for test in self._iterate_tests(reference_index):
            verdict = min(verdict, test.run_test(pyramid, warp))
            if verdict == Verdict.CONTRADICTED:
                break
        return verdict

    def compute_tested_points(self, reference_index: int, warp: FloatArray) -> FloatArray:
        """Return the (n, 2) corners in pixels of the regions that `verify_candidate` samples."""
        tests = self._iterate_tests(reference_index)
        corners = [window.basis[_CORNERS] for test in tests for window in test.windows]
        return np.asarray(np.reshape(corners, (-1, 6)) @ warp.T)

    def is_sibling(self, reference_index: int, other_index: int) -> bool:
        """Return whether reference `other_index` is a sibling of reference `reference_index`."""
        rows = self._rows_by_reference.get(reference_index, [])
        return other_index in self._catalog.siblings.sibling_index[rows]

    def _iterate_tests(self, reference_index: int) -> Iterator[_ShapeTest | _ColourTest]:
        for row in self._rows_by_reference.get(reference_index, ()):
            yield from self._get_tests(row)

    def _build_tests(self, row: int) -> Sequence[_ShapeTest | _ColourTest]:
        """Return the tests of one row of the sibling table. Colour counts only if shape cannot."""
        references, table = self._catalog.references, self._catalog.siblings
        index = int(table.reference_index[row])
        comparison = SiblingComparison(
            references.thumbnails,
            references.geometry.half_sizes,
            index,
            int(table.sibling_index[row]),
            table.transform[row],
            is_part=references.parts.is_part[index],
        )
        if comparison.shape_differences:
            return [_ShapeTest(comparison, region) for region in comparison.shape_differences]
        colour_difference = comparison.colour_difference
        return [_ColourTest(comparison, colour_difference)] if colour_difference else []


def _compute_extrapolating_basis(points: FloatArray, half_size: FloatArray) -> Float32Array:
    """Return the quadratic basis of (..., 2) `points`, extended linearly outside the logo."""
    x, y = points[..., 0], points[..., 1]
    box_x, box_y = x.clip(-half_size[0], half_size[0]), y.clip(-half_size[1], half_size[1])
    quadratic_terms = [
        box_x * (2 * x - box_x),
        box_x * y + box_y * (x - box_x),
        box_y * (2 * y - box_y),
    ]
    return np.stack([np.ones_like(x), x, y, *quadratic_terms], axis=-1, dtype=np.float32)


def _project_to_grey(colours: Float32Array) -> Float32Array:
    """Project (height, width, 3) `colours` onto their principal axis."""
    _, axes = cv2.PCACompute(colours.reshape(-1, 3), np.empty(0), maxComponents=1)
    return np.asarray(colours @ axes[0], np.float32)


def _find_flat_area(colours: Float32Array, colour: FloatArray) -> BoolArray:
    """Return the mask of the samples of `colours` that have `colour`, as do their neighbours."""
    is_close = np.linalg.norm(colours - colour, axis=2) < _MAX_TEMPLATE_BACKGROUND_DISTANCE
    return np.asarray(cv2.erode(is_close.view(np.uint8), np.ones((3, 3))) > 0)


def _is_in_image(window: _Window, pyramid: Pyramid, warp: FloatArray) -> bool:
    """Return whether the centre of `window` is inside the image."""
    centre = window.basis[_CORNERS].mean(axis=0) @ warp.T
    return bool((centre >= 0).all() and (centre < pyramid.size).all())
