"""Measure recall with and without voting, on rendered cans, shirts and occluded boards.

    python benchmarks/voting.py LOGOS BACKGROUNDS [--scenes 60] [--seed 0] [--size 50 120]

BACKGROUNDS is a directory of logo-free photos. Each scene shows one logo, and detection runs with
all logos. A detection is a true positive if it has the right brand and its centre is inside the
true box; at most one counts per scene, and all others are false positives. All surfaces use the
same logos, sizes, positions and backgrounds. The rendering parameters were set by hand.
"""

import argparse
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from numpy.random import Generator
from PIL import Image, ImageOps

from monitor.arrays import FloatArray, IntArray, UInt8Array
from monitor.cli.options import limit_cpu_cores
from monitor.config import Settings, VotingSettings
from monitor.detection.detector import Detector
from monitor.enrolment.catalog_loader import load_catalog
from monitor.enrolment.reference_image import ReferenceImage, preprocess_logo
from monitor.filesystem import find_files
from monitor.images.logo_directory import list_logos, read_logo
from monitor.images.reader import IMAGE_SUFFIXES, flatten_alpha, read_rgba
from monitor.records import Box, Detection, YuvImage

WIDTH, HEIGHT = 512, 384
BOARD_MARGIN = 0.15  # background colour around the logo, in logo units

type SurfaceMap = tuple[FloatArray, FloatArray, FloatArray]
"""Per scene point: the texture coordinates u and v in logo units, and the illumination. Where the
illumination is 0, the background photo is shown."""
type Surface = Callable[[FloatArray, FloatArray, float, Generator], SurfaceMap]
"""Takes the scene coordinates x and y and the logo's half width, all in logo units."""


def map_plane(x: FloatArray, y: FloatArray, half_width: float, rng: Generator) -> SurfaceMap:
    return x, y, np.ones_like(x)


def map_cylinder(x: FloatArray, y: FloatArray, half_width: float, rng: Generator) -> SurfaceMap:
    """Wrap the logo around 100° to 150° of a rotated cylinder, seen from above or below."""
    radius = half_width / np.radians(rng.uniform(50, 75))
    angle = np.arcsin((x / radius).clip(-1, 1))
    vertical_offset = rng.uniform(-0.35, 0.35) * radius * (1 - np.cos(angle))
    illumination = (0.55 + 0.45 * np.cos(angle)) * (abs(x) < radius)
    return radius * (angle - rng.uniform(-0.25, 0.25)), y + vertical_offset, illumination


def map_cloth(x: FloatArray, y: FloatArray, half_width: float, rng: Generator) -> SurfaceMap:
    """Displace and shade the logo with three random plane waves."""
    u, v, illumination = x, y, np.full_like(x, 0.8)
    for _ in range(3):
        wave_angle, displacement_angle, initial_phase = rng.uniform(0, 2 * np.pi, 3)
        wavelength = rng.uniform(0.6, 1.8)
        distance = x * np.cos(wave_angle) + y * np.sin(wave_angle)
        phase = 2 * np.pi * distance / wavelength + initial_phase
        displacement = 0.04 * wavelength * np.sin(phase)
        u = u + displacement * np.cos(displacement_angle)
        v = v + displacement * np.sin(displacement_angle)
        illumination = illumination + np.cos(phase) / 12
    return u, v, illumination


def map_one_occluder(x: FloatArray, y: FloatArray, half_width: float, rng: Generator) -> SurfaceMap:
    """Occlude the logo with one vertical strip of half its width, at a random position."""
    return x, y, 1.0 * (abs(x / half_width - rng.uniform(-0.5, 0.5)) > 0.5)


def map_two_occluders(
    x: FloatArray, y: FloatArray, half_width: float, rng: Generator
) -> SurfaceMap:
    """Occlude the logo with two vertical strips, each a quarter of its width."""
    return x, y, 1.0 * ((x / half_width + rng.random()) % 1 < 0.5)


SURFACES: dict[str, Surface] = {
    "Flat": map_plane,
    "Can": map_cylinder,
    "Creased shirt": map_cloth,
    "Half-occluded board": map_one_occluder,
    "Board half occluded by two posts": map_two_occluders,
}


def render_scene(
    logo: ReferenceImage,
    background: UInt8Array,
    surface: Surface,
    size_range_px: list[float],
    rng: Generator,
) -> tuple[YuvImage, Box]:
    """Return a blurred, JPEG-compressed scene and the bounding box of the logo's visible part."""
    half_size = logo.half_size
    size_px = min(rng.uniform(*size_range_px), *(0.35 * np.array([WIDTH, HEIGHT]) / half_size))
    centre, rotation = rng.uniform(0.42, 0.58, 2) * (WIDTH, HEIGHT), rng.uniform(-0.2, 0.2)
    rows, columns = np.mgrid[:HEIGHT, :WIDTH]
    points = (columns - centre[0] + 1j * (rows - centre[1])) * np.exp(1j * rotation) / size_px
    u, v, illumination = surface(points.real, points.imag, half_size[0], rng)
    texture, texture_centre = logo.render_view(size_px * np.eye(2), BOARD_MARGIN * size_px + 2)
    coordinates = (np.dstack([u, v]) * size_px + texture_centre).astype(np.float32)
    shaded = cv2.remap(texture, coordinates, None, cv2.INTER_LINEAR) * illumination[..., None]
    box_distance = np.maximum(abs(u) - half_size[0], abs(v) - half_size[1])  # negative inside
    box_distance = np.where(illumination > 0, box_distance, np.inf)
    is_on_board = box_distance[..., None] < BOARD_MARGIN
    rgb = np.where(is_on_board, 20 + 0.8 * shaded, background).astype(np.uint8)
    blurred = cv2.GaussianBlur(rgb, (0, 0), 0.8)
    _, jpeg = cv2.imencode(".jpg", blurred, [cv2.IMWRITE_JPEG_QUALITY, 70])
    x, y, width, height = cv2.boundingRect((box_distance < 0).view(np.uint8))
    return YuvImage.from_rgb(cv2.imdecode(jpeg, cv2.IMREAD_COLOR)), (x, y, x + width, y + height)


def score_detections(detections: list[Detection], brand: str, true_box: Box) -> tuple[bool, int]:
    """Return whether the logo was detected, and the number of false positives."""
    x0, y0, x1, y1 = true_box
    is_detected = any(
        detection.brand == brand
        and x0 <= (detection.box[0] + detection.box[2]) / 2 <= x1
        and y0 <= (detection.box[1] + detection.box[3]) / 2 <= y1
        for detection in detections
    )
    return is_detected, len(detections) - is_detected


def print_results(results: IntArray) -> None:
    """Print `results`, indexed by surface, scene, voting (off, on) and score_detections' fields."""
    print(
        "| Surface | Scenes | Recall, voting off | Recall, on | Gained | Lost "
        "| False positives, off | False positives, on |\n|---" + "|--:" * 7 + "|"
    )
    for name, scenes in zip(SURFACES, results, strict=True):
        without_voting, with_voting = scenes[..., 0].T
        cells = [name, len(scenes), f"{without_voting.mean():.2f}", f"{with_voting.mean():.2f}"]
        cells += [(with_voting > without_voting).sum(), (with_voting < without_voting).sum()]
        cells += [*scenes[..., 1].sum(axis=0)]
        print(f"| {' | '.join(map(str, cells))} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("logos", type=Path)
    parser.add_argument("backgrounds", type=Path)
    parser.add_argument("--scenes", type=int, default=60, help="number of scenes per surface")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--size",
        type=float,
        nargs=2,
        default=[50, 120],
        help="range of the square root of the logo's area, in pixels",
    )
    arguments = parser.parse_args()
    limit_cpu_cores(1)
    catalog, logo_paths = load_catalog(arguments.logos, Settings()), list_logos(arguments.logos)
    detectors = [
        Detector(catalog, Settings(voting=VotingSettings(enabled=is_enabled)))
        for is_enabled in (False, True)
    ]
    photo_paths = list(find_files(arguments.backgrounds, IMAGE_SUFFIXES))
    if not photo_paths:
        parser.error(f"{arguments.backgrounds}: no images found")
    if arguments.scenes < 1:
        parser.error(f"--scenes is {arguments.scenes}; expected at least 1")
    results = np.zeros((len(SURFACES), arguments.scenes, len(detectors), 2), int)
    logos = [
        (brand, preprocess_logo(read_logo(logo_paths[brand][0]))[0]) for brand in catalog.brands
    ]
    chosen_paths = np.random.default_rng(arguments.seed).choice(photo_paths, arguments.scenes)
    for scene_index, photo_path in enumerate(chosen_paths):
        brand, logo = logos[scene_index % len(logos)]
        photo = Image.fromarray(flatten_alpha(read_rgba(photo_path)))
        background = np.asarray(ImageOps.fit(photo, (WIDTH, HEIGHT)))
        for surface_index, surface in enumerate(SURFACES.values()):
            rng = np.random.default_rng([arguments.seed, scene_index, 1])
            image, true_box = render_scene(logo, background, surface, arguments.size, rng)
            results[surface_index, scene_index] = [
                score_detections(detector.detect(image), brand, true_box) for detector in detectors
            ]
    print_results(results)


if __name__ == "__main__":
    main()
