"""Collect the icons, fonts and photos from which the verifier's training data is rendered."""

import argparse
import io
import json
import re
from collections.abc import Iterator
from pathlib import Path

import resvg_py
from PIL import Image, ImageFont

ICON_AREA_PX = 100**2
PHOTO_SIDE_PX = 400
SVG_TEMPLATE = (
    '<svg xmlns="http://www.w3.org/2000/svg" xmlns:xlink="http://www.w3.org/1999/xlink" '
    'viewBox="0 0 {width} {height}">{body}</svg>'
)
EXCLUDED_FONT_STYLES = re.compile("thin|hair|extra ?light|ultra ?light|math", re.IGNORECASE)


def read_icons(simple_icons: Path, iconify_json: Path) -> Iterator[tuple[str, str]]:
    """Yield the name and SVG text of each icon."""
    for path in sorted(simple_icons.glob("*.svg")):
        yield path.stem, path.read_text()
    collection = json.loads(iconify_json.read_text())
    default_size = {key: collection.get(key, 16) for key in ("width", "height")}
    for name, icon in collection["icons"].items():
        yield name, SVG_TEMPLATE.format(**default_size | icon)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for option in ("--simple-icons", "--iconify-json", "--fonts", "--photos", "--out"):
        parser.add_argument(option, type=Path, required=True)
    parser.add_argument(
        "--exclude", type=Path, nargs="*", default=[], help="validation logo directories"
    )
    arguments = parser.parse_args()
    for name in ("icons", "fonts", "photos"):
        (arguments.out / name).mkdir(parents=True)
    brands = [path.stem for directory in arguments.exclude for path in directory.iterdir()]
    prefixes = tuple(brand.split("-")[0] for brand in brands)
    for index, (name, svg) in enumerate(read_icons(arguments.simple_icons, arguments.iconify_json)):
        if name.replace("-", "").startswith(prefixes):
            continue
        icon = Image.open(io.BytesIO(resvg_py.svg_to_bytes(svg_string=svg, width=320, height=320)))
        icon = icon.crop(icon.getbbox())
        scale = (ICON_AREA_PX / (icon.width * icon.height)) ** 0.5
        if icon.getbbox() and min(icon.size) > 12:
            icon = icon.resize(
                (round(icon.width * scale), round(icon.height * scale)), Image.Resampling.BOX
            )
            icon.save(arguments.out / "icons" / f"{index}.webp", quality=80, alpha_quality=60)
    for path in sorted(arguments.fonts.rglob("*.[ot]tf")):
        if path.is_file() and not EXCLUDED_FONT_STYLES.search(
            str(ImageFont.truetype(path).getname())
        ):
            path.copy_into(arguments.out / "fonts")
    for path in sorted(arguments.photos.glob("*.jpg")):
        photo = Image.open(path).convert("L")
        photo.thumbnail((PHOTO_SIDE_PX, PHOTO_SIDE_PX))
        photo.save(arguments.out / "photos" / path.name, quality=70)


if __name__ == "__main__":
    main()
