"""Run the real detector on synthetic scenes, and save its candidates with their true labels.

Each seed gives one file, from a catalog of its own. `train_network` reads the patches, and
`fit_confidence` the features. Use different seeds for the two.
"""

import argparse
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
from PIL import Image

from monitor.arrays import FloatArray
from monitor.config import Settings
from monitor.detection.detector import Detector
from monitor.enrolment.catalog_loader import load_catalog
from monitor.jit.threads import limit_threads
from monitor.records import YuvImage
from verifier_training.designs import DesignPair, DesignSampler
from verifier_training.pairs import Label
from verifier_training.scenes import Instance, render_reference, render_scene

BRAND_COUNT = 30  # the largest catalog for which the confidence needs no size correction
SCENE_COUNT = 130
MIN_MATCH_IOU, MAX_UNRELATED_IOU = 0.6, 0.02  # a candidate between these is misaligned, and skipped
MAX_UNRELATED_PER_REFERENCE = 70  # only the unrelated patches of highest confidence are saved
JPEG_QUALITY = 90


def compute_iou(first: FloatArray, second: FloatArray) -> float:
    hulls = [cv2.convexHull(outline.astype(np.float32)) for outline in (first, second)]
    intersection = cv2.intersectConvexConvex(*hulls)[0]
    return float(intersection / (sum(map(cv2.contourArea, hulls)) - intersection + 1e-6))


def label_candidate(outline: FloatArray, instances: list[Instance]) -> Label | None:
    """Label `outline` by the `instances` of its own design. None means that it is misaligned."""
    overlaps = [(compute_iou(outline, one.outline), one.label) for one in instances]
    iou, label = max(overlaps, default=(0, Label.UNRELATED))
    if iou <= MAX_UNRELATED_IOU:
        return Label.UNRELATED
    return None if label == Label.MATCH and iou < MIN_MATCH_IOU else label


def enrol_designs(
    sampler: DesignSampler, pairs: list[DesignPair], rng: np.random.Generator
) -> Detector:
    """Enrol each design as the brand whose name is its index in `pairs`."""
    settings = Settings(min_confidence=0)
    with TemporaryDirectory() as directory:
        for index, pair in enumerate(pairs):
            Image.fromarray(render_reference(sampler, pair.design, rng)).save(
                f"{directory}/{index}.png"
            )
        return Detector(load_catalog(Path(directory), settings), settings)


def mine_catalog(sampler: DesignSampler, seed: int) -> dict[str, np.ndarray]:
    rng = np.random.default_rng([7, seed])
    pairs = [sampler.sample_pair(rng) for _ in range(BRAND_COUNT)]
    detector = enrol_designs(sampler, pairs, rng)
    features, labels, rows_by_reference = [], [], defaultdict(list)
    for _ in range(SCENE_COUNT):
        rgb, instances = render_scene(sampler, pairs, rng)
        result = detector.detect_in_still_image(YuvImage.from_rgb(rgb))
        candidates = result.verified_candidates
        for row, reference_index in enumerate(candidates.reference_index.tolist()):
            design_index = int(detector.catalog.reference_brands[reference_index])
            own_instances = [one for one in instances if one.design_index == design_index]
            if (label := label_candidate(candidates.outline[row], own_instances)) is not None:
                pair, _ = detector.verifier.sample_pair(
                    result.pyramid, reference_index, candidates.warp[row]
                )
                rows_by_reference[reference_index].append((candidates.log_odds[row], label, pair))
                features.append(candidates.confidence_features[row])
                labels.append(label)
    arrays = {"features": np.array(features), "labels": np.array(labels)}
    for index, rows in rows_by_reference.items():
        rows.sort(key=lambda row: (row[1], -row[0]))
        kept = rows[: sum(row[1] != Label.UNRELATED for row in rows) + MAX_UNRELATED_PER_REFERENCE]
        strip = np.vstack([pair[1] for _, _, pair in kept])
        arrays[f"reference_{index}"] = kept[0][2][0]
        arrays[f"candidates_{index}"] = cv2.imencode(
            ".jpg", strip, [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY]
        )[1]
        arrays[f"labels_{index}"] = np.array([label for _, label, _ in kept])
    return arrays


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--assets", type=Path, required=True)
    parser.add_argument("--seeds", type=int, nargs=2, required=True, metavar=("FIRST", "STOP"))
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    limit_threads(1)
    sampler = DesignSampler(arguments.assets)
    arguments.out.mkdir(parents=True, exist_ok=True)
    for seed in range(*arguments.seeds):
        np.savez_compressed(arguments.out / f"{seed}.npz", **mine_catalog(sampler, seed))


if __name__ == "__main__":
    main()
