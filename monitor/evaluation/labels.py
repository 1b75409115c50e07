"""Parsing of ground-truth labels: `labels.csv` for images and `presence.csv` for clips."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from monitor.errors import UsageError
from monitor.images.logo_directory import normalize_brand_name
from monitor.records import Box
from monitor.suggestions import format_suggestion
from monitor.tabular.table import TableRow, read_table

_BOX_COLUMNS = ("x0", "y0", "x1", "y1")
_TRUE_VALUES = ("1", "true", "yes")
_FALSE_VALUES = ("0", "false", "no", "")


@dataclass(frozen=True, slots=True)
class ImageLabel:
    file: Path
    brand: str
    box: Box | None = None  # in pixels
    is_hard: bool = False  # a difficult instance: neither a false negative nor a false positive


@dataclass(frozen=True, slots=True)
class ClipLabel:
    file: Path
    brand: str
    start_s: float
    end_s: float
    is_hard: bool = False
    screen_share: float | None = None  # as a fraction of the frame area


@dataclass(frozen=True, slots=True)
class DatasetScope:
    """The files and brands that labels may refer to."""

    files: Mapping[str, Path]  # by path relative to images/ or clips/
    brands: Sequence[str]  # the brands to score
    is_subset: bool  # if True, labels of other brands are skipped instead of rejected

    @classmethod
    def from_files(
        cls,
        media_directory: Path,
        files: Sequence[Path],
        enrolled_brands: Collection[str],
        selected_brands: Sequence[str],
    ) -> Self:
        """Create the scope of `selected_brands`, or of all `enrolled_brands` if it is empty."""
        # File names get the same Unicode normalization as brand names.
        files_by_name = {
            normalize_brand_name(file.relative_to(media_directory).as_posix()): file
            for file in files
        }
        brands = sorted({normalize_brand_name(brand) for brand in selected_brands})
        for brand in brands:
            if brand not in enrolled_brands:
                suggestion = format_suggestion(brand, enrolled_brands, quote=True)
                raise UsageError(f"--brands: {brand!r} has no logo{suggestion}")
        return cls(files_by_name, brands or sorted(enrolled_brands), bool(brands))


def read_image_labels(path: Path, scope: DatasetScope) -> list[ImageLabel]:
    """Read a CSV file with the columns image and brand, and optionally x0, y0, x1, y1 and hard."""
    return [
        ImageLabel(file, brand, _parse_box(row), _parse_hard_flag(row))
        for row, file, brand in _read_label_rows(path, scope, "image", (), _BOX_COLUMNS)
    ]


def read_clip_labels(path: Path, scope: DatasetScope) -> list[ClipLabel]:
    """Read a CSV file with clip, brand, start_s and end_s, and optionally hard and screen_share."""
    labels = []
    for row, file, brand in _read_label_rows(
        path, scope, "clip", ("start_s", "end_s"), ("screen_share",)
    ):
        start_s, end_s = row.parse_number("start_s"), row.parse_number("end_s")
        if not 0 <= start_s < end_s:
            raise row.create_error(
                f"`start_s` is {start_s:g} and `end_s` is {end_s:g}; expected 0 <= start_s < end_s"
            )
        screen_share = row.parse_number("screen_share") if row.get_text("screen_share") else None
        if screen_share is not None and not 0 < screen_share <= 1:
            raise row.create_error(
                f"`screen_share` is {screen_share:g}; expected 0 < screen_share <= 1"
            )
        labels.append(ClipLabel(file, brand, start_s, end_s, _parse_hard_flag(row), screen_share))
    return labels


def _read_label_rows(
    path: Path,
    scope: DatasetScope,
    file_column: str,
    required_columns: Sequence[str],
    optional_columns: Sequence[str],
) -> Iterator[tuple[TableRow, Path, str]]:
    """Yield (row, file, brand) for each row whose brand is in `scope`."""
    brands, has_required_label = set(scope.brands), False
    for row in read_table(
        path, [file_column, "brand", *required_columns], [*optional_columns, "hard"]
    ):
        file_name = normalize_brand_name(row.get_text(file_column)).replace("\\", "/")
        brand = normalize_brand_name(row.get_text("brand"))
        if file_name not in scope.files:
            suggestion = format_suggestion(file_name, scope.files, quote=True)
            raise row.create_error(f"{file_name!r} is not in {file_column}s/{suggestion}")
        if brand in brands:
            has_required_label |= not _parse_hard_flag(row)
            yield row, scope.files[file_name], brand
        elif brand and not scope.is_subset:  # an empty brand denotes a file without logos
            suggestion = format_suggestion(brand, brands, quote=True)
            raise row.create_error(f"{brand!r} has no logo{suggestion}")
    if not has_required_label:
        raise UsageError(f"{path}: no label to score; expected at least one that is not `hard`")


def _parse_box(row: TableRow) -> Box | None:
    """Return the box between two opposite corners, or None if all four cells are empty."""
    if not any(map(row.get_text, _BOX_COLUMNS)):
        return None
    x0, y0, x1, y1 = map(row.parse_number, _BOX_COLUMNS)
    return min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)


def _parse_hard_flag(row: TableRow) -> bool:
    text = row.get_text("hard")
    value = text.lower().removesuffix(".0")
    if value not in _TRUE_VALUES + _FALSE_VALUES:
        raise row.create_error(f"`hard` is {text!r}; expected 0 or 1")
    return value in _TRUE_VALUES
