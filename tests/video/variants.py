"""Variants of the test clip in different containers, codecs and pixel formats."""

import struct
import subprocess
from itertools import pairwise

import av

from monitor.video.reader import read_frames
from tests.support.programs import require_program

X264 = "-c:v libx264 -preset ultrafast -crf 16 -g 25 -threads 1"
X264_B_FRAMES = f"{X264} -bf 3 -x264-params b-adapt=0"
MPEG2 = "-c:v mpeg2video -q:v 2 -bf 2"
HDR = (
    "-vf zscale=min=470bg:pin=709:tin=709:rin=tv:m=2020_ncl:p=2020:t={}:r=tv:npl=203,"
    "format=yuv420p10le"
)
# The two fields are half a frame duration apart, as in camera footage.
INTERLACE = "-vf fps=50:round=near,tinterlace=interleave_top -flags +ildct+ilme"

ENCODING_OPTIONS_BY_VARIANT = {
    "plain.ts": X264,
    "plain.flv": X264,
    "reordered.mkv": X264_B_FRAMES,
    "reordered.avi": X264_B_FRAMES,
    "raw.h264": X264_B_FRAMES,
    "open_gop.mp4": f"{X264_B_FRAMES}:open-gop=1",
    "fragmented.mp4": f"{X264} -movflags frag_keyframe+empty_moov",
    "intra_refresh.ts": f"{X264} -x264-params intra-refresh=1",
    "wrapping.ts": f"{X264_B_FRAMES} -output_ts_offset 95440",
    "program_stream.mpg": MPEG2,
    "mpeg4.avi": "-c:v mpeg4 -q:v 2 -bf 2",
    "interlaced.ts": f"{INTERLACE} {X264}",
    "interlaced_422.mxf": f"{INTERLACE} {MPEG2} -pix_fmt yuv422p",
    "anamorphic.ts": f"-vf scale=480:360,setsar=4/3 {MPEG2}",
    "ten_bit_422.mov": "-c:v prores_aw -profile:v 1",
    "full_range.avi": "-c:v mjpeg -q:v 2 -pix_fmt yuvj420p",
    "rgb.mkv": "-c:v utvideo -pix_fmt gbrp",
    "pq.mp4": f"{HDR.format('smpte2084')} {X264}",
    "hlg.mp4": f"{HDR.format('arib-std-b67')} {X264}",
    "variable_rate.mkv": f"-vf select='lt(mod(n,7),5)+gt(n,95)' -vsync vfr {X264}",
    "rec-10:00 é 日本.TS": f"{X264} -f mpegts",
    "playlist.m3u8": f"{X264_B_FRAMES} -hls_time 1 -hls_list_size 0",
}
# The filter that is applied to the pixels, and the display matrix that reverses it.
ORIENTATION_BY_VARIANT = {
    "rotated.mov": ("transpose=clock", {"degrees": 90}),
    "rotated_back.mp4": ("transpose=cclock", {"degrees": -90}),
    "upside_down.mp4": ("hflip,vflip", {"degrees": 180}),
    "mirrored.mp4": ("hflip", {"degrees": 0, "hflip": True}),
    "rotated_and_mirrored.mp4": ("transpose=clock_flip", {"degrees": 90, "hflip": True}),
}


def run_ffmpeg(source, options, path, *extra_inputs):
    """Convert `source` to `path` with the output `options`, and return `path`."""
    command = [
        require_program("ffmpeg"),
        "-v",
        "error",
        "-y",
        "-i",
        f"file:{source}",
        *map(str, extra_inputs),
    ]
    subprocess.run([*command, *options.split(), f"file:{path}"], check=True, timeout=120)
    return path


def find_gaps(path):
    """Return the (start, end) in seconds of each coverage gap."""
    return [
        (before.time_s + before.duration_s, after.time_s)
        for before, after in pairwise(read_frames(path))
        if after.is_discontinuity
    ]


def _write_with_display_matrix(original_path, path):
    video_filter, display_rotation = ORIENTATION_BY_VARIANT[path.name]
    intermediate_path = run_ffmpeg(
        original_path, f"-vf {video_filter} {X264}", path.with_suffix(".stored.mkv")
    )
    with av.open(intermediate_path) as source, av.open(path, "w") as output:
        stream = output.add_stream_from_template(source.streams.video[0])
        stream.set_display_rotation(**display_rotation)
        for packet in source.demux(video=0):
            if packet.size:
                packet.stream = stream
                output.mux(packet)
    intermediate_path.unlink()


def write_spliced_stream(original_path, path, second_part_options, splice_time_s=2.4):
    """Concatenate two transport streams: the clip before and after `splice_time_s`."""
    first_part = run_ffmpeg(original_path, f"-t {splice_time_s} {X264}", path).read_bytes()
    second_part = run_ffmpeg(
        original_path, f"-ss {splice_time_s} {X264} {second_part_options}", path
    ).read_bytes()
    path.write_bytes(first_part + second_part)
    return path


def _write_with_container_aspect_ratio(original_path, path):
    intermediate_path = run_ffmpeg(
        original_path, f"-vf scale=480:360,setsar=1 {X264}", path.with_suffix(".stored.mp4")
    )
    run_ffmpeg(intermediate_path, "-c copy -aspect 16:9", path)
    intermediate_path.unlink()


def _write_with_cover_art(original_path, path):
    cover = run_ffmpeg(original_path, "-frames:v 1 -s 1280x720", path.with_suffix(".png"))
    run_ffmpeg(
        cover, "-map 0 -map 1 -c copy -disposition:v:0 attached_pic", path, "-i", original_path
    )
    cover.unlink()


def _write_with_radio_program(original_path, path):
    options = "-map 1 -map 0 -c:v copy -t 4 -program st=0 -program st=1"
    run_ffmpeg(original_path, options, path, "-f", "lavfi", "-i", "sine")


def _write_with_latin_1_tags(original_path, path):
    run_ffmpeg(original_path, "-c copy -metadata title=cafXXX", path)
    path.write_bytes(path.read_bytes().replace(b"cafXXX", b"caf\xe9\xe9\xe9"))


def _write_with_wrong_duration(original_path, path):
    data = bytearray(run_ffmpeg(original_path, "-c copy", path).read_bytes())
    offset = data.index(b"\x44\x89\x88") + 3  # the Matroska Duration element, a float64
    data[offset : offset + 8] = struct.pack(">d", 1000.0)
    path.write_bytes(data)


def corrupt_packets(path, packet_indices):
    """Overwrite the first 16 bytes of the packets at `packet_indices` with zeros."""
    with av.open(path) as container:
        offsets = [packet.pos for packet in container.demux(video=0)]
    data = bytearray(path.read_bytes())
    for index in packet_indices:
        data[offsets[index] : offsets[index] + 16] = bytes(16)
    path.write_bytes(data)
    return path


_CONTINUOUS_TIMESTAMPS = "-output_ts_offset 2.4"
WRITER_BY_VARIANT = {
    **dict.fromkeys(ORIENTATION_BY_VARIANT, _write_with_display_matrix),
    "size_change.ts": lambda *paths: write_spliced_stream(
        *paths, f"{_CONTINUOUS_TIMESTAMPS} -s 800x450"
    ),
    "aspect_change.ts": lambda *paths: write_spliced_stream(
        *paths, f"{_CONTINUOUS_TIMESTAMPS} -s 480x360 -aspect 16:9"
    ),
    "pid_change.ts": lambda *paths: write_spliced_stream(
        *paths, f"{_CONTINUOUS_TIMESTAMPS} -streamid 0:0x200"
    ),
    "container_aspect.mkv": _write_with_container_aspect_ratio,
    "cover_art.mp4": _write_with_cover_art,
    "radio_and_television.ts": _write_with_radio_program,
    "latin_1_tags.mkv": _write_with_latin_1_tags,
    "false_duration.mkv": _write_with_wrong_duration,
    "damaged.mp4": lambda original_path, path: corrupt_packets(
        run_ffmpeg(original_path, X264, path), [24, 74]
    ),
}
VARIANTS = [*ENCODING_OPTIONS_BY_VARIANT, *WRITER_BY_VARIANT]


def make_variant(name, original_path):
    """Create a variant of the 640x360, 25 fps, 4 s clip, cached next to it for other tests."""
    path = original_path.with_name("variants") / name
    path.parent.mkdir(exist_ok=True)
    if not path.exists():
        if name in ENCODING_OPTIONS_BY_VARIANT:
            run_ffmpeg(original_path, ENCODING_OPTIONS_BY_VARIANT[name], path)
        else:
            WRITER_BY_VARIANT[name](original_path, path)
    return path
