"""Training of a model from logo-free photos and synthetic negatives."""

from collections.abc import Callable, Sequence
from pathlib import Path

import cv2
import numpy as np
from scipy.linalg import eigh
from scipy.spatial import cKDTree
from sklearn.cluster import KMeans

from monitor.arrays import Float32Array, Float64Array, FloatArray, IntArray, UInt8Array
from monitor.config import FeatureSettings
from monitor.errors import InputError, UsageError
from monitor.features.descriptors import DESCRIPTOR_LENGTH, invert_descriptors
from monitor.features.extraction import Keypoints, extract_features
from monitor.features.pyramid import build_pyramid
from monitor.features.quantization import (
    BRANCH_COUNT,
    LEAVES_PER_BRANCH,
    SIGNATURE_BITS,
    WORD_COUNT,
    QuantizedFeatures,
    Vocabulary,
    assign_visual_words,
    project_descriptors,
    quantize_features,
)
from monitor.images.reader import flatten_alpha, read_rgba
from monitor.records import YuvImage
from monitor.training.model_file import (
    NEGATIVE_SET_KEY,
    SYNTHETIC_NEGATIVES_KEY,
    ModelArrays,
    build_vocabulary,
    decode_jpeg,
    encode_features,
    save_model,
)
from monitor.training.synthetic_negatives import (
    SYNTHETIC_IMAGE_SIDE_PX,
    check_fonts,
    render_synthetic_negative,
)

# All constants in this module were set by hand.
_MAX_PHOTOS = 1500
_MAX_PHOTO_SIDE_PX = 1280
_DEFAULT_SYNTHETIC_IMAGE_COUNT = 700
_FEATURE_SETTINGS = FeatureSettings(min_contrast=2.5, max_keypoints=2500, colour=False)

# Contents of the model file.
_STOP_WORD_FRACTION = 0.002
_NEGATIVE_SET_FEATURE_COUNT = 600_000
_STACKING_GAP_PX = 64  # between the images of the negative set
_STORED_SYNTHETIC_IMAGE_COUNT = 120
_STORED_JPEG_QUALITY = 70

# Uniform ranges of the random warp, and the tolerances for a keypoint to correspond across it.
_WARP_SCALE_RANGE = 0.45, 1
_WARP_FORESHORTENING_RANGE = 0, 0.35
_WARP_BLUR_SIGMA_RANGE = 0.4, 0.9  # in pixels of the warped image
_WARP_GAMMA_RANGE = 0.6, 1.6
_WARP_JPEG_QUALITY_RANGE = 40, 90
_WARP_OFFSET_FRACTION = 0.15  # of the longer side; keeps the sheared image on the canvas
_MAX_LOG_SCALE_ERROR = 0.35
_MIN_ANGLE_COSINE = 0.9

# Projection and clustering.
_COVARIANCE_REGULARIZATION = 0.3  # relative to the mean variance
_SAMPLE_SIZE = 200_000  # descriptors; a larger set is subsampled for the covariance and branches
_MIN_SAMPLES_PER_WORD = 2
_MAX_KMEANS_ITERATIONS = 20


def train_model(
    photo_paths: Sequence[Path],
    output_path: Path,
    font_paths: Sequence[Path] = (),
    on_progress: Callable[[int, int], None] = lambda completed_count, total_count: None,
    synthetic_image_count: int = _DEFAULT_SYNTHETIC_IMAGE_COUNT,
) -> list[str]:
    """Train a model and write it to `output_path`. Return an error message per unreadable photo.

    Extracts features from the photos and from `synthetic_image_count` synthetic negatives, learns
    the descriptor projection, clusters the vocabulary tree, selects the stop words and samples the
    negative set. `on_progress` receives the number of completed steps and their total.
    """
    check_fonts(font_paths)
    rng = np.random.default_rng(0)
    photo_paths = [photo_paths[i] for i in rng.permutation(len(photo_paths))[:_MAX_PHOTOS]]
    image_count = len(photo_paths) + synthetic_image_count
    step_count = image_count + BRANCH_COUNT
    keypoints_by_image, warp_differences, stored_images, error_messages = [], [], [], []
    for image_index in range(image_count):
        synthetic_index = image_index - len(photo_paths)
        try:
            if synthetic_index < 0:
                rgb = _read_photo(photo_paths[image_index])
            else:
                rgb = render_synthetic_negative(font_paths, rng)
        except InputError as error:
            error_messages.append(str(error))
            continue
        keypoints_by_image.append(_extract_keypoints(rgb))
        warp_differences.append(_compute_warp_differences(rgb, keypoints_by_image[-1], rng))
        if 0 <= synthetic_index < _STORED_SYNTHETIC_IMAGE_COUNT:
            stored_images.append(rgb)
        on_progress(image_index + 1, step_count)

    descriptors = np.concatenate([keypoints.descriptor for keypoints in keypoints_by_image])
    if len(descriptors) < (min_count := _MIN_SAMPLES_PER_WORD * WORD_COUNT):
        raise UsageError(
            f"the training images have {len(descriptors)} features; expected at least {min_count}"
        )
    descriptors[::2] = invert_descriptors(descriptors[::2])  # balance the two contrast polarities
    projection = _learn_projection(descriptors, np.concatenate(warp_differences), rng)
    vectors = project_descriptors(descriptors, projection)
    branch_centres, word_centres = _cluster_vocabulary_tree(
        vectors, rng, lambda branch_count: on_progress(image_count + branch_count, step_count)
    )
    no_stop_words = np.zeros(WORD_COUNT, bool)
    vocabulary = build_vocabulary(projection, branch_centres, word_centres, no_stop_words)
    vocabulary = _add_stop_words(vocabulary, vectors)

    negative_set = _sample_negative_set(keypoints_by_image, vocabulary, rng)
    arrays: ModelArrays = {
        "projection": projection,
        "branches": branch_centres,
        "centres": word_centres,
        "stopped": vocabulary.is_stop_word,
        **encode_features(NEGATIVE_SET_KEY, negative_set),
        **_encode_synthetic_negatives(stored_images, vocabulary),
    }
    save_model(output_path, arrays)
    return error_messages


def _read_photo(path: Path) -> UInt8Array:
    """Read `path` as RGB, downscaled to at most _MAX_PHOTO_SIDE_PX per side."""
    rgb = flatten_alpha(read_rgba(path))
    scale = min(1, _MAX_PHOTO_SIDE_PX / max(rgb.shape))
    return np.asarray(cv2.resize(rgb, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA))


def _extract_keypoints(rgb: UInt8Array) -> Keypoints:
    return extract_features(build_pyramid(YuvImage.from_rgb(rgb)), _FEATURE_SETTINGS)


def _warp_randomly(rgb: UInt8Array, rng: np.random.Generator) -> tuple[UInt8Array, Float64Array]:
    """Blur, downscale, foreshorten, gamma-adjust and JPEG-compress `rgb`.

    Returns the warped image and the (2, 3) affine transform.
    """
    scale, axis_angle = rng.uniform(*_WARP_SCALE_RANGE), rng.uniform(0, np.pi)
    axis = np.array([np.cos(axis_angle), np.sin(axis_angle)])
    linear = scale * (np.eye(2) - rng.uniform(*_WARP_FORESHORTENING_RANGE) * np.outer(axis, axis))
    affine = np.c_[linear, np.full(2, _WARP_OFFSET_FRACTION * max(rgb.shape))]
    blurred = cv2.GaussianBlur(rgb, (0, 0), rng.uniform(*_WARP_BLUR_SIGMA_RANGE) / scale)
    canvas_side = max(rgb.shape) * 5 // 4
    warped = cv2.warpAffine(blurred, affine, (canvas_side, canvas_side))
    gamma = rng.uniform(*_WARP_GAMMA_RANGE)
    warped = cv2.LUT(warped, (255 * np.linspace(0, 1, 256) ** gamma).astype(np.uint8))
    quality = int(rng.integers(*_WARP_JPEG_QUALITY_RANGE))
    _, jpeg = cv2.imencode(".jpg", warped, [cv2.IMWRITE_JPEG_QUALITY, quality])
    return np.asarray(cv2.imdecode(jpeg, cv2.IMREAD_COLOR)), affine


def _compute_warp_differences(
    rgb: UInt8Array, original: Keypoints, rng: np.random.Generator
) -> Float32Array:
    """Return the (n, 128) descriptor differences of keypoints that survive a random warp of `rgb`.

    A warped keypoint corresponds to each of its 3 nearest `original` keypoints that agrees with it
    in position, scale and orientation.
    """
    warped_rgb, affine = _warp_randomly(rgb, rng)
    warped = _extract_keypoints(warped_rgb)
    if not len(original.xy) or not len(warped.xy):
        return np.empty((0, DESCRIPTOR_LENGTH), np.float32)
    linear, translation = affine[:, :2], affine[:, 2]
    expected_xy = original.xy @ linear.T + translation
    distances, neighbours = cKDTree(expected_xy).query(warped.xy, k=[1, 2, 3])
    neighbours = neighbours.clip(max=len(original.xy) - 1)  # a missing neighbour has the index n
    expected_scales = original.scale[neighbours] * np.sqrt(np.linalg.det(linear))
    is_match = (
        (distances < warped.scale[:, None])
        & (abs(np.log(warped.scale[:, None] / expected_scales)) < _MAX_LOG_SCALE_ERROR)
        & (np.cos(warped.angle[:, None] - original.angle[neighbours]) > _MIN_ANGLE_COSINE)
    )
    warped_descriptors = warped.descriptor[np.nonzero(is_match)[0]]
    return np.asarray(warped_descriptors - original.descriptor[neighbours[is_match]])


def _learn_projection(
    descriptors: Float32Array, warp_differences: Float32Array, rng: np.random.Generator
) -> Float32Array:
    """Learn the (1, 128 + 1, 64) affine projection by linear discriminant analysis.

    It keeps the directions that maximize the variance of `descriptors` relative to the variance of
    `warp_differences`. A random rotation then spreads the variance evenly over the signature bits.
    """
    warp_differences[::2] = invert_descriptors(warp_differences[::2])
    warp_covariance = np.cov(warp_differences.T)
    regularizer = np.eye(DESCRIPTOR_LENGTH) * _COVARIANCE_REGULARIZATION
    warp_covariance += regularizer * np.trace(warp_covariance) / DESCRIPTOR_LENGTH
    # An odd stride samples both contrast polarities.
    sample = descriptors[:: 1 + len(descriptors) // _SAMPLE_SIZE * 2]
    _, eigenvectors = eigh(np.cov(sample.T), warp_covariance)
    rotation, _ = np.linalg.qr(rng.normal(size=(SIGNATURE_BITS, SIGNATURE_BITS)))
    weights = eigenvectors[:, -SIGNATURE_BITS:] @ rotation
    return np.vstack([weights, -sample.mean(axis=0) @ weights])[None].astype(np.float32)


def _fit_kmeans(vectors: Float32Array, cluster_count: int) -> KMeans:
    return KMeans(
        cluster_count, init="random", n_init=1, max_iter=_MAX_KMEANS_ITERATIONS, random_state=0
    ).fit(vectors)


def _cluster_vocabulary_tree(
    vectors: Float32Array, rng: np.random.Generator, on_progress: Callable[[int], None]
) -> tuple[Float32Array, FloatArray]:
    """Cluster `vectors` by two-level k-means. Return the branch and the float16 word centres."""
    branch_kmeans = _fit_kmeans(vectors[rng.permutation(len(vectors))[:_SAMPLE_SIZE]], BRANCH_COUNT)
    branch_indices, word_centres = branch_kmeans.predict(vectors), []
    min_member_count = _MIN_SAMPLES_PER_WORD * LEAVES_PER_BRANCH
    for branch_index, branch_centre in enumerate(branch_kmeans.cluster_centers_):
        members = vectors[branch_indices == branch_index]
        if len(members) < min_member_count:  # use the nearest vectors, from any branch
            members = vectors[np.argsort(-vectors @ branch_centre)[:min_member_count]]
        word_centres.append(_fit_kmeans(members, LEAVES_PER_BRANCH).cluster_centers_)
        on_progress(branch_index + 1)
    return branch_kmeans.cluster_centers_, np.concatenate(word_centres).astype(np.float16)


def _add_stop_words(vocabulary: Vocabulary, vectors: Float32Array) -> Vocabulary:
    """Return `vocabulary` with the most frequent words of `vectors` as its stop list."""
    counts = np.bincount(assign_visual_words(vectors, vocabulary).ravel(), minlength=WORD_COUNT)
    stop_words = np.argsort(-counts)[: int(_STOP_WORD_FRACTION * WORD_COUNT)]
    return vocabulary._replace(is_stop_word=np.isin(np.arange(WORD_COUNT), stop_words))


def _stack_features(
    features_by_image: Sequence[QuantizedFeatures], y_offsets: FloatArray | IntArray
) -> QuantizedFeatures:
    """Concatenate the features of several images, shifting each image down by its y offset."""
    stacked = QuantizedFeatures.concatenate(*features_by_image)
    stacked.xy[:, 1] += np.repeat(y_offsets, [len(features.xy) for features in features_by_image])
    return stacked


def _sample_negative_set(
    keypoints_by_image: Sequence[Keypoints], vocabulary: Vocabulary, rng: np.random.Generator
) -> QuantizedFeatures:
    """Quantize and stack random images until they have _NEGATIVE_SET_FEATURE_COUNT features."""
    features_by_image, feature_count = [], 0
    for image_index in rng.permutation(len(keypoints_by_image)):
        keypoints = keypoints_by_image[image_index]
        if feature_count < _NEGATIVE_SET_FEATURE_COUNT and len(keypoints.xy):
            features_by_image.append(quantize_features(keypoints, vocabulary))
            feature_count += len(features_by_image[-1].xy)
    heights = np.array(
        [features.xy[:, 1].max(initial=0) + _STACKING_GAP_PX for features in features_by_image]
    )
    return _stack_features(features_by_image, np.cumsum(heights) - heights)


def _encode_synthetic_negatives(
    images: Sequence[UInt8Array], vocabulary: Vocabulary
) -> ModelArrays:
    """Stack the RGB `images` into one JPEG, and encode it with the features of its decoded form."""
    bgr = np.vstack(images)[..., ::-1]
    _, jpeg = cv2.imencode(".jpg", bgr, [cv2.IMWRITE_JPEG_QUALITY, _STORED_JPEG_QUALITY])
    rgb = decode_jpeg(jpeg).to_rgb()
    y_offsets = np.arange(0, len(rgb), SYNTHETIC_IMAGE_SIDE_PX)
    features_by_image = [
        quantize_features(_extract_keypoints(rgb[y : y + SYNTHETIC_IMAGE_SIDE_PX]), vocabulary)
        for y in y_offsets
    ]
    features = _stack_features(features_by_image, y_offsets)
    return {SYNTHETIC_NEGATIVES_KEY: jpeg} | encode_features(SYNTHETIC_NEGATIVES_KEY, features)
