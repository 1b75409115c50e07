"""Export a WebVTT subtitle track that displays each brand's name while it is on screen."""

import html
from typing import BinaryIO

from monitor.exposures.segments import to_ms
from monitor.reports.exports.single_source import get_single_view, replace_unprintable
from monitor.reports.inputs.time_parser import format_elapsed_time
from monitor.reports.selection import Selection
from monitor.reports.tables import iter_exposure_records


def write_exposures(selection: Selection, output: BinaryIO) -> None:
    """Write the exposures of the single selected source to `output`, one cue each."""
    # Exposure times count from the first frame, and cue times from the start of playback.
    offset_s = get_single_view(selection, "WebVTT").source.start_offset_s or 0.0
    output.write(b"WEBVTT\n")
    for exposure in iter_exposure_records(selection):
        start, end = (_format_timestamp(exposure[key] + offset_s) for key in ("start_s", "end_s"))
        cue_text = html.escape(replace_unprintable(exposure["brand"]), quote=False)
        output.write(f"\n{exposure['id']}\n{start} --> {end}\n{cue_text}\n".encode())


def _format_timestamp(time_s: float) -> str:
    """Format `time_s` as HH:MM:SS.mmm."""
    return format_elapsed_time(to_ms(time_s), 3).zfill(len("HH:MM:SS.mmm"))
