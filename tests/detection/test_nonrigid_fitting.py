"""Non-rigid fitting, on synthetic correspondences with a known quadratic warp."""

import numpy as np

from monitor.config import Settings
from monitor.detection.burstiness import get_weighting
from monitor.detection.geometry import compute_quadratic_basis
from monitor.detection.inverted_file import (
    MATCH_FIELD_COUNT,
    MATCH_IMAGE_X,
    MATCH_IMAGE_Y,
    MATCH_LOGO_X,
    MATCH_LOGO_Y,
    MATCH_SIGMA,
    MATCH_WEIGHT,
    MATCH_XX,
    MATCH_YX,
    MATCH_YY,
    VARIANT_COUNT,
    Correspondences,
)
from monitor.detection.nonrigid_fitting import fit_nonrigid_hypotheses
from monitor.detection.spatial_verification import verify_spatial
from monitor.jit.simd import LANES

TRUE_WARP = np.array([[500, 100, 0, 0, 0, 0], [300, 0, 100, 30, 0, 0]], float)


def test_fit_joins_affine_hypotheses_of_curved_logo_into_true_warp(catalog):
    references, settings, rng = catalog.references, Settings(), np.random.default_rng(0)
    count = references.geometry.keypoint_counts[0]
    logo_xy = rng.uniform((-1, -0.25), (1, 0.25), (count, 2))
    logo_xy = logo_xy[np.argsort(compute_quadratic_basis(logo_xy) @ TRUE_WARP[1])]
    basis = compute_quadratic_basis(logo_xy)
    image_xy = basis @ TRUE_WARP.T + rng.normal(0, 0.3, logo_xy.shape)
    table = np.zeros((MATCH_FIELD_COUNT, count + LANES), np.float32)
    table[[MATCH_IMAGE_X, MATCH_IMAGE_Y], :count] = image_xy.T
    table[[MATCH_LOGO_X, MATCH_LOGO_Y], :count] = logo_xy.T
    table[[MATCH_XX, MATCH_YY, MATCH_SIGMA, MATCH_WEIGHT], :count] = [[100], [100], [2], [0.9]]
    table[MATCH_YX, :count] = 2 * TRUE_WARP[1, 3] * logo_xy[:, 0]
    indices = np.arange(count, dtype=np.int32)
    matches = Correspondences(table, indices, indices, np.array([0] + [count] * VARIANT_COUNT))

    affine, _ = verify_spatial(matches, references.geometry, get_weighting(settings.scoring))
    affine = affine.take(np.argsort(-affine.score))
    assert len(affine.score) > 1
    [(nonrigid, _)] = fit_nonrigid_hypotheses(
        matches, affine, references, image_xy, (1280, 720), settings
    )
    assert nonrigid.score[0] > affine.score[0]
    np.testing.assert_allclose(basis @ nonrigid.warp[0].T, image_xy, atol=2)
