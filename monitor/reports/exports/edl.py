"""Export a CMX 3600 edit decision list (EDL) with one cut per exposure, placed back to back."""

from datetime import datetime
from pathlib import PurePath
from typing import BinaryIO

from monitor.errors import UsageError
from monitor.exposures.serialization import JsonRecord
from monitor.reports.exports.single_source import get_single_view, replace_unprintable
from monitor.reports.selection import Selection
from monitor.reports.tables import iter_exposure_records
from monitor.reports.timecode import MIDNIGHT_TIMECODE, TimecodeConverter

RECORD_START_TIMECODE = "01:00:00:00"  # the conventional start of an edited timeline


def write_exposures(selection: Selection, output: BinaryIO) -> None:
    """Write the exposures of the single selected source to `output`, one event each."""
    source = get_single_view(selection, "EDL").source
    converter = TimecodeConverter(source)
    clip_name = replace_unprintable(PurePath(source.name).name)
    frame_code_mode = "DROP FRAME" if converter.is_drop_frame else "NON-DROP FRAME"
    output.write(f"TITLE: {clip_name}\r\nFCM: {frame_code_mode}\r\n".encode())
    record_in = converter.parse_timecode(RECORD_START_TIMECODE)
    frames_per_day = converter.parse_timecode(MIDNIGHT_TIMECODE)
    for event_number, exposure in enumerate(iter_exposure_records(selection), 1):
        start_frame = converter.count_frames(exposure["start_s"])
        frame_count = max(converter.count_frames(exposure["end_s"]) - start_frame, 1)
        if source.live:
            source_in = _get_time_of_day_frame(exposure, converter)
        else:
            source_in = converter.first_frame_index + start_frame
        # Only the in point wraps at midnight: parsers reject an out point before its in point.
        source_in %= frames_per_day
        source_out, record_out = source_in + frame_count, record_in + frame_count
        if record_out > frames_per_day:
            raise UsageError(
                "the selected exposures exceed the EDL limit of 23 hours; "
                "select fewer with --brand, --from or --to"
            )
        timecodes = " ".join(
            map(converter.format_timecode, (source_in, source_out, record_in, record_out))
        )
        output.write(
            f"\r\n{event_number:03}  AX       V     C        {timecodes}\r\n"
            f"* FROM CLIP NAME: {clip_name}\r\n"
            f"* COMMENT: {replace_unprintable(exposure['brand'])}\r\n".encode()
        )
        record_in = record_out


def _get_time_of_day_frame(exposure: JsonRecord, converter: TimecodeConverter) -> int:
    """Return the frame index of the start of `exposure` in local time-of-day timecode."""
    if exposure["start_local"] is None:
        return converter.count_frames(exposure["start_s"])
    start = datetime.fromisoformat(exposure["start_local"])
    whole_second_frame = converter.parse_timecode(f"{start:%H:%M:%S}:00")
    return whole_second_frame + converter.count_frames(start.microsecond / 1e6)
