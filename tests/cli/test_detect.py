import shutil

import pytest
from PIL import ExifTags, Image

from monitor.records import compute_bounding_box
from tests.support.command import parse_json_lines, run_cli

pytestmark = pytest.mark.usefixtures("catalog")


@pytest.fixture
def photo_path(tmp_path, clip):
    """A JPEG file that contains vorqa and brizmo."""
    Image.fromarray(clip.render_rgb(1.6)).save(tmp_path / "both.jpg", quality=90)
    return tmp_path / "both.jpg"


def test_boxes_are_in_display_pixels_for_exif_rotated_image(tmp_path, clip, logo_directory):
    image_path, exif = tmp_path / "a.jpg", Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # rotate 90 degrees clockwise for display
    Image.fromarray(clip.render_rgb(1.6)).rotate(90, expand=True).save(image_path, exif=exif)
    process = run_cli("detect", image_path, "--logos", logo_directory, "--json")
    records = parse_json_lines(process.stdout)
    assert sorted(record["brand"] for record in records) == ["brizmo", "vorqa"]
    for board in clip.boards:
        [record] = [record for record in records if record["brand"] == board.brand]
        assert record["image"] == str(image_path)
        assert 0.5 <= record["confidence"] <= 1
        expected_box = compute_bounding_box(board.get_outline(1.6, clip.size))
        assert record["box"] == pytest.approx(expected_box, abs=10)
        assert compute_bounding_box(record["outline"]) == tuple(record["box"])


def test_invalid_files_are_reported_and_valid_ones_processed(tmp_path, photo_path, logo_directory):
    logos = shutil.copytree(logo_directory, tmp_path / "logos")
    Image.new("RGB", (50, 50), "white").save(logos / "blank.png")
    (tmp_path / "empty").mkdir()
    (tmp_path / "text.jpg").write_text("not an image")
    invalid_paths = [tmp_path / name for name in ("missing.jpg", "empty", "text.jpg")]
    process = run_cli("detect", *invalid_paths, photo_path, "--logos", logos, expected_status=1)
    errors = [line for line in process.stderr.splitlines() if line.startswith("error: ")]
    expected_paths = [str(path) for path in (logos / "blank.png", *invalid_paths)]
    assert [line.split(": ")[1] for line in errors] == expected_paths
    assert "vorqa" in process.stdout
    assert "kelvaq" not in process.stdout


def test_output_order_is_independent_of_worker_count(tmp_path, clip, logo_directory):
    (tmp_path / "nested").mkdir()
    paths = [tmp_path / "nested" / f"{index:02}.JPG" for index in range(32)]
    for index, path in enumerate(paths):
        Image.fromarray(clip.render_rgb(2 + index / 25)[180:, 270:]).save(path)
    arguments = ["detect", tmp_path, "--logos", logo_directory, "--json", "--workers"]
    serial_output, parallel_output = (run_cli(*arguments, count).stdout for count in (1, 2))
    assert serial_output == parallel_output
    assert [record["image"] for record in parse_json_lines(serial_output)] == list(map(str, paths))


def test_explain_keeps_outputs_of_images_with_same_name(tmp_path, photo_path, logo_directory):
    (tmp_path / "other").mkdir()
    copy_path = shutil.copy(photo_path, tmp_path / "other")
    directory = tmp_path / "visualizations"
    run_cli("detect", photo_path, copy_path, "--logos", logo_directory, "--explain", directory)
    first, second = (sorted(directory.glob(f"{prefix}.*")) for prefix in ("both", "both-2"))
    assert len(first) >= 3
    assert [path.read_bytes() for path in first] == [path.read_bytes() for path in second]
