"""Building a reference's templates for photometric verification, one per grid density.

In this module a `template` is a (TEMPLATE_PLANE_COUNT, rows, columns) array.
"""

from collections.abc import Iterable

import cv2
import numpy as np

from monitor.arrays import Float32Array, Float64Array, Int64Array, UInt8Array
from monitor.detection.geometry import compute_quadratic_basis
from monitor.detection.learned_verifier import ReferencePatches, build_reference_patches
from monitor.detection.orientation_field import (
    GRID_COLUMNS,
    GRID_OFFSET,
    GRID_ROWS,
    TEMPLATE_COS,
    TEMPLATE_DISCRIMINATIVE_WEIGHT,
    TEMPLATE_EDGE_WEIGHT,
    TEMPLATE_LUMA,
    TEMPLATE_PART_INDEX,
    TEMPLATE_PLANE_COUNT,
    TEMPLATE_SIN,
    TEMPLATE_WEIGHT,
    WORKSPACE_COS,
    WORKSPACE_PADDING,
    WORKSPACE_SIN,
    WORKSPACE_Y,
    get_plane_length,
    sample_orientation_field,
)
from monitor.detection.photometric_verification import (
    GRID_DENSITIES,
    PART_COUNT,
    QUADRATIC_PENALTY,
    WARP_PARAMETER_COUNT,
    Templates,
)
from monitor.enrolment.reference_image import ReferenceImage
from monitor.features.pyramid import Pyramid, build_pyramid
from monitor.jit.arrays import set_read_only
from monitor.records import YuvImage

# All values were chosen empirically.
_BORDER_POINTS = 4  # grid points around the logo's bounding box
_FILTER_BORDER_POINTS = 2  # the outermost of those have weight 0, and only feed the filters
# About twice the resolution of the learned verifier's input.
_VERIFIER_RENDER_SIZE_PX, _VERIFIER_RENDER_MARGIN_PX = 112, 40
_RENDER_PX_PER_POINT, _RENDER_BLUR_SIGMA_PX = 2.0, 0.6
# A more elongated logo gets denser grids: with fewer points across it, alignment diverges.
_MAX_UNSCALED_ASPECT_RATIO = 10
_MAX_ROW_POINTS = WORKSPACE_PADDING - 64  # a row, its border and two vectors fit in the padding
_PART_LEVEL = 2  # the index in GRID_DENSITIES at which the PART_COUNT regions are computed
_MIN_RELATIVE_EDGE_STRENGTH = 0.04  # for the convex hull; relative to the strongest edge
_DAMPING = 1.0  # added to the diagonal of the Hessian, as in Levenberg-Marquardt
# Discriminative weights.
_MAX_SHARED_EDGE_DISCOUNT = 0.95  # for an edge that all hard negatives have
_STRENGTH_EPSILON = 0.02
_MAX_FLAT_STRENGTH = 0.03  # a point with a weaker field is in a flat area
_FLAT_AREA_WEIGHT = 0.3  # relative to an edge that no hard negative has

_FIELD_PLANES = [TEMPLATE_COS, TEMPLATE_SIN]


def build_templates(image: ReferenceImage) -> tuple[Templates, list[float]]:
    """Return the templates of `image` and its mean gradient energy at each level."""
    aspect_ratio = image.half_size.max() / image.half_size.min()
    density_scale = np.sqrt(max(aspect_ratio / _MAX_UNSCALED_ASPECT_RATIO, 1))
    max_density = int(_MAX_ROW_POINTS / (2 * image.half_size.max()))
    densities = [min(round(density * density_scale), max_density) for density in GRID_DENSITIES]
    level_templates, energies = zip(
        *(_build_template(image, density) for density in densities), strict=True
    )
    part_centres = _compute_part_centres(level_templates[_PART_LEVEL], densities[_PART_LEVEL])
    grids, planes, inverse_hessians, offset = [], [], [], 0
    for density, template in zip(densities, level_templates, strict=True):
        displacements = _compute_point_coordinates(template, density)[..., None, :] - part_centres
        template[TEMPLATE_PART_INDEX] = (displacements**2).sum(axis=-1).argmin(axis=-1)
        _, row_count, column_count = template.shape
        grids.append((offset, column_count, row_count, density))
        planes.append(_flatten_template(template))
        inverse_hessians.append(_compute_inverse_hessian(template, density))
        offset += len(planes[-1])
    templates = Templates(
        grids=np.array([grids]),
        planes=np.concatenate(planes),
        inverse_hessians=np.array([inverse_hessians], np.float32),
    )
    set_read_only(*templates)
    return templates, list(energies)


def apply_discriminative_weights(
    templates: Templates, pyramid: Pyramid, hard_negative_warps: Iterable[Float32Array]
) -> Templates:
    """Return `templates` with a lower discriminative weight on edges that hard negatives share.

    `templates` holds one reference. `hard_negative_warps` holds, for each level, the (n, 2, 6)
    warps of the hard negatives in `pyramid`.
    """
    planes = templates.planes.copy()
    for grid, warps in zip(templates.grids[0], hard_negative_warps, strict=True):
        template = get_template_view(planes, grid)
        negative_field = np.zeros((2, grid[GRID_ROWS], grid[GRID_COLUMNS]), np.float32)
        for warp in warps:
            field, _, _ = _sample_field(pyramid, warp, grid, templates.planes)
            negative_field += field / len(warps)
        inner_products = (template[_FIELD_PLANES] * negative_field).sum(axis=0)
        shared_strength = cv2.GaussianBlur(inner_products, (0, 0), 1)
        strength = cv2.GaussianBlur(_compute_edge_strength(template), (0, 0), 1)
        shared_fraction = (shared_strength / (strength + _STRENGTH_EPSILON)).clip(0, 1)
        rarity = 1 - _MAX_SHARED_EDGE_DISCOUNT * shared_fraction
        area_weight = np.where(strength > _MAX_FLAT_STRENGTH, 1, _FLAT_AREA_WEIGHT)
        template[TEMPLATE_DISCRIMINATIVE_WEIGHT] *= rarity**2 * area_weight
    set_read_only(planes)
    return templates._replace(planes=planes)


def get_template_view(planes: Float32Array, grid: Int64Array) -> Float32Array:
    """Return the template of `grid` as a view of the flat `planes`."""
    padded = planes[grid[GRID_OFFSET] :][: TEMPLATE_PLANE_COUNT * get_plane_length(grid)]
    return _reshape_planes(padded.reshape(TEMPLATE_PLANE_COUNT, -1), grid)


def _flatten_template(template: Float32Array) -> Float32Array:
    """Return a read-only copy of `template` in the padded, flat layout of Templates.planes."""
    plane_count, row_count, column_count = template.shape
    padding = get_plane_length(np.array([0, column_count, row_count])) - row_count * column_count
    planes = np.pad(template.reshape(plane_count, -1), ((0, 0), (0, padding))).ravel()
    set_read_only(planes)
    return planes


def _reshape_planes(planes: Float32Array, grid: Int64Array) -> Float32Array:
    """View (n, padded length) `planes` as (n, rows, columns)."""
    row_count, column_count = grid[GRID_ROWS], grid[GRID_COLUMNS]
    return planes[:, : row_count * column_count].reshape(len(planes), row_count, column_count)


def _compute_edge_strength(template: Float32Array) -> Float32Array:
    """Return the squared length of the orientation field at each point."""
    return np.asarray((template[_FIELD_PLANES] ** 2).sum(axis=0))


def _compute_point_coordinates(template: Float32Array, density: int) -> Float64Array:
    """Return the (rows, columns, 2) coordinates of the grid points, in logo units."""
    _, row_count, column_count = template.shape
    x, y = np.meshgrid(
        np.arange(column_count) - (column_count - 1) / 2, np.arange(row_count) - (row_count - 1) / 2
    )
    return np.asarray(np.stack([x, y], axis=-1) / density)


def _sample_field(
    pyramid: Pyramid, warp: Float32Array, grid: Int64Array, template_planes: Float32Array
) -> tuple[Float32Array, Float32Array, float]:
    """Return the (2, rows, columns) field, the luma and the mean gradient energy of a patch."""
    workspace, energy = sample_orientation_field(
        pyramid.pixels, pyramid.levels, warp, grid, template_planes
    )
    planes = _reshape_planes(workspace[:, WORKSPACE_PADDING:], grid)
    return planes[[WORKSPACE_COS, WORKSPACE_SIN]], planes[WORKSPACE_Y], energy


def build_verifier_patch(image: ReferenceImage) -> ReferencePatches:
    """Render the reference on the learned verifier's canvas."""
    linear_map = _VERIFIER_RENDER_SIZE_PX * np.eye(2)
    rgb, centre = image.render_view(linear_map, _VERIFIER_RENDER_MARGIN_PX)
    warp = np.c_[centre, linear_map, np.zeros((2, 3))]
    return build_reference_patches(build_pyramid(YuvImage.from_rgb(rgb)), warp, image.half_size)


def _build_template(image: ReferenceImage, density: int) -> tuple[Float32Array, float]:
    """Return the template with `density` points per logo unit, and its mean gradient energy."""
    column_count, row_count = (
        np.ceil(2 * image.half_size * density).astype(int) + 2 * _BORDER_POINTS
    )
    linear_map = _RENDER_PX_PER_POINT * density * np.eye(2)
    rgb, centre = image.render_view(linear_map, 2 * _RENDER_PX_PER_POINT * _BORDER_POINTS)
    blurred = np.asarray(cv2.GaussianBlur(rgb, (0, 0), _RENDER_BLUR_SIGMA_PX), np.uint8)
    pyramid = build_pyramid(YuvImage.from_rgb(blurred))
    warp = np.c_[centre, linear_map, np.zeros((2, 3))].astype(np.float32)
    grid = np.array([0, column_count, row_count, density])
    set_read_only(grid)
    template = np.zeros((TEMPLATE_PLANE_COUNT, row_count, column_count), np.float32)
    border = _BORDER_POINTS if image.background_colour is None else _FILTER_BORDER_POINTS
    template[[TEMPLATE_WEIGHT, TEMPLATE_EDGE_WEIGHT], border:-border, border:-border] = 1
    for _ in range(2):  # the edge weights and the mean gradient energy depend on each other
        field, luma, energy = _sample_field(pyramid, warp, grid, _flatten_template(template))
        template[_FIELD_PLANES] = field
        template[TEMPLATE_EDGE_WEIGHT] = template[TEMPLATE_WEIGHT] * _compute_edge_strength(
            template
        )
    template[TEMPLATE_LUMA] = luma / np.sqrt(energy + 1)
    weight = template[TEMPLATE_WEIGHT] * _compute_hull_mask(template)
    total_strength = (weight * _compute_edge_strength(template)).sum()
    template[[TEMPLATE_WEIGHT, TEMPLATE_DISCRIMINATIVE_WEIGHT]] = weight / (total_strength + 1e-6)
    return template, energy


def _compute_hull_mask(template: Float32Array) -> UInt8Array:
    """Return a mask of the convex hull of the edges. Scene content outside it is ignored."""
    strength = _compute_edge_strength(template)
    edge_mask = (strength > _MIN_RELATIVE_EDGE_STRENGTH * strength.max()).view(np.uint8)
    hull_mask = cv2.dilate(edge_mask, np.ones((3, 3)))
    edge_points = np.argwhere(edge_mask * template[TEMPLATE_WEIGHT])[:, ::-1]
    if len(edge_points):
        cv2.fillConvexPoly(hull_mask, cv2.convexHull(edge_points.astype(np.int32)), [1])
    return np.asarray(hull_mask)


def _compute_part_centres(template: Float32Array, density: int) -> Float64Array:
    """Return the (PART_COUNT, 2) centroids of parts with equal edge strength, in logo units.

    As in a k-d tree, each part is split at its weighted median along its axis of higher variance.
    """
    weights = (template[TEMPLATE_WEIGHT] * _compute_edge_strength(template)).ravel() + 1e-12
    points = _compute_point_coordinates(template, density).reshape(-1, 2)
    parts = [np.arange(len(weights))]
    while len(parts) < PART_COUNT:
        halves = []
        for part in parts:
            centroid = np.average(points[part], axis=0, weights=weights[part])
            variances = np.average((points[part] - centroid) ** 2, axis=0, weights=weights[part])
            ordered = part[np.argsort(points[part, variances.argmax()], kind="stable")]
            median_index = np.searchsorted(np.cumsum(weights[ordered]), weights[ordered].sum() / 2)
            halves += [ordered[: median_index + 1], ordered[median_index:]]
        parts = halves
    return np.array([np.average(points[part], axis=0, weights=weights[part]) for part in parts])


def _compute_inverse_hessian(template: Float32Array, density: int) -> Float64Array:
    """Return the (13, 12) entry of Templates.inverse_hessians for one template."""
    points = _compute_point_coordinates(template, density).reshape(-1, 2)
    basis = np.ascontiguousarray(compute_quadratic_basis(points).T)
    weight = template[TEMPLATE_WEIGHT].ravel()
    hessian = np.diag(np.tile([_DAMPING] * 3 + [_DAMPING + QUADRATIC_PENALTY] * 3, 2))
    gradient_bias = np.zeros(WARP_PARAMETER_COUNT)
    for plane in template[_FIELD_PLANES]:
        dy, dx = np.gradient(plane * density)
        jacobian = np.concatenate([basis * dx.ravel(), basis * dy.ravel()])
        hessian += (jacobian * weight) @ jacobian.T
        gradient_bias -= jacobian @ (weight * plane.ravel())
    return np.vstack([np.linalg.inv(hessian), gradient_bias])
