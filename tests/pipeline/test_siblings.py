"""Brands that differ by a digit, a word or colour, in still images and in video."""

import shutil
from functools import cache
from itertools import groupby

import cv2
import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont

from monitor.config import Settings
from monitor.demo.background import draw_stadium
from monitor.demo.logos import draw_logo
from monitor.detection.detector import Detector
from monitor.enrolment import catalog_loader
from monitor.enrolment.catalog_loader import load_catalog
from monitor.pipeline.frame_pipeline import FramePipeline
from monitor.records import YuvImage
from tests.support.scripted_frames import make_frames

ENROLLED_BRANDS = (
    "vorqa 1", "vorqa 2", "brizmo", "brizmo PLUS", "kelvaq red", "kelvaq blue", "nuvrix",
)  # fmt: skip
COLOURS = {"red": "#d81e1e", "blue": "#1e46d8", "green": "#18a038", "white": "#ffffff"}
LOGO_SCALE, LOGO_ORIGIN = 0.4, (90, 110)


@cache
def draw_variant(name):
    """Draw "<demo brand> <suffix>": in one colour if the suffix is one, or else followed by it."""
    brand, _, suffix = name.partition(" ")
    logo = Image.fromarray(draw_logo(brand))
    variant = Image.new("RGBA", (logo.width + 400, logo.height))
    variant.paste(COLOURS.get(suffix, logo), (0, 0, *logo.size), logo)
    if suffix not in COLOURS:
        position, font = (logo.width + 25, logo.height / 2), ImageFont.load_default(100)
        ImageDraw.Draw(variant).text(position, suffix, "black", font, "lm", stroke_width=3)
    return variant.crop(variant.getbbox())


def render_scene(name, *, board_colour="#f6f6f2", occluded_from=None):
    """Return a compressed RGB scene with variant `name` left-aligned on a board.

    An occluder covers everything to the right of the logo of the demo brand `occluded_from`.
    """
    scene = Image.fromarray(draw_stadium(512, 288, 0, 0).copy())
    scene.paste(board_colour, (70, 90, 470, 190))
    logo = draw_variant(name)
    logo = logo.resize((round(logo.width * LOGO_SCALE), round(logo.height * LOGO_SCALE)))
    scene.paste(logo, LOGO_ORIGIN, logo)
    if occluded_from:
        left = LOGO_ORIGIN[0] + round(draw_logo(occluded_from).shape[1] * LOGO_SCALE) + 4
        scene.paste("#b02838", (left, 40, left + 120, 260))
    slanted = cv2.warpAffine(np.array(scene), np.array([[0.9, 0, 10], [0.06, 1, -10]]), scene.size)
    _, jpeg = cv2.imencode(".jpg", slanted, [cv2.IMWRITE_JPEG_QUALITY, 70])
    return cv2.imdecode(jpeg, cv2.IMREAD_COLOR)


@pytest.fixture(scope="module")
def sibling_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("siblings")
    for name in ENROLLED_BRANDS:
        draw_variant(name).save(directory / f"{name}.png")
    return directory


@pytest.fixture(scope="module")
def sibling_catalog(sibling_directory):
    return load_catalog(sibling_directory, Settings())


def detect_brands(catalog, rgb, brands=None):
    detections = Detector(catalog, Settings(), brands).detect(YuvImage.from_rgb(rgb))
    return [detection.brand for detection in detections]


def track_brands(catalog, *shots):
    """Run (rgb, frame_count) `shots`; return (brands, frame_count) for each run of results."""
    pipeline = FramePipeline(catalog, Settings())
    frames = make_frames([rgb for rgb, frame_count in shots for _ in range(frame_count)])
    results = [result for frame in frames for result in pipeline.process_frame(frame)]
    brands = [[item.brand for item in result.instances] for result in results + pipeline.flush()]
    return [(key, len(list(run))) for key, run in groupby(brands)]


def test_only_variants_of_one_logo_are_siblings(sibling_catalog):
    table, brands = sibling_catalog.siblings, np.array(sibling_catalog.reference_brands)
    pairs = set(zip(brands[table.reference_index], brands[table.sibling_index], strict=True))
    expected = {ENROLLED_BRANDS[index : index + 2] for index in (0, 2, 4)}
    assert pairs == expected | {pair[::-1] for pair in expected}


@pytest.mark.parametrize("name", ENROLLED_BRANDS)
def test_enrolled_variant_is_detected_as_its_own_brand(sibling_catalog, name):
    scene = render_scene(name)
    assert detect_brands(sibling_catalog, scene) == [name]
    assert detect_brands(sibling_catalog, scene, set(ENROLLED_BRANDS) - {name}) == []


@pytest.mark.parametrize("name", ["vorqa 3", "vorqa 7", "vorqa", "kelvaq green"])
def test_unenrolled_variant_is_not_detected(sibling_catalog, name):
    assert detect_brands(sibling_catalog, render_scene(name)) == []


def test_emblem_alone_counts_only_if_no_other_brand_shares_it(tmp_path, sibling_catalog):
    logo = Image.fromarray(draw_logo("brizmo"))
    emblem = logo.crop((0, 0, logo.height + 4, logo.height))
    scene = Image.new("RGB", (320, 240), "#f6f6f2")
    scene.paste(emblem, (90, 50), emblem)
    draw_variant("brizmo").save(tmp_path / "brizmo.png")
    assert detect_brands(load_catalog(tmp_path, Settings()), np.array(scene)) == ["brizmo"]
    assert detect_brands(sibling_catalog, np.array(scene)) == []


def test_logo_without_colour_sibling_is_detected_in_other_colours(sibling_catalog):
    scene = render_scene("nuvrix white", board_colour="#102a80")
    assert detect_brands(sibling_catalog, scene) == ["nuvrix"]
    assert detect_brands(sibling_catalog, 255 - render_scene("vorqa 2")) == ["vorqa 2"]


@pytest.mark.parametrize("board_colour", ["#f0e060", "#101010"])
@pytest.mark.parametrize("name", ["kelvaq red", "kelvaq blue"])
def test_colour_sibling_is_identified_on_other_background(sibling_catalog, name, board_colour):
    assert detect_brands(sibling_catalog, render_scene(name, board_colour=board_colour)) == [name]


@pytest.mark.parametrize(
    "names",
    [
        ("vorqa 1", "vorqa 2", "vorqa 3", "vorqa 1"),
        ("brizmo", "brizmo PLUS", "brizmo"),
        ("kelvaq red", "kelvaq blue", "kelvaq green"),
    ],
)
def test_change_to_sibling_in_static_scene_has_exact_edges(sibling_catalog, names):
    runs = track_brands(sibling_catalog, *((render_scene(name), 17) for name in names))
    assert runs == [([name] if name in ENROLLED_BRANDS else [], 17) for name in names]


@pytest.mark.parametrize("name", ["vorqa 2", "brizmo PLUS"])
def test_brief_occlusion_of_distinguishing_region_keeps_brand(sibling_catalog, name):
    clear, occluded = render_scene(name), render_scene(name, occluded_from=name.split()[0])
    assert track_brands(sibling_catalog, (clear, 10), (occluded, 25), (clear, 10)) == [([name], 45)]


def test_long_occlusion_of_distinguishing_region_ends_track(sibling_catalog):
    clear, occluded = render_scene("vorqa 2"), render_scene("vorqa 2", occluded_from="vorqa")
    runs = track_brands(sibling_catalog, (clear, 10), (occluded, 60))
    assert runs == [(["vorqa 2"], 47), ([], 23)]


def test_merged_siblings_are_not_tested_against_each_other(sibling_catalog):
    merged = sibling_catalog.rename_brands({"kelvaq red": "kelvaq", "kelvaq blue": "kelvaq"})
    assert detect_brands(merged, render_scene("kelvaq green")) == ["kelvaq"]


def test_fingerprint_depends_on_siblings_only(tmp_path, sibling_directory, sibling_catalog):
    shutil.copytree(sibling_directory, tmp_path, dirs_exist_ok=True)
    (tmp_path / "vorqa 2.png").unlink()
    (tmp_path / "kelvaq red.png").rename(tmp_path / "crimson.png")
    before, after = sibling_catalog.fingerprints, load_catalog(tmp_path, Settings()).fingerprints
    assert [brand for brand in after if after[brand] != before.get(brand)] == ["crimson", "vorqa 1"]


def test_warm_start_does_not_search_for_siblings(sibling_directory, sibling_catalog, monkeypatch):
    monkeypatch.setattr(catalog_loader, "find_siblings", None)
    reloaded = load_catalog(sibling_directory, Settings())
    assert reloaded.fingerprints == sibling_catalog.fingerprints
